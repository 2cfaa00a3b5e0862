#include "runtime/roster.hpp"

#include <map>
#include <set>

#include "common/text.hpp"

namespace berth::runtime {
namespace {

// A card's byte of kinds. A libberth that does not know the other bits ignores them.
constexpr uint32_t kKindBits = 0xf;
constexpr uint32_t kClosesByTokensBit = 0x10;

struct Placed {
    const NodeCards* node;
    const Card* card;

    std::string name() const {
        return fmt::format("rank {} on {}", card->rank, printable(node->node));
    }
    std::string offer() const {
        const Kinds kinds = card->kinds & kNetworks;
        return fmt::format("{} has {}", name(), kinds.empty() ? "none" : kinds.names());
    }
};

Kinds common_kinds(Kinds one, Kinds other, bool same_node) {
    return same_node ? one & other : one & other & kNetworks;
}

// Ranks with the same transports are alike but for their nodes, so a few stand for all of them: the
// first, one more on its node, and one elsewhere.
FaultOr<std::vector<Placed>> representatives(const std::vector<NodeCards>& nodes) {
    std::map<uint32_t, std::vector<Placed>> by_kinds;
    for (const NodeCards& node : nodes) {
        for (const Card& card : node.cards) {
            const Placed placed{&node, &card};
            if (card.failure) {
                Fault failure = *card.failure;
                failure.message = placed.name() + ": " + failure.message;
                return tl::unexpected(failure);
            }
            std::vector<Placed>& alike = by_kinds[card.kinds.bits()];
            if (alike.size() < 2 || (alike.size() == 2 && alike[0].node != &node))
                alike.push_back(placed);
        }
    }
    std::vector<Placed> chosen;
    for (const auto& [kinds, alike] : by_kinds)
        chosen.insert(chosen.end(), alike.begin(), alike.end());
    return chosen;
}

FaultOr<Kinds> judge(const std::vector<NodeCards>& nodes) {
    const auto chosen = representatives(nodes);
    if (!chosen) return pass_on(chosen);
    Kinds in_use;
    for (const Placed& one : *chosen) {
        for (const Placed& other : *chosen) {
            if (one.card == other.card) continue;
            if (one.card->kinds.has(Kind::kShm) != other.card->kinds.has(Kind::kShm)) {
                return fault(Code::kInvalid, "BERTH_TRANSPORTS names shm in only one of {} and {}",
                             one.name(), other.name());
            }
            const Kinds common =
                common_kinds(one.card->kinds, other.card->kinds, one.node == other.node);
            if (common.empty()) {
                return fault(
                    Code::kUnreachable,
                    "no transport joins all ranks: {}, and {}; ask for --hfi-contexts or "
                    "--verbs-qps, or allow slow TCP with BERTH_TRANSPORTS=shm,psm2,verbs,tcp",
                    one.offer(), other.offer());
            }
            in_use.add(common.best());
        }
    }
    for (const NodeCards& node : nodes) {
        if (node.cards.size() > 1 && node.cards[0].kinds.has(Kind::kShm)) in_use.add(Kind::kShm);
    }
    return in_use;
}

}  // namespace

std::string encode_cards(const NodeCards& node, uint32_t version) {
    std::string bytes = encode(version, node.node);
    for (const Card& card : node.cards) {
        const uint32_t bits = card.kinds.bits() | (card.closes_by_tokens ? kClosesByTokensBit : 0);
        bytes += encode(card.rank, static_cast<uint8_t>(bits), card.addresses,
                        format_ranges(card.cpus), card.failure);
    }
    return bytes;
}

FaultOr<NodeCards> decode_cards(std::string_view bytes, uint32_t expected) {
    Reader reader(bytes);
    if (const auto version = reader.get<uint32_t>(); version != expected) {
        return fault(Code::kInvalid,
                     "a rank runs a libberth of protocol {}, and this one speaks {}", version,
                     expected);
    }
    NodeCards node{reader.get<std::string>(), {}};
    while (reader.ok() && !reader.rest().empty()) {
        Card& card = node.cards.emplace_back();
        reader.get(card.rank);
        const uint32_t bits = reader.get<uint8_t>();
        card.kinds = Kinds(bits & kKindBits);
        card.closes_by_tokens = (bits & kClosesByTokensBit) != 0;
        reader.get(card.addresses);
        card.cpus = parse_ranges(reader.get<std::string_view>()).value_or(std::vector<int>());
        reader.get(card.failure);
    }
    if (!reader.ok() || node.cards.empty())
        return fault(Code::kSystem, "a rank's addresses arrived damaged");
    return node;
}

bool share_cpus(const NodeCards& node) {
    std::set<int> cpus;
    for (const Card& card : node.cards) {
        cpus.insert(card.cpus.begin(), card.cpus.end());
        if (cpus.size() >= node.cards.size()) return false;
    }
    return true;
}

std::string failed_roster(const Fault& fault) {
    return encode(Roster::Head{}, fault);
}

std::string build_roster(const std::vector<NodeCards>& nodes, int size, bool oversubscribed) {
    const auto in_use = judge(nodes);
    if (!in_use) return failed_roster(in_use.error());

    std::vector<Roster::Entry> entries(static_cast<size_t>(size));
    const size_t texts_at = sizeof(Roster::Head) + entries.size() * sizeof(Roster::Entry);
    std::string texts;
    size_t placed = 0;
    bool closes_by_tokens = true;
    for (const NodeCards& node : nodes) {
        const int leader = node.cards.front().rank;
        for (const Card& card : node.cards) {
            if (card.rank < 0 || card.rank >= size ||
                entries[static_cast<size_t>(card.rank)].addresses_at != 0)
                continue;
            entries[static_cast<size_t>(card.rank)] = {static_cast<uint32_t>(leader),
                                                       card.kinds.bits(), texts_at + texts.size()};
            texts += encode(card.addresses);
            if (card.rank == leader) texts += encode(node.node);
            closes_by_tokens &= card.closes_by_tokens;
            ++placed;
        }
    }
    if (placed != entries.size()) {
        return failed_roster(
            {Code::kSystem, fmt::format("the nodes hold {} of the job's {} ranks", placed, size)});
    }
    Writer table;
    table.put(Roster::Head{static_cast<uint32_t>(size), in_use->bits(), oversubscribed,
                           closes_by_tokens});
    for (const Roster::Entry& entry : entries) table.put(entry);
    return table.take() + texts;
}

FaultOr<Roster> Roster::read(std::string_view bytes) {
    Reader reader(bytes);
    Roster roster;
    roster.bytes_ = bytes;
    reader.get(roster.head_);
    if (roster.head_.size == 0) return tl::unexpected(reader.get<Fault>());
    return roster;
}

Roster::Entry Roster::entry(int rank) const {
    return Reader(bytes_.substr(sizeof(Head) + static_cast<size_t>(rank) * sizeof(Entry)))
        .get<Entry>();
}

std::string Roster::text(int rank, size_t index) const {
    Reader reader(bytes_.substr(entry(rank).addresses_at));
    for (; index > 0; --index) reader.get<std::string_view>();
    return reader.get<std::string>();
}

Kind Roster::route(int from, int to) const {
    const Entry one = entry(from);
    const Entry other = entry(to);
    return common_kinds(Kinds(one.kinds), Kinds(other.kinds), one.leader == other.leader).best();
}

std::string Roster::address_of(int rank, Kind kind) const {
    return text(rank, static_cast<size_t>(kind));
}

std::string Roster::node_of(int rank) const {
    return text(static_cast<int>(entry(rank).leader), transport::kKindNames.size());
}

std::vector<int> Roster::leaders() const {
    std::vector<int> ranks;
    for (int rank = 0; rank < static_cast<int>(head_.size); ++rank) {
        if (entry(rank).leader == static_cast<uint32_t>(rank)) ranks.push_back(rank);
    }
    return ranks;
}

}  // namespace berth::runtime

#include "runtime/roster.hpp"

#include <map>
#include <set>

#include "common/text.hpp"
#include "transport/bytes.hpp"

namespace berth::runtime {
namespace {

using transport::from_bytes;
using transport::to_bytes;

// It also stands for the layout of shared memory and for each transport's protocol.
constexpr uint32_t kCardsVersion = 1;

void put_text(std::string& bytes, std::string_view text) {
    bytes += to_bytes(static_cast<uint32_t>(text.size()));
    bytes += text;
}

void put_fault(std::string& bytes, const Fault& failure) {
    bytes += to_bytes(failure.code) + to_bytes(failure.resource) + to_bytes(failure.requested) +
             to_bytes(failure.in_use) + to_bytes(failure.granted);
    put_text(bytes, failure.message);
}

// Reading past the end gives zeros, and is remembered.
class Unpacker {
  public:
    explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

    bool damaged() const { return damaged_; }
    bool finished() const { return rest_.empty(); }

    template <class T>
    T value() {
        return from_bytes<T>(take(sizeof(T))).value_or(T{});
    }
    std::string text() { return std::string(take(value<uint32_t>())); }
    Fault failure() {
        Fault read;
        read.code = value<Code>();
        read.resource = value<transport::Resource>();
        for (int64_t* number : {&read.requested, &read.in_use, &read.granted})
            *number = value<int64_t>();
        read.message = text();
        return read;
    }

  private:
    std::string_view take(size_t count) {
        damaged_ |= count > rest_.size();
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(taken.size());
        return taken;
    }

    std::string_view rest_;
    bool damaged_ = false;
};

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
Outcome<std::vector<Placed>> representatives(const std::vector<NodeCards>& nodes) {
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

Outcome<Kinds> judge(const std::vector<NodeCards>& nodes) {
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

std::string encode_cards(const NodeCards& node) {
    std::string bytes = to_bytes(kCardsVersion);
    put_text(bytes, node.node);
    for (const Card& card : node.cards) {
        bytes += to_bytes(card.rank) + to_bytes(static_cast<uint8_t>(card.kinds.bits()));
        for (const std::string& address : card.addresses) put_text(bytes, address);
        put_text(bytes, format_ranges(card.cpus));
        bytes += card.failure ? '\1' : '\0';
        if (card.failure) put_fault(bytes, *card.failure);
    }
    return bytes;
}

Outcome<NodeCards> decode_cards(std::string_view bytes) {
    Unpacker reader(bytes);
    if (const auto version = reader.value<uint32_t>(); version != kCardsVersion) {
        return fault(Code::kInvalid,
                     "a rank runs a libberth of protocol {}, and this one speaks {}", version,
                     kCardsVersion);
    }
    NodeCards node{reader.text(), {}};
    while (!reader.finished()) {
        Card& card = node.cards.emplace_back();
        card.rank = reader.value<int>();
        card.kinds = Kinds(reader.value<uint8_t>() & 0xfU);
        for (std::string& address : card.addresses) address = reader.text();
        card.cpus = parse_ranges(reader.text()).value_or(std::vector<int>());
        if (reader.value<char>() != 0) card.failure = reader.failure();
    }
    if (reader.damaged() || node.cards.empty())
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
    std::string bytes = to_bytes(Roster::Head{});
    put_fault(bytes, fault);
    return bytes;
}

std::string build_roster(const std::vector<NodeCards>& nodes, int size, bool oversubscribed) {
    const auto in_use = judge(nodes);
    if (!in_use) return failed_roster(in_use.error());

    std::vector<Roster::Entry> entries(static_cast<size_t>(size));
    std::string bytes = to_bytes(
        Roster::Head{static_cast<uint32_t>(size), in_use->bits(), oversubscribed ? 1U : 0U});
    bytes.resize(sizeof(Roster::Head) + entries.size() * sizeof(Roster::Entry));
    size_t placed = 0;
    for (const NodeCards& node : nodes) {
        const int leader = node.cards.front().rank;
        for (const Card& card : node.cards) {
            if (card.rank < 0 || card.rank >= size ||
                entries[static_cast<size_t>(card.rank)].addresses_at != 0)
                continue;
            entries[static_cast<size_t>(card.rank)] = {static_cast<uint32_t>(leader),
                                                       card.kinds.bits(), bytes.size()};
            for (const std::string& address : card.addresses) put_text(bytes, address);
            if (card.rank == leader) put_text(bytes, node.node);
            ++placed;
        }
    }
    if (placed != entries.size()) {
        return failed_roster(
            {Code::kSystem, fmt::format("the nodes hold {} of the job's {} ranks", placed, size)});
    }
    std::memcpy(&bytes[sizeof(Roster::Head)], entries.data(),
                entries.size() * sizeof(Roster::Entry));
    return bytes;
}

Outcome<Roster> Roster::read(std::string_view bytes) {
    Unpacker reader(bytes);
    Roster roster;
    roster.bytes_ = bytes;
    roster.head_ = reader.value<Head>();
    if (roster.head_.size == 0) return tl::unexpected(reader.failure());
    return roster;
}

Roster::Entry Roster::entry(int rank) const {
    return Unpacker(bytes_.substr(sizeof(Head) + static_cast<size_t>(rank) * sizeof(Entry)))
        .value<Entry>();
}

std::string Roster::text(int rank, size_t index) const {
    Unpacker reader(bytes_.substr(entry(rank).addresses_at));
    for (; index > 0; --index) reader.text();
    return reader.text();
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

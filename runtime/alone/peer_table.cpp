#include "runtime/alone/peer_table.hpp"

#include "common/hostlist.hpp"
#include "common/interface_addresses.hpp"
#include "common/text.hpp"

namespace berth::runtime {

void PeerTable::set_own(const AloneAddress& address) {
    packed_.push_back(pack(address));
    own_ = this->address(0);
    by_secret_[own_.secret] = 0;
}

FaultOr<int> PeerTable::add(std::string_view bytes) {
    const auto other = unpack(bytes);
    if (!other) return pass_on(other);
    if (const auto known = by_secret_.find(other->secret); known != by_secret_.end()) {
        if (view(packed(known->second)) == bytes) return known->second;
        return fault(Code::kInvalid, "the address is an altered copy of that of {}",
                     name({known->second}));
    }
    const std::optional<Kind> kind = route_between(own_, *other);
    if (!kind) {
        return fault(Code::kUnreachable,
                     "no transport reaches the endpoint on {}: it has {}, and this one has {}",
                     printable(node_name(*other)), other->kinds.names(), own_.kinds.names());
    }
    if (packed_.size() >= kMaxPeers)
        return fault(Code::kExhausted, "the endpoint has had {} peers, which is the limit",
                     kMaxPeers);
    by_secret_[other->secret] = size();
    std::ranges::copy(bytes, packed_.emplace_back().begin());
    const int peer = endpoint_.add_peer(*kind);
    if (kind == Kind::kTcp && !tcp_warning_.empty()) {
        transport::tell_user(
            fmt::format("{} {} by slow TCP, as the two have no fabric in common: it has {}, and "
                        "this one has {}",
                        std::exchange(tcp_warning_, {}), name({peer}), other->kinds.names(),
                        own_.kinds.names()));
    }
    return peer;
}

Kind PeerTable::route(int peer) const {
    return route_between(own_, address(peer)).value_or(Kind::kTcp);
}

std::string PeerTable::greeting_for(int peer) const {
    return encode(address(peer).secret) + std::string(view(packed(0)));
}

std::optional<int> PeerTable::admit(std::span<const std::byte> greeting, Kind kind) {
    Reader reader({reinterpret_cast<const char*>(greeting.data()), greeting.size()});
    if (reader.get<uint64_t>() != own_.secret) return std::nullopt;
    const auto other = unpack(reader.rest());
    if (!other || route_between(own_, *other) != kind) return std::nullopt;
    const auto peer = add(reader.rest());
    return peer && *peer != 0 && !endpoint_.is_gone(*peer) ? std::optional(*peer) : std::nullopt;
}

std::optional<int> PeerTable::peer_with_key(uint64_t key, Kind kind) const {
    const auto known = by_secret_.find(key ^ own_.secret);
    if (known == by_secret_.end() || known->second == 0 || route(known->second) != kind)
        return std::nullopt;
    return known->second;
}

std::string PeerTable::node_name(const AloneAddress& address) const {
    if (node_names_.empty()) {
        for (std::string& host : expand_hostlist(hosts_).value_or(std::vector<std::string>())) {
            const auto [entry, is_new] =
                node_names_.try_emplace(node_hash(host), host.substr(0, host.find('.')));
            if (!is_new && entry->second != host.substr(0, host.find('.'))) entry->second.clear();
        }
    }
    const auto known = node_names_.find(address.node);
    if (known != node_names_.end() && !known->second.empty()) return known->second;
    if (!address.place) return "an unknown node";
    return host_text(address.place->family, address.place->host.data());
}

std::string PeerTable::name_ranked(const std::vector<AloneAddress>& addresses) const {
    std::unordered_map<int, const AloneAddress*> by_rank;
    std::vector<int> ranks;
    for (const AloneAddress& each : addresses) {
        by_rank[each.rank] = &each;
        ranks.push_back(each.rank);
    }
    return transport::name_ranks(ranks, [&](int rank) { return node_name(*by_rank[rank]); });
}

std::string PeerTable::name(std::vector<int> peers) const {
    std::vector<AloneAddress> ranked;
    for (const int peer : peers) {
        if (peer == transport::kAnySource) continue;
        if (const AloneAddress each = address(peer); each.rank != AloneAddress::kNoRank)
            ranked.push_back(each);
    }
    if (own_.rank != AloneAddress::kNoRank && ranked.size() == peers.size())
        return name_ranked(ranked);
    return transport::name_ranks(
        std::move(peers), [this](int peer) { return node_of(peer); }, "peer");
}

}  // namespace berth::runtime

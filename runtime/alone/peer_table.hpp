// The peers of an endpoint that opened alone: those that its user has added, and those that have
// greeted it with its own secret. It is its own peer 0. No I/O.
#pragma once

#include <deque>
#include <unordered_map>

#include "runtime/alone/address.hpp"

namespace berth::runtime {

class PeerTable final : public transport::Directory, public transport::Introductions {
  public:
    // A number is never used again, so this bounds all the peers that an endpoint ever has.
    static constexpr size_t kMaxPeers = size_t{1} << 22;

    // `hosts` is a host list, in which the names of peers' nodes are looked for.
    PeerTable(transport::RankEndpoint& endpoint, std::string hosts)
        : endpoint_(endpoint), hosts_(std::move(hosts)) {}

    // Comes before any other call.
    void set_own(const AloneAddress& address);
    // Says, once, that TCP reaches a peer, after these words.
    void warn_of_tcp(std::string words) { tcp_warning_ = std::move(words); }

    // The same number for the same address. kInvalid, kUnreachable or kExhausted.
    FaultOr<int> add(std::string_view packed);

    int size() const { return static_cast<int>(packed_.size()); }
    const PackedAddress& packed(int peer) const { return packed_[static_cast<size_t>(peer)]; }
    AloneAddress address(int peer) const { return *unpack(view(packed(peer))); }
    // "ranks 3-4 on n0", by their launcher's numbers.
    std::string name_ranked(const std::vector<AloneAddress>& addresses) const;

    Kind route(int peer) const override;
    std::string address_of(int peer, Kind kind) const override { return address(peer).get(kind); }
    std::string node_of(int peer) const override { return node_name(address(peer)); }
    std::vector<int> leaders() const override { return {}; }
    std::vector<int> dead_ranks() const override { return {}; }
    std::string name(std::vector<int> peers) const override;

    std::string greeting_for(int peer) const override;
    std::optional<int> admit(std::span<const std::byte> greeting, Kind kind) override;
    uint64_t key_with(int peer) const override { return own_.secret ^ address(peer).secret; }
    std::optional<int> peer_with_key(uint64_t key, Kind kind) const override;

  private:
    std::string node_name(const AloneAddress& address) const;

    transport::RankEndpoint& endpoint_;
    AloneAddress own_;
    std::deque<PackedAddress> packed_;
    std::unordered_map<uint64_t, int> by_secret_;
    std::string hosts_;
    mutable std::unordered_map<uint16_t, std::string>
        node_names_;  // Empty where two hosts collide.
    std::string tcp_warning_;
};

}  // namespace berth::runtime

// Everyone's addresses, and the verdict on whether the job can run. No I/O.
//
// Each rank writes a card. A node's cards are published together, and the node's first rank builds
// the roster from all of them, once, in memory that the node's ranks share. So a job makes one PMIx
// look-up for each pair of nodes, and a node holds each address once.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/codec.hpp"
#include "runtime/settings.hpp"

namespace berth::runtime {

struct Card {
    int rank = 0;
    Kinds kinds;                           // The transports that it has open.
    std::array<std::string, 4> addresses;  // By Kind.
    std::optional<Fault> failure;          // Why it could not open.
    std::vector<int> cpus;                 // Where it may run. Only its own node needs them.
    bool closes_by_tokens = false;         // It can. An older libberth cannot.
};

struct NodeCards {
    std::string node;
    std::vector<Card> cards;  // In rising order of rank.
};

// The cards' version between nodes also stands for the networks' protocols, and the one within a
// node for the layout of shared memory.
inline constexpr uint32_t kNetworkVersion = 1;
inline constexpr uint32_t kNodeVersion = 2;

std::string encode_cards(const NodeCards& node, uint32_t version = kNetworkVersion);
// Fails on bytes that are damaged, or from a libberth with another version.
FaultOr<NodeCards> decode_cards(std::string_view bytes, uint32_t expected = kNetworkVersion);

// Whether the node's ranks have fewer CPUs between them than there are ranks.
bool share_cpus(const NodeCards& node);

// `nodes` are in rising order of their first ranks. If a rank failed to open, or two ranks have no
// transport in common, the roster holds that fault, and it is the same on every node.
std::string build_roster(const std::vector<NodeCards>& nodes, int size, bool oversubscribed);
std::string failed_roster(const Fault& fault);

// A view of those bytes, which must outlive it.
class Roster {
  public:
    static FaultOr<Roster> read(std::string_view bytes);

    bool oversubscribed() const { return head_.oversubscribed != 0; }
    // Whether every rank can.
    bool closes_by_tokens() const { return head_.closes_by_tokens != 0; }
    Kinds kinds_in_use() const { return Kinds(head_.kinds_in_use); }
    Kind route(int from, int to) const;
    std::string address_of(int rank, Kind kind) const;
    std::string node_of(int rank) const;
    std::vector<int> leaders() const;

  private:
    friend std::string build_roster(const std::vector<NodeCards>&, int, bool);
    friend std::string failed_roster(const Fault&);

    // The bytes are a Head, an Entry for each rank, and then names and addresses, or else a fault.
    struct Head {
        uint32_t size;  // 0 if it holds a fault.
        uint32_t kinds_in_use;
        uint16_t oversubscribed;
        uint16_t closes_by_tokens;
        BERTH_FIELDS(size, kinds_in_use, oversubscribed, closes_by_tokens)
    };
    struct Entry {
        uint32_t leader;
        uint32_t kinds;
        uint64_t addresses_at;  // A leader's addresses are followed by its node's name.
        BERTH_FIELDS(leader, kinds, addresses_at)
    };
    // With no padding, sizeof is their length in the bytes too.
    static_assert(std::has_unique_object_representations_v<Head> &&
                  std::has_unique_object_representations_v<Entry>);

    Entry entry(int rank) const;
    std::string text(int rank, size_t index) const;

    std::string_view bytes_;
    Head head_{};
};

}  // namespace berth::runtime

// A Fabric for each rank of a simulated job, as unkind as verbs allows. Datagrams are lost,
// duplicated and reordered. Connections keep their order, but break. The device refuses queue
// pairs, registrations and sends at random. Misuse that a real device would punish is recorded.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "transport/verbs/fabric.hpp"

namespace berth::transport::verbs::simulation {

// SplitMix64. The standard's distributions differ between libraries, and a seed must not.
class Dice {
  public:
    explicit Dice(uint64_t seed) : state_(seed) {}

    uint64_t below(uint64_t bound) {
        uint64_t bits = state_ += 0x9e3779b97f4a7c15;
        bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
        return (((bits ^ (bits >> 31)) >> 32) * bound) >> 32;
    }
    bool percent(uint64_t chance) { return chance != 0 && below(100) < chance; }

  private:
    uint64_t state_;
};

// In percent.
struct Weather {
    uint64_t loss = 0;
    uint64_t duplication = 0;
    uint64_t reordering = 0;
    uint64_t refusal = 0;
    uint64_t breakage = 0;
};

// What happened, so that a test can tell that it has met what it claims to.
struct Tally {
    uint64_t messages = 0;
    uint64_t lost = 0;
    uint64_t duplicated = 0;
    uint64_t reordered = 0;
    uint64_t refused_links = 0;
    uint64_t simultaneous_connects = 0;
    uint64_t broken_links = 0;
    uint64_t evictions = 0;
    uint64_t closed_with_traffic_in_flight = 0;
    uint64_t rdma_writes = 0;
    uint64_t full_inboxes = 0;
    uint64_t deaths = 0;
    uint64_t outages = 0;
    uint64_t jobs_opened_alone = 0;
};

inline constexpr size_t kSimulatedMtu = 96;

class Network {
  public:
    Network(Dice& dice, const Weather& weather, Tally& tally);
    ~Network();

    // The next rank's device, which has room for `most_links`.
    Fabric& add_device(size_t most_links);
    static Address address_of(int rank);

    // Moves one packet or write, if any is in flight.
    bool step();
    // Whether the rank's device has something for it.
    bool has_news(int rank) const;
    void unplug(int rank);
    // While a port is down, its datagrams are lost and its connections break when they are used.
    void set_down(int rank, bool down);
    void fail_port(int rank, std::string reason);
    size_t exposed_regions(int rank) const;

    // The first misuse, or nothing.
    const std::string& misuse() const { return misuse_; }

  private:
    class Card;

    struct Packet {
        std::array<std::byte, kSimulatedMtu> bytes;
        size_t size = 0;
    };

    struct Datagram {
        int to;
        Packet packet;
    };

    // A packet, a write if it has a source, or else a probe.
    struct Work {
        Packet packet;
        Bytes source;
        Target target;
        uint32_t slot = 0;
    };

    // One end of a connection. Its place in `ends_` is its number.
    struct End {
        int owner;
        int peer;
        bool answers = false;  // It was made for an offer, not of its owner's accord.
        int remote = -1;
        bool broken = false;
        bool destroyed = false;
        std::deque<Work> work;
    };

    void step_datagram();
    void step_connection(int number);
    void break_end(int number);
    void complain(bool wrong, const char* what);

    Dice& dice_;
    const Weather& weather_;
    Tally& tally_;
    std::vector<std::unique_ptr<Card>> cards_;
    std::deque<Datagram> datagrams_;
    std::deque<End> ends_;
    std::vector<int> busy_ends_;
    std::string misuse_;
};

}  // namespace berth::transport::verbs::simulation

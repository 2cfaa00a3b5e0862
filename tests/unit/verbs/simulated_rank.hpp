// One rank of a simulated job: the real engine and inbox, on a simulated device.
#pragma once

#include <set>

#include "common/text.hpp"
#include "tests/unit/verbs/simulated_network.hpp"
#include "transport/verbs/engine.hpp"

namespace berth::transport::verbs::simulation {

// For ranks that opened alone. They keep the job's numbers, but know a peer only once they have
// greeted it, or it has greeted them.
class SimulatedIntroductions final : public Introductions {
  public:
    explicit SimulatedIntroductions(int rank) : rank_(rank) {}

    std::string greeting_for(int peer) const override {
        known_.insert(peer);
        return encode(secret_of(peer)) + encode(rank_);
    }

    std::optional<int> admit(Bytes greeting, Kind /*kind*/) override {
        Reader reader({reinterpret_cast<const char*>(greeting.data()), greeting.size()});
        if (reader.get<uint64_t>() != secret_of(rank_)) return std::nullopt;
        return *known_.insert(reader.get<int>()).first;
    }

    uint64_t key_with(int peer) const override { return secret_of(rank_) ^ secret_of(peer); }

    std::optional<int> peer_with_key(uint64_t key, Kind /*kind*/) const override {
        for (const int peer : known_) {
            if (key_with(peer) == key) return peer;
        }
        return std::nullopt;
    }

  private:
    static uint64_t secret_of(int rank) { return fingerprint(encode(rank)); }

    int rank_;
    mutable std::set<int> known_;
};

struct SimulatedRank final : Peers {
    static constexpr uint64_t kJob = 7;

    struct SleeplessEngine final : Engine {
        using Engine::Engine;
        Sleep prepare_sleep() override { return {}; }
    };

    // Ranks are made in order.
    SimulatedRank(int rank, int size, Network& network, const Tuning& tuning, size_t links,
                  size_t inbox_bytes = Inbox::kMaxWaitingBytes, bool alone = false)
        : fabric(network.add_device(links)),
          inbox(inbox_bytes),
          introductions(rank),
          engine({rank, size, kJob, budget, inbox, *this, alone ? &introductions : nullptr}, tuning,
                 fabric, Network::address_of(rank), links) {}

    FaultOr<std::string> address_of(int rank, Kind /*kind*/) override {
        const Address address = Network::address_of(rank);
        return std::string(reinterpret_cast<const char*>(&address), sizeof address);
    }

    void report_dead(int rank, std::string /*reason*/) override { accused.push_back(rank); }

    void report_closed(int rank) override { closed.push_back(rank); }

    Usage usage() const {
        Usage usage;
        engine.add_usage(usage);
        return usage;
    }

    Fabric& fabric;
    Budget budget{{}};
    Inbox inbox;
    SimulatedIntroductions introductions;
    SleeplessEngine engine;
    std::vector<int> accused;
    std::vector<int> closed;
};

}  // namespace berth::transport::verbs::simulation

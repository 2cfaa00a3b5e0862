// One rank of a simulated job: the real engine and inbox, on a simulated device.
#pragma once

#include "tests/unit/verbs/simulated_network.hpp"
#include "transport/verbs/engine.hpp"

namespace berth::transport::verbs::simulation {

struct SimulatedRank final : Peers {
    static constexpr uint64_t kJob = 7;

    struct SleeplessEngine final : Engine {
        using Engine::Engine;
        Sleep prepare_sleep() override { return {}; }
    };

    // Ranks are made in order.
    SimulatedRank(int rank, int size, Network& network, const Tuning& tuning, size_t links,
                  size_t inbox_bytes = Inbox::kMaxWaitingBytes)
        : fabric(network.add_device(links)),
          inbox(inbox_bytes),
          engine({rank, size, kJob, budget, inbox, *this}, tuning, fabric,
                 Network::address_of(rank), links) {}

    FaultOr<std::string> address_of(int rank, Kind /*kind*/) override {
        const Address address = Network::address_of(rank);
        return std::string(reinterpret_cast<const char*>(&address), sizeof address);
    }

    void report_dead(int rank, std::string /*reason*/) override { accused.push_back(rank); }

    Usage usage() const {
        Usage usage;
        engine.add_usage(usage);
        return usage;
    }

    Fabric& fabric;
    Budget budget{{}};
    Inbox inbox;
    SleeplessEngine engine;
    std::vector<int> accused;
};

}  // namespace berth::transport::verbs::simulation

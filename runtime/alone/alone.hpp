// Opening and closing an endpoint with no PMIx and no other process.
#pragma once

#include "runtime/alone/inquiry.hpp"
#include "runtime/alone/launch.hpp"
#include "runtime/process_resources.hpp"

namespace berth::runtime {

struct AloneOptions {
    bool as_rank = false;  // Every rank of the launch opens one.
    bool for_mpi = false;
    std::optional<Kinds> transports;
};

class Alone final : private transport::StallObserver {
  public:
    static FaultOr<std::unique_ptr<Alone>> open(const AloneOptions& options,
                                                const Environment& environment);

    // Waits a few seconds at most for what has been sent to leave, and tells the peers.
    void close();
    // For an endpoint that is given up.
    void abandon();

    transport::RankEndpoint& endpoint() { return endpoint_; }
    PeerTable& table() { return *table_; }
    const std::string& transports() const { return transports_; }

  private:
    explicit Alone(ProcessResources held);

    FaultOr<> start(const AloneOptions& options, const LaunchIdentity& launch, Kinds kinds,
                    const Environment& environment);
    FaultOr<transport::tcp::Listener> listen(bool for_questions);
    void begin_inquiries();
    void tick(transport::Clock::time_point now, transport::Clock::duration waited) override;

    ProcessResources held_;
    transport::RankEndpoint endpoint_;
    PeerTable* table_ = nullptr;  // The endpoint's.
    std::string transports_;

    Fd questions_;  // UDP, at the port of the TCP listener.
    std::optional<Inquiry> inquiry_;
    transport::Clock::time_point next_reading_;
};

// The transports that such an endpoint opens. TCP stays for peers that have no fabric in common.
Kinds choose_alone_transports(const ProcessResources& held, bool as_rank, bool is_spawned);

}  // namespace berth::runtime

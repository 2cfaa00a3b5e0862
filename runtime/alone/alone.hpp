// Opening and closing an endpoint with no PMIx and no other process.
#pragma once

#include "runtime/alone/inquiry.hpp"
#include "runtime/alone/launch.hpp"
#include "runtime/holdings.hpp"

namespace berth::runtime {

struct AloneOptions {
    bool as_rank = false;  // Every rank of the launch opens one.
    std::optional<Kinds> transports;
    const char* caller = nullptr;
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
    PeerBook& book() { return *book_; }
    const std::string& transports() const { return transports_; }

  private:
    explicit Alone(Holdings held);

    FaultOr<> start(const AloneOptions& options, const Launch& launch, Kinds kinds,
                    const Environment& environment);
    FaultOr<transport::tcp::Listener> listen(bool for_questions);
    void begin_inquiries();
    void tick(transport::Clock::time_point now, transport::Clock::duration waited) override;

    Holdings held_;
    transport::RankEndpoint endpoint_;
    PeerBook* book_ = nullptr;  // The endpoint's.
    std::string transports_;

    Fd questions_;  // UDP, at the port of the TCP listener.
    std::optional<Inquiry> inquiry_;
    transport::Clock::time_point next_reading_;
};

// The transports that such an endpoint opens. TCP stays for peers that have no fabric in common.
Kinds choose_alone_transports(const Holdings& held, bool as_rank, bool is_spawned);

}  // namespace berth::runtime

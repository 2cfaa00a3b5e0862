// This node's side of the vote: when it takes a grant, gives it back, or decides without srun. It
// does no I/O but through `Storage` and its links.
#pragma once

#include <functional>

#include "spank/keeper/verdict.hpp"

namespace berth::keeper {

class NodeVote {
  public:
    struct Links {
        std::function<Result<>(uint16_t type, std::string_view body)> tell_srun;
        // decide_alone() must follow if no order comes within that time. Each call starts it anew.
        std::function<void(int seconds)> allow_silence;
        // `look` is to be called whenever room may have come free. A null one ends that.
        std::function<void(std::function<void()> look)> watch_for_room;
        std::function<void(const FabricChoice&)> on_fabric;  // It is not this node's own best.
        std::function<void(Verdict)> on_verdict;             // Once.
    };

    NodeVote(const Step& step, Storage& storage, Booking& booking, Links links)
        : step_(step), storage_(storage), booking_(booking), links_(std::move(links)) {}

    // All tasks have arrived.
    void begin(StepRequest request, int member);
    bool awaits_order() const { return request_ && !decided_; }
    void obey(const vote::Order& order);
    // srun cannot be heard. Before begin(), that is only noted.
    void decide_alone(const std::string& why);
    // A task has ended before the verdict.
    void withdraw();
    bool decided() const { return decided_; }

    // There is a new link to srun, before begin().
    void reconnect() { cut_off_.reset(); }

  private:
    void turn_to(const FabricChoice& fabric);
    void try_to_reserve();
    void cast(int round);
    void watch_for_room(int round);
    void allow_silence(int seconds);
    void conclude(vote::Order order, bool srun_has_spoken);

    const Step& step_;
    Storage& storage_;
    Booking& booking_;
    Links links_;
    std::optional<std::string> cut_off_;  // Why srun cannot be heard.
    std::optional<StepRequest> request_;
    int member_ = 0;
    Standing standing_;
    bool decided_ = false;
    std::optional<std::chrono::steady_clock::time_point> waiting_since_;
};

}  // namespace berth::keeper

// Joins the engine to a real port and a real clock.
#include <ctime>

#include "transport/verbs.hpp"
#include "transport/verbs/engine.hpp"
#include "transport/verbs/port.hpp"

namespace berth::transport {
namespace verbs {
namespace {

// It steps every 1 to 10 ms, and costs a few nanoseconds to read.
Time coarse_now() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return std::chrono::seconds(now.tv_sec) + Time(now.tv_nsec / 1000);
}

class VerbsTransport final : public Engine {
  public:
    VerbsTransport(const Wiring& wiring, std::unique_ptr<Port> port, size_t most_connections)
        : Engine(wiring, Tuning{}, *port, port->address(), most_connections),
          port_(std::move(port)) {}

    bool progress() override {
        const bool worked = Engine::progress();
        if (has_timers()) {
            const Time now = coarse_now();
            if (now != std::exchange(last_tick_, now)) tick(now);
        }
        return worked;
    }

    Sleep prepare_sleep() override {
        hurry();
        const int fd = port_->arm(congested());
        if (Engine::progress()) return {fd, Time::zero()};
        last_tick_ = coarse_now();
        const Time due = tick(last_tick_);
        if (Engine::progress()) return {fd, Time::zero()};
        if (congested()) return {fd, kShortestSleep};
        return {fd, due == kNever ? Time::max() : std::max(due - last_tick_, kShortestSleep)};
    }

    void add_usage(Usage& usage) const override {
        Engine::add_usage(usage);
        port_->add_usage(usage);
    }

  private:
    // A shorter one would end before the clock had moved.
    static constexpr Time kShortestSleep = std::chrono::milliseconds(2);

    std::unique_ptr<Port> port_;
    Time last_tick_{};
};

}  // namespace
}  // namespace verbs

std::optional<VerbsDevice> find_verbs_device() {
    return verbs::Device::find();
}

Outcome<std::unique_ptr<Transport>> open_verbs(const Wiring& wiring, const VerbsOptions& options) {
    Budget& budget = wiring.budget;
    // A budget that is too small is refused with the whole need, before the device is touched.
    if (const auto hold = budget.take(Resource::kQueuePairs); !hold) return pass_on(hold);
    if (const auto hold = budget.take(Resource::kVerbsObjects, verbs::kLeastObjects); !hold) {
        return pass_on(hold);
    }
    const int64_t queue_pairs = std::min(options.max_qps, budget.left(Resource::kQueuePairs));
    const verbs::Shares shares =
        verbs::divide(std::clamp<int64_t>(queue_pairs, 1, std::max(wiring.size, 1)),
                      std::max(budget.left(Resource::kVerbsObjects), verbs::kLeastObjects));

    auto device = verbs::Device::open(options.device, budget);
    if (!device) return pass_on(device);
    auto port = std::make_unique<verbs::Port>(std::move(*device), shares, wiring.job_id >> 32);
    if (const auto opened = port->open(); !opened) return pass_on(opened);
    return std::make_unique<verbs::VerbsTransport>(wiring, std::move(port), shares.connections);
}

}  // namespace berth::transport

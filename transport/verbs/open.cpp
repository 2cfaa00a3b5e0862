// Joins the engine to a real port, a real clock and the retransmit thread.
#include <ctime>

#include "transport/verbs.hpp"
#include "transport/verbs/engine.hpp"
#include "transport/verbs/port.hpp"
#include "transport/verbs/retransmit_thread.hpp"

namespace berth::transport {
namespace verbs {
namespace {

// It steps every 1 to 10 ms, and costs a few nanoseconds to read.
Time coarse_now() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return std::chrono::seconds(now.tv_sec) + Time(now.tv_nsec / 1000);
}

// A shorter one would end before the clock had moved.
constexpr Time kShortestSleep = std::chrono::milliseconds(2);

// Between two looks at the port's health, however many peers are waited for.
constexpr Time kHealthInterval = std::chrono::milliseconds(250);

Time sleep_until(Time due, Time now) {
    return due == kNever ? kNever : std::max(due - now, kShortestSleep);
}

class VerbsTransport final : public Engine {
  public:
    VerbsTransport(const Wiring& wiring, std::unique_ptr<Port> port, size_t most_connections)
        : Engine(wiring, Tuning{}, *port, port->address(), most_connections),
          port_(std::move(port)),
          retransmit_thread_([this] {
              const Time now = coarse_now();
              return sleep_until(retransmit(now), now);
          }) {}

    void send(MessageRequest& request) override {
        const std::lock_guard call(retransmit_thread_);
        Engine::send(request);
        retransmit_thread_.watch();
    }

    bool try_send(int rank, uint64_t tag, const Extras& extras, Bytes bytes) override {
        const std::lock_guard call(retransmit_thread_);
        retransmit_thread_.watch();
        return Engine::try_send(rank, tag, extras, bytes);
    }

    void say_goodbye() override {
        const std::lock_guard call(retransmit_thread_);
        Engine::say_goodbye();
    }

    void fetch(MessageRequest& receive, uint64_t cookie) override {
        const std::lock_guard call(retransmit_thread_);
        Engine::fetch(receive, cookie);
        retransmit_thread_.watch();
    }

    bool progress() override {
        const std::lock_guard call(retransmit_thread_);
        const bool worked = Engine::progress();
        if (worked) retransmit_thread_.watch();
        if (has_timers()) {
            const Time now = coarse_now();
            if (now != last_tick_) run_timers(now);
        }
        return worked;
    }

    Sleep prepare_sleep() override {
        const std::lock_guard call(retransmit_thread_);
        flush_acks();
        const Time due = run_timers(coarse_now());
        const int fd = port_->arm(congested(), last_tick_);
        if (progress()) return {fd, Time::zero()};
        return {fd, congested() ? kShortestSleep : sleep_until(due, last_tick_)};
    }

    void check_peer(int rank) override {
        const std::lock_guard call(retransmit_thread_);
        check_health(coarse_now());
        Engine::check_peer(rank);
    }

    void check_device() override {
        const std::lock_guard call(retransmit_thread_);
        port_->check_device(coarse_now());
    }

    void abandon(int rank) override {
        const std::lock_guard call(retransmit_thread_);
        Engine::abandon(rank);
    }

    bool settled() const override {
        const std::lock_guard call(retransmit_thread_);
        return Engine::settled();
    }

    void add_usage(Usage& usage) const override {
        const std::lock_guard call(retransmit_thread_);
        Engine::add_usage(usage);
        port_->add_usage(usage);
    }

  private:
    Time run_timers(Time now) {
        last_tick_ = now;
        const Time due = tick(now);
        // Traffic that is answered in time never pays for the look.
        if ((overdue() || congested()) && now >= next_health_check_ && !Engine::settled()) {
            check_health(now);
        }
        return due;
    }

    void check_health(Time now) {
        if (now < next_health_check_) return;
        next_health_check_ = now + kHealthInterval;
        port_->check_health(now);
    }

    std::unique_ptr<Port> port_;
    Time last_tick_{};
    Time next_health_check_{};
    mutable RetransmitThread retransmit_thread_;  // Last, so that its thread ends first.
};

}  // namespace
}  // namespace verbs

std::optional<VerbsDevice> query_verbs_device(const std::string& name) {
    return verbs::Device::query(name);
}

FaultOr<std::unique_ptr<Transport>> open_verbs(const Wiring& wiring, const VerbsOptions& options) {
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
    try {
        return std::make_unique<verbs::VerbsTransport>(wiring, std::move(port), shares.connections);
    } catch (const std::system_error& error) {
        return fault(Code::kExhausted, "cannot start a thread for verbs: {}", error.what());
    }
}

}  // namespace berth::transport

// Waiting: spinning or sleeping, deadlines, looking for dead peers, and naming the missing ones.
#include <poll.h>
#include <sched.h>

#include <algorithm>

#include "transport/endpoint.hpp"
#include "transport/missing.hpp"

namespace berth::transport {
namespace {

using namespace std::chrono_literals;

// Reading the clock costs as much as tens of polls of shared memory.
constexpr int kPollsPerClockReading = 64;
// A newcomer on a dormant transport waits this long, or a nap, to be noticed.
constexpr auto kGlanceInterval = 1ms;
constexpr auto kLongestDeafSleep = 50ms;
// A spinning rank yields this often. If yields keep taking long, the CPU is wanted by others.
constexpr auto kYieldInterval = 30us;
constexpr auto kSlowYield = 15us;
constexpr int kSlowYieldsOfContention = 3;
constexpr auto kContendedFor = 200ms;
// No job runs this long, and adding it to the clock cannot overflow.
constexpr Timeout kLongestTimeout = std::chrono::years(100);

void relax_cpu() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

class RequestsGoal final : public Goal {
  public:
    explicit RequestsGoal(std::span<MessageRequest* const> requests) : left_(requests) {}

    bool reached() override {
        while (!left_.empty() && !pending(left_.front())) left_ = left_.subspan(1);
        return left_.empty();
    }

    std::vector<int> missing() const override { return RankEndpoint::pending_peers(left_); }

    std::string stall_text(const std::string& names) const override {
        return (RankEndpoint::is_receive(*left_.front()) ? "in a receive for " : "in a send for ") +
               names;
    }

  private:
    static bool pending(const MessageRequest* request) {
        return request != nullptr && request->code == Code::kPending;
    }

    std::span<MessageRequest* const> left_;
};

class AnyRequestGoal final : public Goal {
  public:
    explicit AnyRequestGoal(RankEndpoint& endpoint) : endpoint_(endpoint) {}

    bool reached() override { return endpoint_.next_finished() != nullptr; }
    std::vector<int> missing() const override { return endpoint_.awaited_peers(); }

    // A server may wait for its next client for any time.
    std::string stall_text(const std::string& names) const override {
        const std::vector<int> ranks = missing();
        return ranks.empty() || ranks.back() == kAnySource ? "" : "for " + names;
    }

  private:
    RankEndpoint& endpoint_;
};

}  // namespace

std::vector<int> RankEndpoint::pending_peers(std::span<MessageRequest* const> requests) {
    std::vector<int> ranks;
    for (const MessageRequest* request : requests) {
        if (request != nullptr && request->code == Code::kPending) ranks.push_back(request->peer);
    }
    return ranks;
}

template <class SomeGoal>
bool RankEndpoint::progress_until(SomeGoal& goal, Timeout timeout) {
    // All of these are set at the first reading of the clock, which a short wait never comes to.
    Clock::time_point start;
    Clock::time_point deadline;
    Clock::time_point report;
    Clock::time_point idle_since;
    // Busy peers may keep every wait short, and a newcomer must still be noticed.
    if (is_alone()) poll();
    for (bool spinning = timeout > 0us && !is_crowded();;) {
        bool moved = false;
        for (int polls = 0; polls < kPollsPerClockReading; ++polls) {
            if (goal.reached()) return true;
            if (progress()) {
                moved = true;
                continue;
            }
            if (!spinning) break;
            relax_cpu();
        }
        if (goal.reached()) return true;

        const auto now = Clock::now();
        if (start == Clock::time_point()) {
            start = idle_since = now;
            deadline = now + std::clamp(timeout, 0us, kLongestTimeout);
            report = now + (options_.stall == 0s ? kLongestTimeout : options_.stall);
        }
        moved |= look_after(now, [&] { return goal.missing(); });
        if (goal.reached()) return true;
        if (now >= report) {
            report_stall(goal, now - start);
            report = now + (now - start);
        }
        if (now >= deadline) {
            // A caller that polls must not keep the CPU from the rank that it is waiting for.
            if (!moved && sleeps()) ::sched_yield();
            return false;
        }
        if (moved) {
            idle_since = now;
        } else {
            idle(goal.fd(), now, now - idle_since, std::min({deadline, report, next_check_}));
        }
        spinning = !is_crowded();
    }
}

bool RankEndpoint::wait(Goal& goal, Timeout timeout) {
    return progress_until(goal, timeout);
}

bool RankEndpoint::wait_all(std::span<MessageRequest* const> requests, Timeout timeout) {
    RequestsGoal goal(requests);
    return progress_until(goal, timeout);
}

bool RankEndpoint::wait_any(Timeout timeout) {
    AnyRequestGoal goal(*this);
    return progress_until(goal, timeout);
}

bool RankEndpoint::wait_longer(MessageRequest& request, Timeout timeout) {
    if (!is_alone()) progress();
    if (request.code != Code::kPending) return true;
    MessageRequest* const one = &request;
    return wait_all({&one, 1}, timeout);
}

void RankEndpoint::report_stall(const Goal& goal, Clock::duration waited) const {
    say_stalled(waited, goal.stall_text(name(goal.missing())));
}

void RankEndpoint::say_stalled(Clock::duration waited, const std::string& stall_text) const {
    if (stall_text.empty()) return;
    tell_user(fmt::format("{} has waited {} s {}", name({rank()}),
                          std::chrono::floor<std::chrono::seconds>(waited).count(), stall_text),
              options_.stall_advice);
}

bool RankEndpoint::glance(Clock::time_point now) {
    next_glance_ = now + kGlanceInterval;
    const bool moved = poll_dormant();
    if (psm2_ != nullptr) psm2_->look_for_lanes();
    if (options_.observer != nullptr)
        options_.observer->tick(now, polling_.caller.polled_in_vain(now));
    return moved;
}

bool RankEndpoint::is_crowded() const {
    return sleeps() || slow_yields_ >= kSlowYieldsOfContention;
}

void RankEndpoint::idle(int fd, Clock::time_point now, Clock::duration idle_for,
                        Clock::time_point until) {
    if (slow_yields_ >= kSlowYieldsOfContention && now >= contended_until_) --slow_yields_;
    if (is_crowded()) return sleep(fd, std::chrono::ceil<Timeout>(until - now));
    if (options_.idling == Idling::kSpin || idle_for < kYieldInterval || now < next_yield_) return;
    ::sched_yield();
    const auto after = Clock::now();
    slow_yields_ = after - now > kSlowYield ? slow_yields_ + 1 : std::max(slow_yields_ - 1, 0);
    contended_until_ = after + kContendedFor;
    next_yield_ = after + kYieldInterval;
}

Timeout RankEndpoint::prepare_sleep(std::array<int, 4>& fds) {
    Timeout at_most = kForever;
    const auto transports = transports_.all();
    for (size_t kind = 0; kind < transports.size(); ++kind) {
        const Sleep plan =
            transports[kind] != nullptr ? transports[kind]->prepare_sleep() : Sleep{};
        at_most = std::min(at_most, plan.at_most);
        fds[kind] = plan.fd;
    }
    // Preparing may have finished one of its messages.
    return one_sided_.has_finished() || !reported_.empty() ? 0us : at_most;
}

void RankEndpoint::sleep(int fd, Timeout at_most) {
    if (descriptor_.disarm() && shm() != nullptr) shm()->finish_sleep();
    const bool networked = psm2_ != nullptr || verbs_ != nullptr || tcp_ != nullptr;
    if (shm() != nullptr && !networked && fd < 0 && (!is_alone() || at_most <= kLongestDeafSleep))
        return shm()->sleep(at_most);
    std::array<int, 4> own{};
    const MessageRequest* finished = next_finished();
    at_most = std::min(at_most, prepare_sleep(own));
    if (next_finished() != finished) at_most = 0us;
    std::array<pollfd, 5> fds{{{fd, POLLIN, 0}}};
    for (size_t kind = 0; kind < own.size(); ++kind) fds[kind + 1] = {own[kind], POLLIN, 0};
    if (at_most > 0us) {
        const timespec span{at_most.count() / std::micro::den,
                            at_most.count() % std::micro::den * 1000};
        ::ppoll(fds.data(), fds.size(), &span, nullptr);
    }
    if (shm() != nullptr) shm()->finish_sleep();
    if (is_alone()) next_glance_ = {};
}

}  // namespace berth::transport

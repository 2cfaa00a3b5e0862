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
constexpr auto kCheckInterval = 1s;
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
    for (bool spinning = timeout > 0us && !sleeps() && slow_yields_ < kSlowYieldsOfContention;;) {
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
        if (look_after(goal, now)) return true;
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
            idle(goal, now, now - idle_since, std::min({deadline, report, next_check_}));
        }
        spinning = !sleeps() && slow_yields_ < kSlowYieldsOfContention;
    }
}

bool RankEndpoint::wait(Goal& goal, Timeout timeout) {
    return progress_until(goal, timeout);
}

bool RankEndpoint::wait_all(std::span<MessageRequest* const> requests, Timeout timeout) {
    RequestsGoal goal(requests);
    return progress_until(goal, timeout);
}

bool RankEndpoint::wait_longer(MessageRequest& request, Timeout timeout) {
    progress();
    if (request.code != Code::kPending) return true;
    MessageRequest* const one = &request;
    return wait_all({&one, 1}, timeout);
}

void RankEndpoint::report_stall(const Goal& goal, Clock::duration waited) const {
    const std::string stall_text = goal.stall_text(name(goal.missing()));
    if (stall_text.empty()) return;
    tell_user(fmt::format("{} has waited {} s {}", name({rank()}),
                          std::chrono::floor<std::chrono::seconds>(waited).count(), stall_text),
              options_.stall_advice);
}

// Returns whether the goal has been reached, which a death may bring about.
bool RankEndpoint::look_after(Goal& goal, Clock::time_point now) {
    if (now >= next_check_) {
        // The first wait only starts the clock.
        if (next_check_ != Clock::time_point()) check_peers(goal.missing());
        next_check_ = now + kCheckInterval;
    }
    if (reported_.empty()) return false;
    remove_lost_peers();
    return goal.reached();
}

void RankEndpoint::idle(const Goal& goal, Clock::time_point now, Clock::duration idle_for,
                        Clock::time_point until) {
    if (slow_yields_ >= kSlowYieldsOfContention && now >= contended_until_) --slow_yields_;
    if (sleeps() || slow_yields_ >= kSlowYieldsOfContention) {
        sleep(goal.fd(), std::chrono::ceil<Timeout>(until - now));
        return;
    }
    if (options_.idling == Idling::kSpin || idle_for < kYieldInterval || now < next_yield_) return;
    ::sched_yield();
    const auto after = Clock::now();
    slow_yields_ = after - now > kSlowYield ? slow_yields_ + 1 : std::max(slow_yields_ - 1, 0);
    contended_until_ = after + kContendedFor;
    next_yield_ = after + kYieldInterval;
}

void RankEndpoint::sleep(int fd, Timeout at_most) {
    const bool networked = transports_.psm2 || transports_.verbs || transports_.tcp;
    if (shm() != nullptr && !networked && fd < 0) return shm()->sleep(at_most);
    std::array<pollfd, 5> fds{{{fd, POLLIN, 0}}};
    size_t count = 1;
    for (Transport* transport : transports_.all()) {
        if (transport == nullptr) continue;
        const Sleep plan = transport->prepare_sleep();
        at_most = std::min(at_most, plan.at_most);
        fds[count++] = {plan.fd, POLLIN, 0};
    }
    if (at_most > 0us) {
        const timespec span{at_most.count() / std::micro::den,
                            at_most.count() % std::micro::den * 1000};
        ::ppoll(fds.data(), count, &span, nullptr);
    }
    if (shm() != nullptr) shm()->finish_sleep();
}

}  // namespace berth::transport

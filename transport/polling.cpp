// Serving a caller that has a loop of its own, as an MPI has. It never waits here, so the endpoint
// must tell from its calls whether it is waiting, for how long, and whether others need its CPU.
#include <sched.h>

#include "transport/endpoint.hpp"

namespace berth::transport {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kPollsPerLook = 64;
// A caller that takes longer for each poll does something else between them, and must not be put to
// sleep.
constexpr auto kLongestIdlePoll = 2us;
// After a pause this long it was not waiting, whatever it does now.
constexpr auto kLongestPause = 2s;

// A yield costs less than half of a nap and its wake-up, and a few see most short waits out.
constexpr uint32_t kPollsBeforeNaps = 32;
// A message ends a nap at once, so its length matters only to a caller that awaits something else.
// Naps take a part of the time waited so far. One below the kernel's tick would cost a timer.
constexpr auto kShortestNap = 4ms;
constexpr auto kLongestNap = 32ms;
// Naps that bring nothing come ever more seldom, so that a counted loop of polls still ends soon.
constexpr uint32_t kMostPollsPerNap = 2048;
// Nothing wakes a sender that try_send() has refused, so at first it only yields.
constexpr auto kRefusedYieldsFor = 20ms;

}  // namespace

Clock::duration RankEndpoint::polled_in_vain(Clock::time_point now) const {
    const bool polls =
        polling_.next_look > Polling::kFirstLook && now - polling_.last_look < kLongestPause;
    return polls ? now - polling_.idle_since : Clock::duration::zero();
}

bool RankEndpoint::tend() {
    const auto now = Clock::now();
    if (is_bypassed() && polled_in_vain(now) > 0s) {
        polling_.has_awaited_neighbour = std::ranges::any_of(awaited_peers(), [&](int peer) {
            return peer != kAnySource && reached_by(peer, Kind::kShm);
        });
    }
    const bool moved = look_after(now, [&] { return awaited_peers(); });
    if (options_.observer != nullptr || options_.stall == 0s) return moved;
    const Clock::duration waited = polled_in_vain(now);
    if (waited < options_.stall) polling_.report_after = options_.stall;
    if (waited < std::max<Clock::duration>(polling_.report_after, options_.stall)) return moved;
    polling_.report_after = 2 * waited;
    std::vector<int> ranks = awaited_peers();
    std::erase(ranks, kAnySource);
    if (!ranks.empty()) say_stalled(waited, "for " + name(ranks));
    return moved;
}

void RankEndpoint::rest_longer(bool may_sleep) {
    Polling& caller = polling_;
    const auto now = Clock::now();
    const bool begins = caller.next_look == Polling::kFirstLook ||
                        now - caller.last_look >= kLongestPause || caller.vain_polls > INT32_MAX;
    if (begins) {
        if (caller.vain_polls <= INT32_MAX) caller.idle_since = now;
        caller.vain_polls = caller.next_nap = caller.polls_per_nap = Polling::kFirstLook;
    } else if (!is_crowded()) {
        idle(-1, now, now - caller.idle_since, now);
    } else {
        const auto idle_for = now - caller.idle_since;
        const bool only_polls =
            now - caller.last_look < (caller.vain_polls - caller.looked_at) * kLongestIdlePoll;
        const bool may_be_woken = may_sleep && caller.vain_polls > kPollsBeforeNaps &&
                                  !is_bypassed() &&
                                  (caller.refused_by == kAnySource || idle_for > kRefusedYieldsFor);
        if (only_polls && may_be_woken && caller.vain_polls >= caller.next_nap) {
            idle(-1, now, idle_for,
                 now + std::clamp<Clock::duration>(idle_for / 8, kShortestNap, kLongestNap));
            caller.polls_per_nap = std::min(2 * caller.polls_per_nap, kMostPollsPerNap);
            caller.next_nap = caller.vain_polls + caller.polls_per_nap;
        } else if (!only_polls || !may_be_woken) {
            ::sched_yield();
        }
    }
    caller.looked_at = caller.vain_polls;
    caller.next_look =
        caller.vain_polls +
        (is_crowded() ? std::min(caller.polls_per_nap, kPollsPerLook) : kPollsPerLook);
    caller.last_look = begins ? now : Clock::now();
}

FaultOr<int> RankEndpoint::arm() {
    if (descriptor_.disarm() && shm() != nullptr) shm()->finish_sleep();
    next_glance_ = {};
    bool moved = tend();
    moved |= progress();
    std::array<int, 4> fds{};
    Timeout at_most = prepare_sleep(fds);
    if (moved || next_finished() != nullptr) at_most = 0us;
    // Some deaths are found only by looking.
    return descriptor_.arm(fds, std::min<Timeout>(at_most, 1s));
}

}  // namespace berth::transport

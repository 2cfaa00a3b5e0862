// Serving a caller that has a loop of its own, as an MPI has. It never waits here, so the endpoint
// must tell from its calls whether it is waiting, for how long, and whether others need its CPU.
#include <sched.h>

#include "transport/endpoint.hpp"

namespace berth::transport {
namespace {

using namespace std::chrono_literals;

// A turn of an MPI's idle loop costs less than this many readings of the clock, even with cold
// caches. That is about 2 us on a fast CPU.
Clock::duration longest_idle_poll() {
    constexpr int kReadings = 80;
    Clock::duration least = Clock::duration::max();
    for (int tries = 0; tries < 3; ++tries) {
        const auto start = Clock::now();
        auto end = start;
        for (int reading = 0; reading < kReadings; ++reading) end = Clock::now();
        least = std::min(least, end - start);
    }
    return std::max<Clock::duration>(least, 2us);
}

}  // namespace

void RankEndpoint::start_polling() {
    polling_.caller = Poller({longest_idle_poll(), options_.ranks_per_cpu});
}

bool RankEndpoint::tend() {
    const auto now = Clock::now();
    if (is_bypassed() && polling_.caller.polled_in_vain(now) > 0s) {
        polling_.has_awaited_neighbour = std::ranges::any_of(awaited_peers(), [&](int peer) {
            return peer != kAnySource && reached_by(peer, Kind::kShm);
        });
    }
    const bool moved = look_after(now, [&] { return awaited_peers(); });
    if (options_.observer != nullptr || options_.stall == 0s) return moved;
    const Clock::duration waited = polling_.caller.polled_in_vain(now);
    if (waited < options_.stall) polling_.report_after = options_.stall;
    if (waited < std::max<Clock::duration>(polling_.report_after, options_.stall)) return moved;
    polling_.report_after = 2 * waited;
    std::vector<int> ranks = awaited_peers();
    std::erase(ranks, kAnySource);
    if (!ranks.empty()) say_stalled(waited, "for " + name(ranks));
    return moved;
}

Poller::Awaits RankEndpoint::caller_awaits() const {
    using enum Poller::Awaits;
    if (is_bypassed()) return kSomethingElse;
    if (polling_.refused_by == kAnySource) return kMessage;
    return reached_by(polling_.refused_by, Kind::kShm) ? kRoomInMailbox : kRoomOnNetwork;
}

void RankEndpoint::rest_longer(bool may_sleep) {
    Poller& caller = polling_.caller;
    const auto now = Clock::now();
    if (!caller.begin_look(now)) return caller.end_look(now, is_crowded());
    const auto idle_for = caller.polled_in_vain(now);
    if (is_crowded()) {
        const auto [yields, nap] =
            caller.choose_rest(now, may_sleep ? caller_awaits() : Poller::Awaits::kSomethingElse);
        if (yields) ::sched_yield();
        if (nap > 0s) idle(-1, now, idle_for, now + nap);
    } else {
        idle(-1, now, idle_for, now);
    }
    caller.end_look(Clock::now(), is_crowded());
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

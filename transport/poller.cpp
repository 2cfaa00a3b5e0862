#include "transport/poller.hpp"

#include <algorithm>
#include <utility>

namespace berth::transport {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kPollsPerLook = 64;
// After a pause this long it was not waiting, whatever it does now.
constexpr auto kLongestPause = 2s;

// A yield costs less than half of a nap and its wake-up, and a few see most short waits out.
constexpr uint32_t kPollsBeforeNaps = 32;
// A message ends a nap at once, so its length matters only to a caller that awaits something else.
// Naps take a part of the time waited so far. One below the kernel's tick would cost a timer.
constexpr Clock::duration kShortestNap = 4ms;
constexpr Clock::duration kLongestUsualNap = 32ms;
// Room for a refused send usually comes sooner than a nap would end.
constexpr Clock::duration kRefusedYieldsFor = 20ms;
// In a crowd they are longer, so that all who wait take no more than this part of a CPU.
constexpr int kPartOfCpu = 4;
constexpr Clock::duration kLongestNap = 1s;
// Naps that bring nothing come ever more seldom, so that a counted loop of polls still ends soon.
constexpr uint32_t kMostPollsPerNap = 2048;

}  // namespace

bool Poller::begin_look(Clock::time_point now) {
    const bool has_paused = next_look_ == kFirstLook || now - last_look_ >= kLongestPause;
    if (!has_paused && vain_polls_ <= INT32_MAX) return true;
    if (has_paused) idle_since_ = now;
    vain_polls_ = next_nap_ = polls_per_nap_ = kFirstLook;
    polled_since_nap_ = {};
    return false;
}

Poller::Rest Poller::choose_rest(Clock::time_point now, Awaits awaits) {
    const auto taken = now - last_look_;
    const bool only_polls = taken < (vain_polls_ - looked_at_) * host_.longest_idle_poll;
    // The first polls after a rest find cold caches and timers that are due, and so prove nothing.
    const bool is_cold = std::exchange(has_rested_, true);
    const auto waited = now - idle_since_;
    const bool is_short = (vain_polls_ <= kPollsBeforeNaps && waited < kLongestUsualNap) ||
                          (awaits != Awaits::kMessage && waited <= kRefusedYieldsFor);
    if (awaits == Awaits::kSomethingElse || is_short || (!only_polls && !is_cold))
        return {.yields = true};
    polled_since_nap_ += taken;
    if (!only_polls || vain_polls_ < next_nap_) {
        has_rested_ = false;
        return {};
    }

    const auto fair = std::exchange(polled_since_nap_, {}) * host_.ranks_per_cpu * kPartOfCpu;
    if (2 * fair <= kLongestNap) polls_per_nap_ = std::min(2 * polls_per_nap_, kMostPollsPerNap);
    next_nap_ = vain_polls_ + polls_per_nap_;
    const auto usual = std::clamp(waited / 8, kShortestNap, kLongestUsualNap);
    const auto longest = awaits == Awaits::kRoomInMailbox ? kLongestUsualNap : kLongestNap;
    return {.nap = std::clamp(fair, usual, longest)};
}

void Poller::end_look(Clock::time_point now, bool is_crowded) {
    last_look_ = now;
    looked_at_ = vain_polls_;
    next_look_ =
        vain_polls_ + (is_crowded ? std::min(polls_per_nap_, kPollsPerLook) : kPollsPerLook);
}

Clock::duration Poller::polled_in_vain(Clock::time_point now) const {
    const bool polls = next_look_ > kFirstLook && now - last_look_ < kLongestPause;
    return polls ? now - idle_since_ : Clock::duration::zero();
}

}  // namespace berth::transport

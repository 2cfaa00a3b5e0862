#include "transport/poller.hpp"

#include <gtest/gtest.h>

#include <utility>

namespace berth::transport {
namespace {

using namespace std::chrono_literals;
using enum Poller::Awaits;

// A caller in a crowd, to which nothing comes.
struct Caller {
    void poll(int count, Clock::duration each, Poller::Awaits awaits = kMessage) {
        for (int done = 0; done < count; ++done) {
            now += each + std::exchange(late, {});
            polled += each;
            if (!poller.note_vain_poll()) continue;
            if (poller.begin_look(now)) rest(poller.choose_rest(now, awaits));
            poller.end_look(now, true);
        }
    }

    void rest(const Poller::Rest& rest) {
        yields += rest.yields ? 1 : 0;
        now += rest.nap;
        if (rest.yields || rest.nap > 0s) late = after_each_rest;
        slept += rest.nap;
        longest_nap = std::max(longest_nap, rest.nap);
    }

    Poller poller;
    Clock::duration after_each_rest{}, late{};  // What the next poll takes beyond the usual.
    Clock::time_point now{};
    Clock::duration polled{}, slept{}, longest_nap{};
    int yields = 0;
};

TEST(Poller, AShortWaitOnlyYields) {
    Caller caller{Poller({2us, 2})};
    for (int wait = 0; wait < 10; ++wait) {
        caller.poll(32, 50ns);
        caller.poller.note_activity();
    }
    EXPECT_EQ(caller.yields, 70);
    EXPECT_EQ(caller.slept, 0s);
}

TEST(Poller, OneThatComputesBetweenPollsOrCannotBeWokenNeverSleeps) {
    Caller caller{Poller({2us, 400})};
    caller.poll(10'000, 3us);
    caller.poll(10'000, 50ns, kSomethingElse);
    EXPECT_GT(caller.yields, 0);
    EXPECT_EQ(caller.slept, 0s);
}

TEST(Poller, OneWhoseFirstPollAfterEachRestIsSlowStillSleeps) {
    Caller caller{Poller({2us, 400}), 500us};
    caller.poll(1000, 50ns);
    EXPECT_EQ(caller.yields, 7);
    EXPECT_GT(caller.slept, 1s);
}

TEST(Poller, WhereAYieldTakesLongOneIsEnough) {
    Caller caller{Poller({2us, 400}), 300ms};
    caller.poll(32, 50ns);
    EXPECT_EQ(caller.yields, 1);
    EXPECT_GT(caller.slept, 0s);
}

TEST(Poller, AmongFewRanksNapsAreShortAndACountedLoopEndsSoon) {
    Caller caller{Poller({2us, 2})};
    caller.poll(100'000, 50ns);
    EXPECT_EQ(caller.longest_nap, 32ms);
    EXPECT_LT(caller.slept, 2s);
}

TEST(Poller, ACrowdThatWaitsLeavesMostOfItsCpuToOthersHoweverSlowThatIs) {
    for (const Clock::duration each : {50ns, 1'000ns, 30'000ns}) {
        Caller caller{Poller({2 * each, 400})};
        caller.poll(100'000, each);
        EXPECT_LT(400 * caller.polled, caller.slept / 3) << each.count();
        EXPECT_LE(caller.longest_nap, 1s);
    }
}

TEST(Poller, ARefusedSenderYieldsAtFirstAndNapsLongOnlyIfRoomWouldWakeIt) {
    for (const auto awaits : {kRoomOnNetwork, kRoomInMailbox}) {
        Caller caller{Poller({2us, 400})};
        caller.poll(20'000, 1us, awaits);
        EXPECT_EQ(caller.slept, 0s);
        caller.poll(20'000, 1us, awaits);
        EXPECT_GT(caller.slept, 0s);
        EXPECT_EQ(caller.longest_nap > 32ms, awaits == kRoomOnNetwork);
    }
}

TEST(Poller, AWaitIsCountedUntilSomethingHappensOrThePollsStop) {
    Caller caller{Poller({2us, 2})};
    caller.poll(1004, 1ms);
    EXPECT_EQ(caller.poller.polled_in_vain(caller.now), 1s);
    EXPECT_EQ(caller.poller.polled_in_vain(caller.now + 2s), 0s);
    caller.poller.note_activity();
    EXPECT_EQ(caller.poller.polled_in_vain(caller.now), 0s);
}

}  // namespace
}  // namespace berth::transport

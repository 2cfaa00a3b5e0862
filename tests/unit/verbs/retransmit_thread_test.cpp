// The real thread, beside a program that comes and goes. ThreadSanitizer runs this too.
#include "transport/verbs/retransmit_thread.hpp"

#include <gtest/gtest.h>

#include "tests/unit/verbs/simulated_rank.hpp"

namespace berth::transport::verbs::simulation {
namespace {

TEST(VerbsRetransmitThread, ItResendsWhileTheProgramIsAwayAndLeavesArrivalsForItsReturn) {
    Dice dice(1);
    Weather weather;
    Tally tally;
    Network network(dice, weather, tally);
    const Tuning tuning;
    SimulatedRank program(0, 2, network, tuning, 0, Inbox::kMaxWaitingBytes, true);
    SimulatedRank peer(1, 2, network, tuning, 0, Inbox::kMaxWaitingBytes, true);

    // For the network and the peer. The program's calls have only the thread's own lock.
    std::mutex outside;
    std::condition_variable resent;
    Time now{};
    RetransmitThread thread([&] {
        const std::lock_guard held(outside);
        resent.notify_one();
        const Time due = program.engine.retransmit(now += tuning.longest_timeout);
        return due == kNever ? kNever : Time(1000);
    });
    const auto call = [&](auto action) {
        const std::lock_guard held(thread);
        action();
        thread.watch();
    };

    for (uint64_t tag = 1; tag <= 2; ++tag) {
        MessageRequest question{.peer = 1, .tag = tag};
        call([&] {
            weather.loss = 100;
            program.engine.send(question);
            while (network.step()) {
            }
            weather.loss = 0;
        });

        MessageRequest heard{.peer = 0};
        MessageRequest answer{.peer = 0, .tag = tag};
        {
            std::unique_lock held(outside);
            peer.inbox.post(heard);
            resent.wait(held, [&] {
                while (network.step() || peer.engine.progress()) {
                }
                return heard.code == Code::kOk;
            });
            peer.engine.send(answer);
            while (network.step()) {
            }
            resent.wait(held, [&] { return !network.has_news(0); });
        }
        EXPECT_EQ(heard.tag, tag);

        MessageRequest returned{.peer = 1};
        program.inbox.post(returned);
        EXPECT_EQ(returned.code, Code::kPending);
        call([&] { program.engine.progress(); });
        EXPECT_EQ(returned.code, Code::kOk);
        EXPECT_EQ(returned.tag, tag);
    }
}

}  // namespace
}  // namespace berth::transport::verbs::simulation

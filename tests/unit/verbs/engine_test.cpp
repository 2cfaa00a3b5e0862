// The engine's policies, in fair weather and with the real thresholds.
#include <gmock/gmock.h>

#include <list>

#include "tests/unit/verbs/simulated_rank.hpp"

namespace berth::transport::verbs::simulation {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

class VerbsEngine : public testing::Test {
  protected:
    struct Transfer {
        std::vector<std::byte> source;
        std::vector<std::byte> destination;
        MessageRequest send;
        MessageRequest receive;

        bool arrived() const { return receive.code == Code::kOk && destination == source; }
    };

    // Each rank's number of connections.
    void start(const std::vector<size_t>& links, size_t inbox_bytes = Inbox::kMaxWaitingBytes) {
        for (const size_t most : links) {
            ranks.push_back(std::make_unique<SimulatedRank>(ranks.size(), links.size(), network,
                                                            tuning, most, inbox_bytes, alone));
        }
    }

    Transfer& send(int from, int to, size_t size, uint64_t tag = 0) {
        Transfer& transfer = transfers.emplace_back();
        for (size_t at = 0; at < size; ++at) transfer.source.push_back(std::byte(at % 251));
        transfer.destination.resize(size);
        transfer.send = {.peer = to, .tag = tag, .data = transfer.source.data(), .size = size};
        transfer.receive = {.peer = from,
                            .tag = tag,
                            .mask = ~uint64_t{0},
                            .data = transfer.destination.data(),
                            .size = size};
        ranks[from]->engine.send(transfer.send);
        return transfer;
    }

    void exchange(int from, int to, size_t size, int times = 1) {
        for (int round = 0; round < times; ++round) {
            Transfer& transfer = send(from, to, size);
            ranks[to]->inbox.post(transfer.receive);
            run();
            ASSERT_TRUE(transfer.arrived());
        }
    }

    // Until nothing more happens without time passing.
    void run() {
        for (bool moved = true; moved;) {
            moved = false;
            for (size_t rank = 0; rank < ranks.size(); ++rank) {
                if (rank != absent) moved |= ranks[rank]->engine.progress();
            }
            moved |= network.step();
        }
        EXPECT_EQ(network.misuse(), "");
    }

    void pass(Time span) {
        for (const Time end = now + span; now < end; now += 10ms) {
            for (size_t rank = 0; rank < ranks.size(); ++rank) {
                if (rank != absent) ranks[rank]->engine.tick(now);
            }
            run();
        }
    }

    // The absent rank's retransmit thread runs, for as long as it asks to.
    void compute(Time span) {
        for (const Time end = now + span; now < end; pass(100ms)) {
            if (now >= thread_due) thread_due = ranks[absent]->engine.retransmit(now);
        }
    }

    // Rank 0's end of it breaks, and the peer's still looks open.
    void break_connection(int peer) {
        const uint64_t earlier = tally.broken_links;
        weather.breakage = 100;
        ranks[0]->engine.check_peer(peer);
        run();
        weather.breakage = 0;
        ASSERT_EQ(tally.broken_links, earlier + 1);
    }

    void keep_rank_0_waiting(int peer, Time span) {
        absent = peer;
        ranks[peer]->inbox.post(send(0, peer, 8).receive);
        pass(span);
        absent = -1;
        pass(100ms);
    }

    void kill(int peer) {
        network.unplug(peer);
        absent = peer;
        ranks[0]->engine.check_peer(peer);
    }

    bool alone = false;
    Dice dice{1};
    Weather weather;
    Tally tally;
    Tuning tuning;
    Network network{dice, weather, tally};
    std::list<Transfer> transfers;
    std::vector<std::unique_ptr<SimulatedRank>> ranks;
    size_t absent = -1;  // A rank that makes no call.
    Time now{};
    Time thread_due{};
};

TEST_F(VerbsEngine, AQuietPeerGetsNoConnectionAndABusyOneDoes) {
    start({4, 4, 4});
    exchange(0, 1, 8, 3);
    exchange(0, 2, 8, 20);
    EXPECT_EQ(ranks[1]->usage().connections, 0);
    EXPECT_EQ(ranks[2]->usage().connections, 1);
}

TEST_F(VerbsEngine, ABusyPeerTakesOverAStalePeersConnection) {
    start({1, 1, 1});
    exchange(0, 1, 8, 20);
    exchange(0, 2, 8, 300);
    EXPECT_EQ(ranks[0]->usage().evictions, 1);
    EXPECT_EQ(ranks[1]->usage().connections, 0);
    EXPECT_EQ(ranks[2]->usage().connections, 1);
}

TEST_F(VerbsEngine, MoreBusyPeersThanConnectionsCauseNoEviction) {
    start({1, 1, 1, 1});
    for (int round = 0; round < 400; ++round) {
        for (const int peer : {1, 2, 3}) exchange(0, peer, 8);
    }
    EXPECT_EQ(ranks[0]->usage().connections, 1);
    EXPECT_EQ(ranks[0]->usage().evictions, 0);
}

TEST_F(VerbsEngine, TheFirstLargeMessageAlreadyGoesByRdma) {
    start({1, 1});
    exchange(0, 1, tuning.rdma_bytes);
    EXPECT_EQ(tally.rdma_writes, 1);
}

TEST_F(VerbsEngine, ALargeMessageArrivesWithNoConnection) {
    start({0, 1});
    exchange(0, 1, tuning.rdma_bytes);
    EXPECT_EQ(tally.rdma_writes, 0);
    EXPECT_EQ(ranks[1]->usage().connections, 0);
}

TEST_F(VerbsEngine, AMatchedTransferFinishesWhileTheInboxIsFull) {
    start({0, 0}, 1);
    Transfer& large = send(0, 1, tuning.eager_bytes + 1, 1);
    ranks[1]->inbox.post(large.receive);
    send(0, 1, 8, 2);
    Transfer& refused = send(0, 1, 8, 3);
    run();
    EXPECT_TRUE(large.arrived());
    EXPECT_FALSE(ranks[0]->engine.settled());

    ranks[1]->inbox.post(refused.receive);
    run();
    EXPECT_TRUE(refused.arrived());
}

TEST_F(VerbsEngine, APeerThatComputesForMinutesIsNotDeadAndIsRarelyDisturbed) {
    start({1, 1});
    exchange(0, 1, 8, 20);
    pass(1s);
    absent = 1;
    Transfer& transfer = send(0, 1, 8);
    ranks[0]->engine.check_peer(1);
    pass(120s);
    EXPECT_THAT(ranks[0]->accused, IsEmpty());
    EXPECT_LE(ranks[0]->usage().retransmissions, 130);

    absent = -1;
    ranks[1]->inbox.post(transfer.receive);
    run();
    EXPECT_TRUE(transfer.arrived());
    EXPECT_FALSE(ranks[1]->inbox.has_waiting());
}

TEST_F(VerbsEngine, ManySilentPeersAreDisturbedAtASlowPaceAndManyLossesAreMadeUpAtAQuickOne) {
    start(std::vector<size_t>(401));
    weather.loss = 100;
    for (int peer = 1; peer <= 400; ++peer) ranks[peer]->inbox.post(send(0, peer, 8).receive);
    pass(1s);
    EXPECT_LE(ranks[0]->usage().retransmissions, 160);

    weather.loss = 0;
    pass(400ms);
    EXPECT_TRUE(std::ranges::all_of(transfers, &Transfer::arrived));
}

TEST_F(VerbsEngine, SendingAPacketAgainIsNoProgress) {
    start({0, 0});
    weather.loss = 100;
    send(0, 1, 8);
    pass(10ms);
    ranks[0]->engine.tick(now + 1s);
    EXPECT_FALSE(ranks[0]->engine.progress());
    EXPECT_EQ(ranks[0]->usage().retransmissions, 1);
}

TEST_F(VerbsEngine, TheRetransmitThreadResendsWhatWasLostAndLeavesWhatArrivesForTheProgram) {
    start({0, 0});
    absent = 0;
    weather.loss = 100;
    Transfer& lost = send(0, 1, 8);
    ranks[1]->inbox.post(lost.receive);
    run();
    weather.loss = 0;
    Transfer& answer = send(1, 0, 8);
    ranks[0]->inbox.post(answer.receive);

    for (int look = 0; ranks[0]->engine.retransmit(now) != kNever; ++look) {
        ASSERT_LT(look, 10);
        pass(100ms);
    }
    EXPECT_TRUE(lost.arrived());
    EXPECT_EQ(answer.receive.code, Code::kPending);
    ranks[0]->engine.progress();
    EXPECT_TRUE(answer.arrived());
}

TEST_F(VerbsEngine, AConnectedPeerThatIsGoneIsReportedAndItsRequestsFail) {
    start({1, 1});
    exchange(0, 1, 8, 20);
    network.unplug(1);
    absent = 1;
    Transfer& transfer = send(0, 1, tuning.rdma_bytes);
    pass(tuning.grace + 1s);
    EXPECT_THAT(ranks[0]->accused, ElementsAre(1));

    ranks[0]->engine.abandon(1);
    EXPECT_EQ(transfer.send.code, Code::kPeerDead);
    EXPECT_EQ(ranks[0]->usage().connections, 0);
    EXPECT_TRUE(ranks[0]->engine.settled());
}

TEST_F(VerbsEngine, ABrokenConnectionToALivePeerIsNoDeath) {
    start({1, 1});
    exchange(0, 1, 8, 20);
    weather.breakage = 100;
    ranks[0]->engine.check_peer(1);
    pass(tuning.grace + 1s);
    EXPECT_GE(tally.broken_links, 1);
    EXPECT_THAT(ranks[0]->accused, IsEmpty());
}

TEST_F(VerbsEngine, ARanksOwnPauseIsNotHeldAgainstAPeerWhoseConnectionBroke) {
    start({1, 1});
    exchange(0, 1, 8, 20);
    absent = 1;
    weather.breakage = 100;
    ranks[0]->engine.check_peer(1);
    pass(100ms);
    ASSERT_GE(tally.broken_links, 1);
    now += 1min;
    pass(100ms);
    absent = -1;
    pass(tuning.grace + 1s);
    EXPECT_THAT(ranks[0]->accused, IsEmpty());
}

TEST_F(VerbsEngine, ARankThatSeldomCallsStillFindsThatAPeerIsGone) {
    start({1, 1});
    exchange(0, 1, 8, 20);
    network.unplug(1);
    absent = 1;
    ranks[0]->engine.check_peer(1);
    for (int call = 0; call < 8; ++call, now += 1min) pass(10ms);
    EXPECT_THAT(ranks[0]->accused, ElementsAre(1));
}

TEST_F(VerbsEngine, APeerThatComputesWhileItsConnectionBreaksAnswersFromItsThread) {
    start({1, 1});
    exchange(0, 1, 8, 20);
    pass(1s);
    absent = 1;
    compute(10s);
    break_connection(1);
    compute(tuning.longest_grace + 10s);
    EXPECT_THAT(ranks[0]->accused, IsEmpty());

    absent = -1;
    exchange(0, 1, 8);
}

TEST_F(VerbsEngine, APeerThatDiesAfterItsThreadHasAnsweredIsStillFound) {
    start({1, 1});
    exchange(0, 1, 8, 20);
    absent = 1;
    break_connection(1);
    compute(20s);
    ASSERT_THAT(ranks[0]->accused, IsEmpty());
    kill(1);
    pass(20s);
    EXPECT_THAT(ranks[0]->accused, ElementsAre(1));
}

TEST_F(VerbsEngine, APeerThatComputesAfterItsLastWordOnAConnectionWasLostIsNotDead) {
    start({1, 1});
    exchange(0, 1, 8, 20);
    pass(1s);
    absent = 1;
    break_connection(1);
    weather.loss = 100;
    absent = -1;
    run();
    ASSERT_EQ(ranks[1]->usage().connections, 0);
    weather.loss = 0;
    absent = 1;
    compute(tuning.grace + 5s);
    EXPECT_THAT(ranks[0]->accused, IsEmpty());
    EXPECT_EQ(thread_due, kNever);
}

TEST_F(VerbsEngine, ASuspectIsAskedHoweverManyOtherPeersAreSilent) {
    tuning.most_time_outs = 1;
    std::vector<size_t> links(101);
    links[0] = links[100] = 1;
    start(links);
    exchange(0, 100, 8, 20);
    for (int peer = 1; peer < 100; ++peer) {
        network.set_down(peer, true);
        send(0, peer, 8);
    }
    pass(100ms);
    weather.loss = 100;
    break_connection(100);
    weather.loss = 0;
    pass(tuning.grace + 1s);
    EXPECT_THAT(ranks[0]->accused, IsEmpty());
}

TEST_F(VerbsEngine, WhereOthersAreSlowToAnswerASuspectWithNoCpuHasLonger) {
    start({1, 1, 0});
    exchange(0, 1, 8, 20);
    keep_rank_0_waiting(2, 4s);
    absent = 1;
    break_connection(1);
    pass(30s);
    absent = -1;
    pass(tuning.longest_grace);
    EXPECT_THAT(ranks[0]->accused, IsEmpty());
}

TEST_F(VerbsEngine, APeerThatIsGoneIsFoundHoweverSlowTheOthersAre) {
    start({1, 1, 0});
    exchange(0, 1, 8, 20);
    keep_rank_0_waiting(2, 1min);
    kill(1);
    pass(tuning.longest_grace + 1s);
    EXPECT_THAT(ranks[0]->accused, ElementsAre(1));
}

TEST_F(VerbsEngine, SlowAnswersAreForgotten) {
    start({1, 1, 0});
    exchange(0, 1, 8, 20);
    keep_rank_0_waiting(2, 10s);
    now += 2 * tuning.silence_memory;
    kill(1);
    pass(tuning.grace + 1s);
    EXPECT_THAT(ranks[0]->accused, ElementsAre(1));
}

TEST_F(VerbsEngine, ARanksOwnPortBeingDownIsNotHeldAgainstItsPeers) {
    start({1, 1});
    exchange(0, 1, 8, 20);
    network.set_down(0, true);
    Transfer& transfer = send(0, 1, 8);
    ranks[1]->inbox.post(transfer.receive);
    pass(30s);
    ASSERT_GE(tally.broken_links, 1);
    network.set_down(0, false);
    pass(2s);
    EXPECT_THAT(ranks[0]->accused, IsEmpty());
    EXPECT_TRUE(transfer.arrived());
}

TEST_F(VerbsEngine, PacketsOfAnotherJobAndDamagedOnesDeliverNothing) {
    start({1, 1});
    const Header good{.job = SimulatedRank::kJob, .version = kWireVersion, .type = Type::kMessage};
    const auto offer = [&](auto damage, size_t size = sizeof(Header) + sizeof(Opening)) {
        struct {
            Header header;
            Opening opening;
        } packet{good, {}};
        damage(packet.header);
        ranks[0]->fabric.send_datagram(Network::address_of(1), bytes_of(packet).first(size));
        run();
        return ranks[1]->inbox.has_waiting();
    };
    EXPECT_FALSE(offer([](Header& header) { ++header.job; }));
    EXPECT_FALSE(offer([](Header& header) { ++header.version; }));
    EXPECT_FALSE(offer([](Header& header) { header.source = 2; }));
    EXPECT_FALSE(offer([](Header& header) { header.channel = Channel{2}; }));
    EXPECT_FALSE(offer([](Header& /*header*/) {}, sizeof(Header) - 1));
    EXPECT_TRUE(offer([](Header& /*header*/) {}));
}

class VerbsEngineAlone : public VerbsEngine {
  protected:
    VerbsEngineAlone() { alone = true; }
};

TEST_F(VerbsEngineAlone, MessagesThatFollowALostGreetingAreSentAgain) {
    start({0, 0});
    weather.loss = 100;
    Transfer& first = send(0, 1, 8);
    run();
    weather.loss = 0;
    Transfer& second = send(0, 1, 8);
    run();
    EXPECT_FALSE(ranks[1]->inbox.has_waiting());

    ranks[1]->inbox.post(first.receive);
    ranks[1]->inbox.post(second.receive);
    pass(100ms);
    EXPECT_TRUE(first.arrived() && second.arrived());
}

TEST_F(VerbsEngineAlone, APeerThatComputesWhileItsConnectionBreaksAnswersFromItsThread) {
    start({1, 1});
    exchange(0, 1, 8, 20);
    pass(1s);
    absent = 1;
    break_connection(1);
    compute(tuning.longest_grace + 10s);
    EXPECT_THAT(ranks[0]->accused, IsEmpty());
}

TEST_F(VerbsEngineAlone, AFailedPortIsToldOnceThoughNoRequestFails) {
    start({0, 0});
    network.fail_port(0, "the port has failed");
    testing::internal::CaptureStderr();
    ranks[0]->engine.progress();
    ranks[0]->engine.progress();
    EXPECT_EQ(testing::internal::GetCapturedStderr(), "berth: the port has failed\n");
}

TEST_F(VerbsEngineAlone, OnlyAPeerThatHasAcknowledgedEverythingIsToldGoodbye) {
    start({0, 0, 0});
    exchange(0, 1, 8);
    exchange(0, 2, 8);
    pass(100ms);
    weather.loss = 100;
    send(0, 2, 8);
    run();
    weather.loss = 0;
    ranks[0]->engine.say_goodbye();
    run();
    EXPECT_THAT(ranks[1]->closed, ElementsAre(0));
    EXPECT_THAT(ranks[2]->closed, IsEmpty());
}

}  // namespace
}  // namespace berth::transport::verbs::simulation

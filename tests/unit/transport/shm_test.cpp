#include <gmock/gmock.h>

#include "tests/unit/transport/small_job.hpp"

namespace berth::transport {
namespace {

TEST(Shm, WakesSendersThatSleptOnAFullMailbox) {
    // With a second node, ranks sleep on their sockets and not on a futex.
    for (const std::vector<int>& nodes : {std::vector{0, 0, 0, 0}, {0, 0, 0, 0, 1}}) {
        constexpr uint64_t kEach = 3000;
        SmallJob job(nodes);
        job.run([&](int rank) {
            std::vector<char> bytes(5000);
            for (uint64_t i = 0; rank > 0 && rank < 4 && i < kEach; ++i) {
                ASSERT_EQ(
                    finish(job[rank], job[rank].send(0, i, bytes.data(), i % 2 * bytes.size())),
                    Code::kOk);
            }
            std::array<uint64_t, 4> next{};
            for (uint64_t left = 3 * kEach; rank == 0 && left > 0; --left) {
                MessageRequest* receive =
                    job[0].receive(kAnySource, 0, 0, bytes.data(), bytes.size());
                ASSERT_EQ(finish(job[0], receive), Code::kOk);
                ASSERT_EQ(receive->tag, next.at(receive->peer)++);
            }
        });
    }
}

TEST(Shm, CarriesLargeMessagesBothWaysAtOnceWithOrWithoutTheKernelsHelp) {
    for (const bool single_copy : {true, false}) {
        SmallJob job({0, 0}, single_copy);
        const auto message = [](int rank, int round) {
            return std::string(700'001 + round, static_cast<char>(rank * 40 + round));
        };
        job.run([&](int rank) {
            for (int round = 0; round < 20; ++round) {
                const std::string out = message(rank, round);
                std::string in(out.size(), '?');
                MessageRequest* send = job[rank].send(1 - rank, 0, out.data(), out.size());
                ASSERT_EQ(
                    finish(job[rank], job[rank].receive(1 - rank, 0, 0, in.data(), in.size())),
                    Code::kOk);
                ASSERT_EQ(finish(job[rank], send), Code::kOk);
                ASSERT_TRUE(in == message(1 - rank, round));
            }
        });
    }
}

TEST(Shm, DeliversWhatARankSentBeforeItClosedAndFailsTheRest) {
    SmallJob job({0, 0});
    std::string large(100'000, 'x');
    ASSERT_EQ(finish(job[1], job[1].send(0, 1, "hi", 2)), Code::kOk);
    job[1].send(0, 2, large.data(), large.size());
    job.close(1);

    EXPECT_EQ(finish(job[0], job[0].receive(1, 2, ~0U, large.data(), large.size())),
              Code::kPeerDead);
    EXPECT_EQ(job[0].explain_loss(1), "rank 1 on n0 is gone: it has closed its endpoint");
    std::string small(2, '?');
    EXPECT_EQ(finish(job[0], job[0].receive(1, 1, ~0U, small.data(), small.size())), Code::kOk);
    EXPECT_EQ(small, "hi");
    EXPECT_EQ(finish(job[0], job[0].receive(kAnySource, 0, 0, nullptr, 0)), Code::kPeerDead);
}

TEST(Shm, SkipsACellWhoseSenderEndedWhileWritingItButNotOneWhoseSenderIsSlow) {
    SmallJob job({0, 0, 0});
    const Mapping memory =
        map_shared(job.file_of(0), 0, shm::Segment::bytes_for(3), PROT_READ | PROT_WRITE).value();
    const shm::Segment segment(memory.get(), 3);
    segment.mailbox(1).slot->writing = shm::Seat::claim_of(0, 0);
    segment.mailbox(0).slot->head = shm::Position().after(500).word();
    ASSERT_EQ(finish(job[2], job[2].send(0, 0, nullptr, 0)), Code::kOk);

    MessageRequest* receive = job[0].receive(2, 0, 0, nullptr, 0);
    job[0].shm()->notice_departures();
    EXPECT_FALSE(job[0].wait(*receive, Timeout(0)));
    job.close(1);
    EXPECT_EQ(finish(job[0], receive), Code::kOk);
}

TEST(Shm, DeliversAClosedRanksMessageThatLiesBehindASlowSendersCell) {
    SmallJob job({0, 0, 0});
    const Mapping memory =
        map_shared(job.file_of(0), 0, shm::Segment::bytes_for(3), PROT_READ | PROT_WRITE).value();
    const shm::Segment segment(memory.get(), 3);
    segment.mailbox(1).slot->writing = shm::Seat::claim_of(0, 0);
    segment.mailbox(0).slot->head = shm::Position().after(0).word();
    ASSERT_EQ(finish(job[2], job[2].send(0, 7, nullptr, 0)), Code::kOk);
    job.close(2);

    MessageRequest* receive = job[0].receive(2, 7, ~0U, nullptr, 0);
    job[0].shm()->notice_departures();
    EXPECT_FALSE(job[0].wait(*receive, Timeout(0)));
    segment.mailbox(0).cell(0).sender = 1;
    segment.mailbox(0).cell(0).stamp = shm::Position::kStep;
    EXPECT_EQ(finish(job[0], receive), Code::kOk);
}

TEST(Shm, HoldsBackTheSenderThatMadeAFullInboxAndNobodyElse) {
    SmallJob job({0, 0, 0});
    std::vector<char> bytes(Shm::kEagerBytes);
    uint64_t sent = 0;
    MessageRequest* held = nullptr;
    for (; (held = job[1].send(0, sent, bytes.data(), bytes.size()))->code == Code::kOk; ++sent) {
        job[1].release(*held);
        job[0].progress();
        ASSERT_LE(sent * bytes.size(), Inbox::kMaxWaitingBytes);
    }
    job.run([&](int rank) {
        if (rank == 1) {
            EXPECT_EQ(finish(job[1], held), Code::kOk);
        } else if (rank == 2) {
            EXPECT_EQ(finish(job[2], job[2].send(0, 0, "hi", 2)), Code::kOk);
        } else {
            std::vector<char> into(bytes.size());
            EXPECT_EQ(finish(job[0], job[0].receive(2, 0, 0, into.data(), 2)), Code::kOk);
            for (uint64_t next = 0; next <= sent; ++next) {
                MessageRequest* receive = job[0].receive(1, 0, 0, into.data(), into.size());
                ASSERT_EQ(finish(job[0], receive), Code::kOk);
                ASSERT_EQ(receive->tag, next);
            }
        }
    });
    EXPECT_TRUE(job[1].send_at_once(0, 0, bytes.data(), bytes.size()));
}

TEST(Shm, FinishesNoReceiveWhoseSenderWouldBeLeftWaiting) {
    SmallJob job({0, 0});
    std::vector<char> out(200'000);
    std::vector<char> in(out.size());
    std::vector<MessageRequest*> sends;
    std::vector<MessageRequest*> receives;
    for (uint32_t i = 0; i < shm::kCells * 3 / 4; ++i) {
        sends.push_back(job[1].send(0, 0, out.data(), out.size()));
        receives.push_back(job[0].receive(1, 0, 0, in.data(), in.size()));
    }
    while (job[0].progress()) continue;
    job.run([&](int rank) {
        EXPECT_TRUE(job[rank].wait_all(rank == 0 ? receives : sends, kTestTimeout));
    });
}

TEST(Shm, TakesATimeoutThatHasPassedForNoWait) {
    SmallJob job({0, 0});
    EXPECT_FALSE(job[0].wait(*job[0].receive(1, 0, 0, nullptr, 0), Timeout(-1)));
}

}  // namespace
}  // namespace berth::transport

#include "runtime/alone/inquiry.hpp"

#include <gmock/gmock.h>

#include <deque>

#include "tests/unit/dice.hpp"

namespace berth::runtime {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

// Ranks that all began to wait at once, eight to a node, with a pretended clock and network.
class StalledLaunch {
  public:
    enum class Doing { kWaiting, kBusy, kComputing };

    struct Rank {
        Rank(StalledLaunch& launch, int number) {
            auto own = std::make_unique<PeerTable>(endpoint, "n[0-99]");
            table = own.get();
            table->set_own(address_of(number));
            endpoint.stand_alone(*table);
            // The transport is never used.
            endpoint.start({.tcp = std::make_unique<transport::Loopback>(endpoint.inbox())},
                           std::move(own), {});
            inquiry.emplace(
                *table, launch.stall_,
                Inquiry::Links{
                    std::bind_front(&StalledLaunch::carry, &launch), [this] { return awaited; },
                    [&launch](const std::string& text) { launch.reports.push_back(text); }});
        }

        int know(int other) const { return table->add(view(pack(address_of(other)))).value(); }
        void await(int other) { awaited.push_back(know(other)); }

        transport::Budget budget{{}};
        transport::RankEndpoint endpoint{0, 1, 1, budget};
        PeerTable* table;
        std::optional<Inquiry> inquiry;
        Doing doing = Doing::kWaiting;
        std::vector<int> awaited;
        std::vector<std::string> mail;
    };

    explicit StalledLaunch(int size, std::chrono::seconds stall = 60s) : stall_(stall) {
        for (int number = 0; number < size; ++number) ranks.emplace_back(*this, number);
    }

    static AloneAddress address_of(int rank) {
        return {.secret = 0x9e3779b97f4a7c15 * (rank + 1),
                .rank = rank,
                .node = node_hash("n" + std::to_string(rank / 8)),
                .kinds = {Kind::kTcp},
                .place = transport::tcp::Place{AF_INET, 1, {10}}};
    }

    void introduce_all() {
        for (const Rank& each : ranks) {
            for (size_t other = 0; other < ranks.size(); ++other)
                each.know(static_cast<int>(other));
        }
    }

    void run_until(std::chrono::seconds end) {
        for (; elapsed_ < end; elapsed_ += 250ms) {
            for (Rank& each : ranks) {
                if (each.doing == Doing::kComputing) continue;
                const auto waited = each.doing == Doing::kWaiting ? elapsed_ : 0ms;
                for (const std::string& datagram : std::exchange(each.mail, {}))
                    each.inquiry->take(datagram, waited);
                each.inquiry->tick(Inquiry::Clock::time_point(elapsed_), waited);
            }
        }
    }

    std::deque<Rank> ranks;
    std::vector<std::string> reports;
    std::vector<std::string> sent;
    std::function<bool()> loses = [] { return false; };

  private:
    void carry(const AloneAddress& to, std::string_view datagram) {
        EXPECT_LE(datagram.size(), Inquiry::kMaxDatagramBytes);
        sent.emplace_back(datagram);
        if (!loses()) ranks.at(to.rank).mail.emplace_back(datagram);
    }

    std::chrono::seconds stall_;
    std::chrono::milliseconds elapsed_{};
};

using Doing = StalledLaunch::Doing;

TEST(Inquiry, NamesTheMissingRankOnceForTheWholeLaunchAndAgainAtTwiceTheTime) {
    StalledLaunch launch(65);
    launch.introduce_all();
    launch.ranks[41].doing = Doing::kComputing;
    launch.run_until(60s);
    EXPECT_THAT(launch.sent, IsEmpty());
    launch.run_until(120s);
    EXPECT_THAT(launch.reports, ElementsAre("rank 0 on n0 and 63 others have waited 66 s. Not "
                                            "communicating: rank 41 on n5."));
    EXPECT_LE(launch.sent.size(), 65U * 16);
    launch.run_until(140s);
    EXPECT_EQ(launch.reports.size(), 2U);
}

TEST(Inquiry, NamesJustTheMissingRanksWhicheverTheyAreThoughDatagramsAreLost) {
    for (unsigned seed = 1; seed <= 40; ++seed) {
        SCOPED_TRACE(seed);
        Dice dice(seed);
        const int size = dice.between(3, 24);
        StalledLaunch launch(size, 4s);
        launch.introduce_all();
        launch.loses = [&] { return dice.one_in(40); };
        std::vector<AloneAddress> missing;
        for (const int rank :
             {dice.between(0, 1) * dice.between(0, size - 1), dice.between(0, 2)}) {
            launch.ranks[rank].doing = Doing::kComputing;
            missing.push_back(StalledLaunch::address_of(rank));
        }
        for (auto end = 5s; launch.reports.empty() && end < 16s; ++end) launch.run_until(end);
        EXPECT_THAT(
            launch.reports,
            ElementsAre(testing::EndsWith(
                " Not communicating: " + launch.ranks[0].table->name_ranked(missing) + ".")));
    }
}

TEST(Inquiry, FollowsAChainOfWaitsToARankThatTheSpeakerHasNeverMet) {
    StalledLaunch launch(12);
    for (int rank = 0; rank < 11; ++rank) {
        launch.ranks[rank].await(rank + 1);
        launch.ranks[rank + 1].know(rank);
    }
    launch.ranks[11].doing = Doing::kComputing;
    launch.run_until(100s);
    EXPECT_THAT(launch.reports, ElementsAre(testing::MatchesRegex(
                                    "rank 0 on n0 and 10 others .*communicating: rank 11 on n1.")));
}

TEST(Inquiry, SuggestsADeadlockWhenAllAreWaiting) {
    StalledLaunch launch(3);
    launch.introduce_all();
    launch.ranks[0].await(2);
    launch.run_until(100s);
    EXPECT_THAT(launch.reports,
                ElementsAre(testing::EndsWith(
                    "They may all be waiting for each other. The first waits for rank 2 on n0.")));
}

TEST(Inquiry, SuggestsNoDeadlockUntilSomeRankAwaitsAnotherByName) {
    StalledLaunch launch(3);
    launch.introduce_all();
    launch.run_until(100s);
    EXPECT_THAT(launch.reports, IsEmpty());
    launch.ranks[2].await(1);
    launch.run_until(200s);
    EXPECT_THAT(launch.reports, ElementsAre(testing::EndsWith("waiting for each other.")));
}

TEST(Inquiry, NamesABusyRankOnlyIfSomeoneIsAwaited) {
    StalledLaunch launch(2);
    launch.introduce_all();
    launch.ranks[0].doing = Doing::kBusy;
    launch.run_until(100s);
    EXPECT_THAT(launch.reports, IsEmpty());
    launch.ranks[1].await(0);
    launch.run_until(200s);
    EXPECT_THAT(launch.reports,
                ElementsAre(testing::MatchesRegex(
                    "rank 1 on n0 has .* Busy with other messages: rank 0 on n0.")));
}

TEST(Inquiry, SaysNothingOfAWaitThatEndsWhileItAsks) {
    StalledLaunch launch(2);
    launch.introduce_all();
    launch.ranks[1].doing = Doing::kComputing;
    launch.run_until(62s);
    ASSERT_TRUE(launch.ranks[0].inquiry->is_asking());
    launch.ranks[0].doing = Doing::kBusy;
    launch.run_until(100s);
    EXPECT_THAT(launch.reports, IsEmpty());
}

TEST(Inquiry, AsksNobodyWhenTurnedOff) {
    StalledLaunch launch(2, 0s);
    launch.introduce_all();
    launch.run_until(200s);
    EXPECT_THAT(launch.sent, IsEmpty());
}

TEST(Inquiry, PutsNoEndpointsSecretInADatagram) {
    StalledLaunch launch(12);
    for (int rank = 0; rank < 12; ++rank) {
        for (int other = 0; other < 12; ++other) launch.ranks[rank].await(other);
    }
    launch.run_until(100s);
    ASSERT_EQ(launch.reports.size(), 1U);
    for (int rank = 0; rank < 12; ++rank) {
        const std::string secret = encode(StalledLaunch::address_of(rank).secret);
        EXPECT_THAT(launch.sent, testing::Each(testing::Not(testing::HasSubstr(secret))));
    }
}

TEST(Inquiry, AnswersOnlyAWholeQuestionThatWasMeantForIt) {
    StalledLaunch launch(3);
    launch.ranks[0].know(1);
    launch.ranks[1].doing = Doing::kComputing;
    launch.run_until(62s);
    const std::string question = launch.sent.at(0);
    launch.sent.clear();
    launch.ranks[2].inquiry->take(question, 0s);
    Inquiry& asked = *launch.ranks[1].inquiry;
    for (size_t size = 0; size < question.size(); ++size) asked.take(question.substr(0, size), 0s);
    asked.take(question + "x", 0s);
    asked.take(question.substr(0, question.size() - 4) + encode(UINT32_MAX), 0s);
    EXPECT_THAT(launch.sent, IsEmpty());
    asked.take(question, 0s);
    EXPECT_EQ(launch.sent.size(), 1U);
}

}  // namespace
}  // namespace berth::runtime

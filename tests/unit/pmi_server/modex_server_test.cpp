#include "pmi_server/node/modex_server.hpp"
#include "tests/unit/pmi_server/simulation.hpp"

namespace berth::pmi {
namespace {

class ModexServers : public testing::Test {
  protected:
    ModexServers() {
        job.mailbox({kStep, 0}).on<Query>([this](const Header& request, const Query& query) {
            server.serve(request, query);
        });
    }

    const std::string& get(const std::string& key, int timeout = 0) {
        return job.ask({kStep, 1}, {kStep, 0}, Query{.key = key, .timeout = timeout});
    }

    void commit(int rank, const std::string& key) {
        data[rank] += key + '\0';
        keys.emplace(rank, key);
        server.note_commit(rank);
        job.run();
    }

    std::vector<int> handed_over(bool everything) {
        std::vector<int> owners = {-1};
        server.hand_over(everything, [&](const HandOver& batch) {
            owners.clear();
            for (const auto& [rank, bytes] : batch.data) owners.push_back(rank);
        });
        return owners;
    }

    Simulation job;
    const std::string grant = std::string("berth.cpuset") + '\0';
    LocalRanks ranks = {{0, {0, RankState::running}}, {1, {1, RankState::running}}};
    std::map<int, std::string> data;
    std::set<std::pair<int, std::string>> keys;
    int oversized = -1;
    ModexServer server{
        job,
        job.mailbox({kStep, 0}),
        ranks,
        {[this](const Query& query, bool committed, const OnReply& done) {
             const int rank = query.rank;
             done({Status::ok, rank == oversized ? std::string(kMaxExchangeBytes + 1, 'x')
                                                 : grant + (committed ? data[rank] : "")});
         },
         [this](int rank, const std::string& key) {
             return keys.contains({rank, key});
         }}};
};

TEST_F(ModexServers, GiveTheGrantBeforeAnyCommit) {
    EXPECT_THAT(get("berth.cpuset"), HasSubstr("berth.cpuset"));
}

TEST_F(ModexServers, WaitWithoutLimitForTheFirstCommit) {
    const auto& answer = get("key");
    commit(1, "key");
    job.run(10min);
    EXPECT_EQ(answer, "no answer");
    commit(0, "key");
    EXPECT_THAT(answer, HasSubstr("key"));
}

TEST_F(ModexServers, HoldARequestUntilItsKeyIsCommitted) {
    commit(0, "key-of-another");
    const auto& answer = get("key");
    EXPECT_EQ(answer, "no answer");
    commit(0, "key");
    EXPECT_EQ(answer, grant + data[0]);
}

TEST_F(ModexServers, FindAKeyWhoseCommitNobodyNoted) {
    commit(0, "other");
    const auto& answer = get("key");
    job.run(1s);
    data[0] = "later";
    keys.emplace(0, "key");
    job.run(50ms);
    EXPECT_EQ(answer, grant + "later");
    EXPECT_TRUE(job.is_idle());
}

TEST_F(ModexServers, RefuseAloudWhatIsPastTheLimitAndKeepTheRest) {
    const auto& notices = job.record<Notice>(kOwnHub);
    oversized = 0;
    commit(0, "key");
    commit(1, "key");
    EXPECT_EQ(get("key"), "too large");
    EXPECT_THAT(notices, ElementsAre(IsNotice("rank 0 has put 1048576001 bytes", std::nullopt)));
    HandOver kept;
    server.hand_over(true, [&](HandOver given) { kept = std::move(given); });
    EXPECT_THAT(kept.too_large, ElementsAre(std::pair(0, kMaxExchangeBytes + 1)));
    EXPECT_THAT(kept.data, ElementsAre(testing::Key(1)));
}

TEST_F(ModexServers, AnswerWithoutTheKeyAfterTheAskersTimeoutOrTwoSeconds) {
    commit(0, "other");
    const auto &usual = get("key"), &longer = get("key", 5);
    job.run(2s - 1ms);
    EXPECT_EQ(usual, "no answer");
    job.run(1ms);
    EXPECT_THAT(usual, HasSubstr("other"));
    EXPECT_EQ(longer, "no answer");
    job.run(3s);
    EXPECT_THAT(longer, HasSubstr("other"));
}

TEST_F(ModexServers, FailTheRequestsForARankThatEndsWithNoCommitAndAreThenIdle) {
    const auto& answer = get("key");
    bool idle = false;
    server.when_idle([&] { idle = true; });
    EXPECT_FALSE(idle);
    ranks[0].state = RankState::finalized;
    server.note_end(0);
    job.run();
    EXPECT_EQ(answer, "a peer has ended");
    EXPECT_TRUE(idle);
}

TEST_F(ModexServers, HandOverOnlyWhatNoFenceHasSharedUnlessAskedForAll) {
    EXPECT_THAT(handed_over(true), IsEmpty());
    commit(0, "a");
    server.note_shared();
    commit(1, "b");
    EXPECT_THAT(handed_over(false), ElementsAre(1));
    EXPECT_THAT(handed_over(true), ElementsAre(0, 1));
}

}  // namespace
}  // namespace berth::pmi

#include "transport/barrier.hpp"

#include <gmock/gmock.h>

#include <numeric>

#include "tests/unit/transport/small_job.hpp"
#include "transport/missing.hpp"

namespace berth::transport {
namespace {

using testing::HasSubstr;

TEST(Barrier, LetsNoRankOutBeforeAllAreInWhateverTheLayout) {
    for (const std::vector<int>& nodes :
         {std::vector{0, 0, 0, 0, 0}, {0, 1, 2}, {0, 1, 0, 2, 1, 0, 3, 4, 4}}) {
        SmallJob job(nodes);
        std::atomic<int> entered = 0;
        job.run([&](int rank) {
            Barrier barrier(job[rank], true);
            for (int round = 1; round <= 100; ++round) {
                ++entered;
                ASSERT_TRUE(barrier.run(kTestTimeout));
                ASSERT_GE(entered, round * job.size());
            }
        });
    }
}

TEST(Barrier, NamesWhoIsMissingWhenTimeRunsOut) {
    SmallJob job({0, 0, 0, 0});
    Barrier first(job[0], true);
    Barrier third(job[2], true);
    ASSERT_FALSE(third.run(Timeout(0)));
    EXPECT_EQ(first.run(Timeout(0)).error().message,
              "the barrier is still waiting for ranks 1,3 on n0");
}

TEST(Barrier, FailsInEveryRankWhicheverOneIsGone) {
    std::vector<std::jthread> trials;
    for (const int gone : {0, 1, 4, 7}) {
        trials.emplace_back([gone] {
            SmallJob job({0, 0, 1, 1, 1, 2, 3, 4});
            job.close(gone);
            job.run([&](int rank) {
                Barrier barrier(job[rank], true);
                for (int attempt = 0; attempt < 2; ++attempt) {
                    const auto outcome = barrier.run(kTestTimeout);
                    ASSERT_FALSE(outcome);
                    EXPECT_EQ(outcome.error().code, Code::kPeerDead);
                    EXPECT_THAT(outcome.error().message,
                                HasSubstr(fmt::format("rank {} on", gone)));
                }
            });
        });
    }
}

TEST(MissingRanks, AreGroupedByNodeAndCutShort) {
    const auto node_of = [](int rank) { return "n" + std::to_string(rank / 4); };
    EXPECT_EQ(name_ranks({9, 1, 2, 3, 1, kAnySource}, node_of),
              "ranks 1-3 on n0, rank 9 on n2, any rank");
    std::vector<int> many(100'000);
    std::iota(many.begin(), many.end(), 0);
    EXPECT_THAT(name_ranks(many, node_of), testing::EndsWith("ranks 28-31 on n7, and 99968 more"));
}

}  // namespace
}  // namespace berth::transport

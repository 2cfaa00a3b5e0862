#include "common/slurm_counts.hpp"

#include <gmock/gmock.h>

namespace berth {

using GresCounts = std::map<std::string, int>;

TEST(CountRuns, KeepTheirRepeats) {
    EXPECT_THAT(parse_count_runs("2(x3),1").value(),
                testing::ElementsAre(CountRun{2, 3}, CountRun{1, 1}));
    EXPECT_THAT(parse_count_runs("").value(), testing::IsEmpty());
}

TEST(CountRuns, ThatAreMalformedAreRefused) {
    for (const char* text :
         {"many", "-1", "2(x)", "2(x0)", "2(x3", "(x3)", "2(3)", "2(x99999999999)"}) {
        EXPECT_FALSE(parse_count_runs(text)) << text;
    }
}

TEST(CountRuns, CoverAtMostAMillionNodes) {
    EXPECT_TRUE(parse_count_runs("1(x1000000)"));
    EXPECT_THAT(parse_count_runs("1(x1000000),1").error().message, testing::HasSubstr("1000000"));
}

TEST(Gres, OfAJobIsReadWithAndWithoutIndexes) {
    EXPECT_EQ(parse_gres("hfi(CNT:4),gpu:a100:2(IDX:0,2),nic:opa(CNT:1),gpu:v100:1(IDX:3)"),
              (GresCounts{{"gpu", 3}, {"hfi", 4}, {"nic", 1}}));
}

TEST(Gres, OfANodeIsReadWithSocketsAndWithoutCounts) {
    EXPECT_EQ(parse_gres("gpu:a100:4(S:0,1),hfi:1K,fpga,nic:cx6"),
              (GresCounts{{"fpga", 1}, {"gpu", 4}, {"hfi", 1024}, {"nic", 1}}));
    EXPECT_EQ(parse_gres("(null)"), GresCounts{});
}

TEST(Gres, EndsAtAnOpenBracket) {
    EXPECT_EQ(parse_gres("x(,"), GresCounts{});
    EXPECT_EQ(parse_gres("hfi:2,gpu:1(S:0,nic"), (GresCounts{{"hfi", 2}}));
}

TEST(Gres, StaysWithinItsLimits) {
    EXPECT_EQ(parse_gres("hfi:4000000000K,hfi:1").at("hfi"), kMaxGresCount);
    std::string text;
    for (size_t i = 0; i <= kMaxGresNames; ++i) text += fmt::format("g{},", i);
    EXPECT_EQ(parse_gres(text).size(), kMaxGresNames);
}

TEST(Gres, AStepKeepsItsJobsOtherGres) {
    EXPECT_EQ(gres_without("gres:gpu:2,gres:hfi:4", "hfi"), "gres:gpu:2,gres:hfi:0");
    EXPECT_EQ(gres_without("gres/hfi=4", "hfi"), "gres/hfi:0");
    EXPECT_EQ(gres_without("gres:hfi2:4", "hfi"), "");
}

}  // namespace berth

#include "runtime/allowance.hpp"

#include <gmock/gmock.h>

namespace berth::runtime {
namespace {

using testing::Contains;
using testing::Key;
using testing::Not;
using testing::Pair;

// Rank 4, one of six on its node.
const Identity kAcrossNodes{"job", 4, 12, {0, 2, 4, 6, 8, 10}, "n0"};
const Identity kOnOneNode{"job", 1, 2, {0, 1}, "n0"};
const Devices kBothFabrics{1, 0, transport::VerbsDevice{"mlx5_0", 100'000}};

RankAllowance unreserved(const Devices& devices, const Environment& environment = {}) {
    return decide_allowance(std::nullopt, devices, kAcrossNodes, settings_from(environment).value(),
                            environment);
}

std::string chosen(const RankAllowance& allowance, const Identity& identity,
                   const char* wanted = "") {
    return choose_transports(allowance, identity,
                             settings_from({{"BERTH_TRANSPORTS", wanted}}).value())
        .names();
}

TEST(Allowance, UnderAGrantIsTheGrantAndSetsNothing) {
    const RankGrant grant{.hfi_units = {1},
                          .endpoints = 3,
                          .verbs_device = "d",
                          .qps = 5,
                          .job_key = "00112233445566778899aabbccddeeff"};
    const RankAllowance allowance =
        decide_allowance(grant, kBothFabrics, kAcrossNodes, {.qps = 1000}, {});
    EXPECT_TRUE(allowance.reserved);
    EXPECT_EQ(allowance.grant, grant);
    EXPECT_TRUE(allowance.psm2.variables.empty());
    EXPECT_EQ(allowance.psm2.job_key[10], 0xaa);
}

TEST(Allowance, WithNoGrantSharesContextsAndTakesFewQueuePairs) {
    const RankAllowance allowance = unreserved(kBothFabrics);
    EXPECT_EQ(allowance.psm2.variables, (Environment{{"MPI_LOCALRANKID", "2"},
                                                     {"MPI_LOCALNRANKS", "6"},
                                                     {"PSM2_MAX_CONTEXTS_PER_JOB", "2"}}));
    EXPECT_EQ(describe_unreserved(allowance),
              "this step has no grant, so each rank takes at most 1 PSM2 endpoint (3 ranks on a "
              "context) and 8 queue pairs on mlx5_0, unreserved");
}

TEST(Allowance, WithNoGrantShrinksToASmallDevice) {
    EXPECT_EQ(unreserved({0, 0, {{"small", 100}}}).grant.qps, 2);
    EXPECT_EQ(unreserved({0, 0, {{"tiny", 4}}}).grant.qps, 1);
    EXPECT_EQ(unreserved({0, 0, {{"tiny", 4}}}, {{"BERTH_QPS", "3"}}).grant.qps, 3);
}

TEST(Allowance, KeepsToALaunchersCap) {
    const RankAllowance allowance = unreserved({2, 0}, {{"PSM2_MAX_CONTEXTS_PER_JOB", "3"}});
    EXPECT_THAT(allowance.psm2.variables, Not(Contains(Key("PSM2_MAX_CONTEXTS_PER_JOB"))));
    EXPECT_EQ(allowance.grant.sharers, 2);
    EXPECT_EQ(unreserved({1, 0}, {{"PSM2_DEVICES", "self,shm"}}).grant.endpoints, 0);
}

TEST(Allowance, WithNoCapStaysOnOneOfSeveralHfis) {
    EXPECT_THAT(unreserved({2, 1}).psm2.variables, Contains(Pair("HFI_UNIT", "1")));
}

TEST(Transports, OnOneNodeTakeNoDevice) {
    EXPECT_EQ(chosen(unreserved(kBothFabrics), kOnOneNode), "shm");
    EXPECT_EQ(chosen(unreserved(kBothFabrics), kOnOneNode, "verbs"), "verbs");
}

TEST(Transports, IncludeTcpOnlyWithNoFabricOrOnRequest) {
    const RankAllowance nothing_granted =
        decide_allowance(RankGrant{}, {1, 0}, kAcrossNodes, {}, {});
    EXPECT_EQ(chosen(unreserved(kBothFabrics), kAcrossNodes), "shm,psm2,verbs");
    EXPECT_EQ(chosen(unreserved({}), kAcrossNodes), "shm,tcp");
    EXPECT_EQ(chosen(nothing_granted, kAcrossNodes), "shm");
    EXPECT_EQ(chosen(nothing_granted, kAcrossNodes, "shm,psm2,tcp"), "shm,tcp");
}

}  // namespace
}  // namespace berth::runtime

// The variables of a step that is not declared.
#include "tests/unit/reservation/node.hpp"

namespace berth {
namespace {

LauncherCap cap_on(const TestNode& node, const StepRequest& request) {
    return plan_launcher(node.situation(), allow(node.situation(), request), request);
}

Environment variables_of(const LauncherCap& cap) {
    return launcher_exports(cap, std::nullopt, {}).edits.set;
}

}  // namespace

using testing::IsSupersetOf;
using testing::Pair;

TEST(Launcher, ItsCapIsItsShareOrTheLeastThatItsRanksRunOn) {
    for (const auto& [cores, contexts, sharers] : {std::tuple(32, 6, 4), {10, 3, 4}, {2, 1, 2}}) {
        TestNode node(make_topology(2, 16), {6});
        node.run_job(1, cores);
        const LauncherCap cap = cap_on(node, node.request(std::min(cores, 24)));
        EXPECT_EQ(std::pair(cap.contexts(), cap.sharers), std::pair(contexts, sharers));
    }
}

TEST(Launcher, OneContextOnTwoHfisIsPinnedToOne) {
    TestNode node(make_topology(2, 8), {4, 4});
    node.job.cores = 2;
    EXPECT_THAT(variables_of(cap_on(node, node.request(2))),
                IsSupersetOf({Pair("HFI_UNIT", "0"), Pair("PSM2_MAX_CONTEXTS_PER_JOB", "1")}));
}

TEST(Launcher, RanksSpreadOverTwoHfisOnlyIfOneCapHoldsThemAll) {
    TestNode node(make_topology(2, 16), {6, 6});
    node.job.cores = 16;
    const LauncherCap spread = cap_on(node, node.request(12));
    EXPECT_EQ(std::pair(spread.each_hfi, spread.hfis), std::pair(3, 2));
    const LauncherCap pinned = cap_on(node, node.request(16));
    EXPECT_EQ(std::pair(pinned.each_hfi, pinned.hfis), std::pair(6, 1));
}

TEST(Launcher, RanksThatCannotFitAreNotedButNotRefused) {
    TestNode node(make_topology(2, 16), {2});
    const LauncherCap cap = cap_on(node, node.request(17));
    EXPECT_EQ(cap.contexts(), 2);
    EXPECT_EQ(cap.shortage,
              "17 tasks cannot fit on n0: the job's 2 contexts there can hold 8 ranks");
}

TEST(Launcher, AJobWithNoShareIsNotTakenOffTheFabricWhileItMayBorrow) {
    TestNode node(make_topology(2, 16), {6});
    node.job = {.id = 1, .cores = 2};
    EXPECT_FALSE(variables_of(cap_on(node, plain_request(2, 2, 1))).contains("PSM2_DEVICES"));
    node.policy.borrow = Borrow::no;
    EXPECT_EQ(variables_of(cap_on(node, plain_request(2, 2, 1))).at("PSM2_DEVICES"), "self,shm");
}

TEST(Launcher, AJobOfSeveralNodesThatWantsNoContextsIsSteeredToAnotherTransport) {
    TestNode node(make_topology(1, 8), {6});
    EXPECT_THAT(
        variables_of(cap_on(node, node.exactly(0))),
        IsSupersetOf({Pair("FI_PROVIDER", "^psm2,opx"), Pair("OMPI_MCA_mtl", "^psm2,ofi")}));
}

TEST(Launcher, ItsLargestMeshIsTheMostRanksThatItsShareOfQueuePairsConnects) {
    TestNode node(make_topology(2, 8), {});
    node.inventory.devices.push_back({.name = "rxe0", .qps = 400});
    for (const auto& [cores, nodes, ranks] :
         {std::tuple(16, 1, 20), {16, 4, 40}, {4, 1, 10}, {8, 1, 14}, {8, 2, 20}}) {
        node.job.cores = cores;
        EXPECT_EQ(cap_on(node, plain_request(1, cores, nodes)).largest_mesh, ranks);
    }
}

TEST(Launcher, AShareOfNoQueuePairsStillHasAMeshOfOneAndNoDeviceHasNone) {
    TestNode node(make_topology(2, 8), {6});
    node.job = {.id = 1, .cores = 1};
    EXPECT_EQ(cap_on(node, plain_request(1, 1, 1)).largest_mesh, std::nullopt);
    node.inventory.devices.push_back({.name = "rxe0", .qps = 4});
    EXPECT_EQ(cap_on(node, plain_request(1, 1, 1)).largest_mesh, 1);
}

TEST(Launcher, AnMpiIsToldOfTheLargestMeshOnlyWhereQueuePairsAreScarce) {
    TestNode node(make_topology(2, 8), {});
    node.inventory.devices.push_back({.name = "rxe0", .qps = 400});
    const StepRequest request = plain_request(2, 16, 1);
    EXPECT_THAT(variables_of(cap_on(node, request)),
                IsSupersetOf(
                    {Pair("UCX_RC_MAX_NUM_EPS", "20"), Pair("MV2_HYBRID_ENABLE_THRESHOLD", "21")}));
    node.inventory.devices[0].qps = 1 << 20;
    EXPECT_THAT(variables_of(cap_on(node, request)), testing::IsEmpty());
}

TEST(Launcher, ANodeWithNoDeviceSetsNothing) {
    TestNode node(make_topology(1, 8), {});
    EXPECT_THAT(variables_of(cap_on(node, node.request(8))), testing::IsEmpty());
}

}  // namespace berth

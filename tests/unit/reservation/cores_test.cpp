#include "common/text.hpp"
#include "tests/unit/reservation/node.hpp"

namespace berth {
namespace {

std::string masks_of(const Grant& grant) {
    std::vector<std::string> masks;
    masks.reserve(grant.ranks.size());
    for (const RankGrant& rank : grant.ranks) masks.push_back(format_ranges(rank.cpus));
    return join(masks, " ");
}

}  // namespace

TEST(Cores, RanksGetWholeCoresThenThreadsThenWrapAround) {
    for (const auto& [ranks, masks, oversubscribed] : {std::tuple(2, "0-1,4-5 2-3,6-7", false),
                                                       {4, "0,4 1,5 2,6 3,7", false},
                                                       {6, "0 4 1 5 2 3", false},
                                                       {10, "0 1 2 3 4 5 6 7 0 1", true}}) {
        TestNode node(make_topology(2, 2, 2), {});
        const Grant grant = node.grant(node.request(ranks));
        EXPECT_EQ(masks_of(grant), masks);
        EXPECT_EQ(grant.ranks[0].oversubscribed, oversubscribed);
    }
}

TEST(Cores, AChosenMaskStandsAndTheOtherRanksAvoidIt) {
    TestNode node(make_topology(1, 4), {});
    StepRequest request = node.request(3);
    request.ranks[1].mask = {0, 3};
    EXPECT_EQ(masks_of(node.grant(request)), "1 0,3 2");
}

TEST(Cores, OverlappingStepsEachDivideAllOfTheirCores) {
    TestNode node(make_topology(1, 4), {});
    for (int step = 0; step < 3; ++step)
        EXPECT_EQ(masks_of(node.grant(node.request(2))), "0-1 2-3");
}

TEST(Cores, ALaunchThatClaimsIsNotBound) {
    TestNode node(make_topology(1, 4), {4});
    StepRequest request = node.request(2);
    request.asking = Asking::contexts;
    EXPECT_FALSE(node.grant(request).binds);
    EXPECT_TRUE(node.grant(node.request(2)).binds);
}

TEST(Cores, ProgressCoresAreNextToTheDevice) {
    TestNode node(make_topology(2, 4), {8});
    StepRequest request = node.request(2);
    request.options.progress_cores = 2;
    const Grant grant = node.grant(request);
    EXPECT_EQ(format_ranges(grant.ranks[0].progress_cpus), "2-3");
    EXPECT_EQ(masks_of(grant), "0-1,4 5-7");
}

TEST(Cores, ANodeThatClaimsMoreCoresThanItHasWrapsThem) {
    TestNode node(make_topology(1, 2), {});
    node.inventory.schedulable_cores = node.job.cores = 16;
    EXPECT_EQ(masks_of(node.grant(node.request(4))), "0 1 0 1");
}

}  // namespace berth

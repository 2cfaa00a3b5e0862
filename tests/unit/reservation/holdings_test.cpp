#include "tests/unit/reservation/node.hpp"

namespace berth {

TEST(Holdings, ADifferenceStopsAtZeroAndListsNoEmptyDevice) {
    const Resources both{{{"hfi1_0", 2}, {"hfi1_1", 1}}};
    EXPECT_EQ(both - on_hfi(5), (Resources{{{"hfi1_1", 1}}}));
    EXPECT_EQ(both - both, Resources{});
}

TEST(Holdings, PromisedGrantedAndClaimedAreCountedApart) {
    const Holdings holdings{
        {{.job = 1, .quota = on_hfi(4)}},
        {{.job = 1, .grant = on_hfi(1), .promised = true},
         {.job = 2, .grant = on_hfi(2), .promised = true},
         {.job = 2, .step = 1, .grant = on_hfi(8)},
         {.job = 2, .step = 1, .group = claim_group(1), .grant = on_hfi(16), .launch = 1}}};
    EXPECT_EQ(holdings.promised(), on_hfi(6).contexts);
    EXPECT_EQ(holdings.granted(), on_hfi(11));
    EXPECT_EQ(holdings.claimed(), on_hfi(16));
    EXPECT_EQ(holdings.taken_by(2), on_hfi(26));
}

TEST(Holdings, AJobKeepsItsPromiseOrWhatItHasTakenWhicheverIsMore) {
    for (const auto& [taken, kept] : {std::pair(1, 3), {5, 5}}) {
        const Holdings holdings{{{.job = 1, .quota = on_hfi(3)}},
                                {{.job = 1, .grant = on_hfi(taken)}}};
        EXPECT_EQ(holdings.held_by_job().at(1).resources, on_hfi(kept));
    }
}

TEST(Holdings, AnEntryReplacesOnlyThatOfTheSameStepOrLaunch) {
    const StepEntry claim{.job = 1, .group = claim_group(1), .grant = on_hfi(2), .launch = 1};
    Holdings holdings{{}, {{.job = 1, .group = 1, .grant = on_hfi(3)}, claim}};
    const StepEntry lapsed{.job = 1, .group = 1, .lapsed = true};
    holdings.put(lapsed);
    EXPECT_THAT(holdings.steps, testing::UnorderedElementsAre(claim, lapsed));
}

}  // namespace berth

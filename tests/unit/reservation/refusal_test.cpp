#include "tests/unit/reservation/node.hpp"

namespace berth {

using testing::Contains;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

class RefusalTest : public testing::Test {
  protected:
    void hold(uint32_t job, int contexts) {
        node.run_job(job, 32);
        node.grant(node.exactly(contexts));
    }

    TestNode node{make_topology(2, 16), {6}};
};

TEST_F(RefusalTest, OneThatCanNeverFitGivesTheNeedAndTheLimit) {
    const Refusal refusal = node.refusal(node.request(54));
    EXPECT_EQ(refusal.reason, "n0 hfi1_0 needs 14 contexts for 54 ranks (max_share=4), and has 6.");
    EXPECT_EQ(refusal.for_admin, "An admin can raise num_user_contexts.");
}

TEST_F(RefusalTest, TheUsersOwnStepIsNamedFirst) {
    hold(1, 2);
    hold(2, 4);
    EXPECT_THAT(node.refusal(node.request(4)).reason,
                EndsWith("has 0 free. Step 2.1 holds 4, job 1 holds 2. Step 2.1 is your own."));
}

TEST_F(RefusalTest, AnotherJobOfTheUsersIsCalledTheirOwn) {
    hold(1, 6);
    node.job.id = 2;
    EXPECT_THAT(node.refusal(node.request(4)).reason, EndsWith("Job 1 is your own."));
}

TEST_F(RefusalTest, ASuspendedHolderIsSaidToBe) {
    hold(1, 6);
    node.run_job(2, 32);
    EXPECT_THAT(node.refusal(node.request(4)).reason, EndsWith("Job 1 holds 6."));
    node.suspended_job = 1;
    EXPECT_THAT(node.refusal(node.request(4)).reason, HasSubstr("Job 1 is suspended"));
}

TEST_F(RefusalTest, OnlyFourHoldersAreNamed) {
    for (uint32_t job = 1; job <= 6; ++job) hold(job, 1);
    node.run_job(7, 32);
    EXPECT_THAT(node.refusal(node.request(4)).reason,
                EndsWith("job 4 holds 1, 2 more hold the rest."));
}

TEST_F(RefusalTest, ContextsThatAreOpenOutsideBerthAreCounted) {
    node.inventory.devices[0].free = 1;
    EXPECT_THAT(node.refusal(node.request(8)).reason,
                EndsWith("Processes with no grant have 5 open."));
}

TEST_F(RefusalTest, ThoseWhoAskedFirstAreCounted) {
    hold(1, 1);
    StepRequest all = node.exactly(6);
    all.queued_ms = 1;
    EXPECT_THAT(node.refusal(all).reason, Not(HasSubstr("asked first")));
    EXPECT_THAT(node.refusal(node.request(1)).reason, EndsWith("1 waiting step asked first."));
}

TEST_F(RefusalTest, DoingWithoutContextsIsAdvisedOnlyToWhatHasNotOpenedPsm2) {
    hold(1, 6);
    StepRequest request = node.request(4);
    EXPECT_THAT(node.refusal(request).options, Contains(HasSubstr("--hfi-contexts=0")));
    request.asking = Asking::contexts;
    const Refusal refusal = node.refusal(request);
    EXPECT_TRUE(refusal.busy);
    EXPECT_THAT(refusal.options, Not(Contains(HasSubstr("--hfi-contexts=0"))));
}

}  // namespace berth

#include "cli/status/status.hpp"

#include "reservation/ledger/json.hpp"
#include "tests/unit/cli/support.hpp"

namespace berth::cli {

TEST(Status, ShowsAsFreeWhatBothTheLedgerAndTheDriverHaveLeft) {
    Status status{.node = "n0", .policy = {.keep_free = 1}, .devices = {hfi_with(10)}};
    status.holdings.steps = {{.job = 1, .grant = {{{"hfi1_0", 4}}}}, {.job = 2, .waiting = true}};
    EXPECT_THAT(status_brief(status),
                HasSubstr("granted=4 outside=0 free=5 qps=0/0 steps=1 waiting=1"));
    status.devices[0].free = 3;
    EXPECT_THAT(status_brief(status), HasSubstr("outside=3 free=3"));
    status.devices[0].active = false;
    EXPECT_THAT(status_brief(status), AllOf(HasSubstr("n0 hfi1_0 down"), HasSubstr("free=0")));
    EXPECT_THAT(
        status_text(status),
        testing::ContainsRegex("Grants:\nSTEP[^\n]*\n1.0 [^\n]*\n\nWaiting:\nSTEP[^\n]*\n2.0"));
}

namespace {

Status status_with_each_kind_of_entry() {
    const auto contexts = [](int count) { return Resources{{{"hfi1_0", count}}}; };
    Status status{.node = "n0", .devices = {hfi_with(20)}};
    status.devices[0].free = 12;
    status.holdings.jobs = {{.job = 1, .quota = contexts(5), .asked = 5}, {.job = 9}};
    status.holdings.steps = {
        {.job = 2, .grant = contexts(2), .promised = true},
        {.job = 3, .lapsed = true},
        {.job = 4, .step = kBatchStep, .grant = contexts(3), .launch = 2},
        {.job = 4, .step = kBatchStep, .grant = contexts(1), .launch = 1},
        {.job = 5, .waiting = true, .queued_ms = 20},
        {.job = 6, .waiting = true, .launch = 7, .queued_ms = 10, .wants = contexts(16)}};
    return status;
}

}  // namespace

TEST(Status, CountsPromisedClaimedAndOpenApart) {
    EXPECT_EQ(status_brief(status_with_each_kind_of_entry()),
              "n0 hfi1_0 up contexts=20 quotas=11 granted=2 outside=2 free=12 qps=0/0 steps=2 "
              "waiting=2 promised=7 claimed=4 open=8 qps_claimed=0 launches=2\n");
}

TEST(Status, GivesEachLaunchALineAndListsWaitersInTheirTurn) {
    using testing::ContainsRegex;
    EXPECT_THAT(status_text(status_with_each_kind_of_entry()),
                AllOf(ContainsRegex("Promises to jobs:\nJOB[^\n]*\n1 [^\n]* 5\n\n"),
                      ContainsRegex("\n2.0 +promised [^\n]*\n3.0 +lapsed "),
                      ContainsRegex(
                          "Claims:\nSTEP[^\n]*\n4.batch +1 [^\n]* 1 +0\n4.batch +2 [^\n]* 3 +0\n"),
                      ContainsRegex("Waiting:\nSTEP[^\n]*\n6.0 +7 [^\n]* 16 +0\n5.0 +- ")));
}

TEST(Status, KeepsClaimsOutOfTheStepsInJson) {
    const Json json = Json::parse(status_json(status_with_each_kind_of_entry()));
    const auto column = [&](const char* list, const char* field) {
        Json values;
        for (const Json& entry : json[list]) values.push_back(entry[field]);
        return values.dump();
    };
    EXPECT_EQ(column("quotas", "job"), "[1]");
    EXPECT_EQ(column("steps", "lapsed"), "[false,true]");
    EXPECT_EQ(column("claims", "contexts"), "[1,3]");
    EXPECT_EQ(column("waiters", "launch"), "[7,0]");
    EXPECT_EQ(json["waiters"][0]["wants"]["contexts"]["hfi1_0"], 16);
    EXPECT_EQ(column("devices", "claimed"), "[4]");
}

}  // namespace berth::cli

#include "cli/status/status.hpp"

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

}  // namespace berth::cli

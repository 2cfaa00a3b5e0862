#include "transport/verbs/port_health.hpp"

#include <gmock/gmock.h>

namespace berth::transport::verbs {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Optional;

class VerbsPortHealth : public testing::Test {
  protected:
    void port_event(ibv_event_type type, Time now, int port = 2) {
        health.take({.element = {.port_num = port}, .event_type = type}, now);
    }

    static std::optional<std::string> after(ibv_event_type type, ibv_qp_type of) {
        PortHealth fresh("mlx5_0", 2, 60s);
        ibv_qp queue_pair{.qp_type = of};
        fresh.take({.element = {.qp = &queue_pair}, .event_type = type}, 0s);
        return fresh.failure(0s, false);
    }

    PortHealth health{"mlx5_0", 2, 60s};
};

TEST_F(VerbsPortHealth, APortThatStaysDownFailsAfterItsGraceAndIsNamed) {
    port_event(IBV_EVENT_PORT_ERR, 10s);
    port_event(IBV_EVENT_PORT_ERR, 40s);
    EXPECT_FALSE(health.failure(69s, true));
    EXPECT_EQ(health.failure(70s, true),
              "this rank's own port, port 2 of mlx5_0, has been down for 60 s; check its link, or "
              "raise BERTH_VERBS_PORT_GRACE");
}

TEST_F(VerbsPortHealth, EachOutageHasAGraceOfItsOwn) {
    port_event(IBV_EVENT_PORT_ERR, 0s);
    port_event(IBV_EVENT_PORT_ACTIVE, 50s);
    EXPECT_FALSE(health.down());
    port_event(IBV_EVENT_PORT_ERR, 51s);
    EXPECT_FALSE(health.failure(110s, true));
    EXPECT_TRUE(health.failure(111s, true));
}

TEST_F(VerbsPortHealth, AnOutageThatNothingWaitsOnIsNoFailureHoweverLong) {
    port_event(IBV_EVENT_PORT_ERR, 0s);
    EXPECT_FALSE(health.failure(1h, false));
    port_event(IBV_EVENT_PORT_ACTIVE, 1h);
    EXPECT_FALSE(health.failure(1h, true));
}

TEST_F(VerbsPortHealth, TheDevicesOtherPortsDoNotCount) {
    port_event(IBV_EVENT_PORT_ERR, 0s, 1);
    EXPECT_FALSE(health.down());
    port_event(IBV_EVENT_PORT_ERR, 0s);
    port_event(IBV_EVENT_PORT_ACTIVE, 1s, 1);
    EXPECT_TRUE(health.down());
}

TEST_F(VerbsPortHealth, APortThatStillDeliversHasNotFailed) {
    health.take_arrival(0s);
    EXPECT_FALSE(health.down());
    port_event(IBV_EVENT_PORT_ERR, 0s);
    health.take_arrival(59s);
    EXPECT_FALSE(health.failure(118s, true));
    EXPECT_TRUE(health.failure(119s, true));
}

TEST_F(VerbsPortHealth, SendsThatKeepFailingHaveTheSameGrace) {
    health.take_failed_send("local QP operation error");
    health.start_grace(0s);
    health.take_send();
    health.take_failed_send("local QP operation error");
    health.start_grace(60s);
    health.start_grace(90s);
    EXPECT_FALSE(health.failure(119s, true));
    EXPECT_FALSE(health.failure(120s, false));
    EXPECT_THAT(health.failure(120s, true),
                Optional(HasSubstr("has failed every send for 60 s (local QP operation error)")));
}

TEST_F(VerbsPortHealth, SendsThatFailInAnOutageAreBlamedOnItAndForgottenAfterIt) {
    port_event(IBV_EVENT_PORT_ERR, 0s);
    health.take_failed_send("local QP operation error");
    health.start_grace(0s);
    EXPECT_THAT(health.failure(60s, true), Optional(HasSubstr("has been down for 60 s")));
    port_event(IBV_EVENT_PORT_ACTIVE, 61s);
    EXPECT_FALSE(health.failure(1h, true));
}

TEST_F(VerbsPortHealth, AFatalEventHasNoGrace) {
    for (const auto type : {IBV_EVENT_DEVICE_FATAL, IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR,
                            IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR}) {
        EXPECT_THAT(after(type, IBV_QPT_UD), Optional(HasSubstr("port 2 of mlx5_0, has failed")));
    }
}

TEST_F(VerbsPortHealth, TheFirstFatalErrorStands) {
    port_event(IBV_EVENT_DEVICE_FATAL, 0s);
    health.fail("a later error");
    port_event(IBV_EVENT_PORT_ACTIVE, 1s);
    EXPECT_THAT(health.failure(1s, true), Optional(HasSubstr("the device reports a fatal error")));
}

TEST_F(VerbsPortHealth, AConnectionsErrorsAndMereNewsAreNoFailure) {
    for (const auto type : {IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR,
                            IBV_EVENT_QP_LAST_WQE_REACHED, IBV_EVENT_COMM_EST,
                            IBV_EVENT_CLIENT_REREGISTER, IBV_EVENT_GID_CHANGE}) {
        EXPECT_FALSE(after(type, IBV_QPT_RC));
    }
}

}  // namespace
}  // namespace berth::transport::verbs

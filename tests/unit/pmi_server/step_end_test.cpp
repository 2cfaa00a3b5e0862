// What a hub tells the job's other steps when srun exits before the agents have reported.
#include <gmock/gmock.h>

#include <csignal>

#include "pmi_server/hub.hpp"
#include "pmi_server/hub/peer_hubs.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth::pmi {
namespace {

// A step of two nodes, whose agents the test plays, and which another step's hub has met.
class StepEnd : public testing::Test {
  protected:
    void SetUp() override {
        other.join({"other", {{"n2", {{0, 1}}}}, {1}}, [] {});
        for (const int member : {0, 1})
            from_agent(member, Hello{.name = "step", .member = {"n", {{member, 1}}}});
        from_agent(0, FindLayout{kOther});
        ASSERT_TRUE(loop->run());
        // Its answer shows that the hub has met the other too.
        const Header header{{kOther}, {step_id(secret)}, 1};
        ASSERT_TRUE(other.send(header.to.step, {ListSteps::kType, encode(header, ListSteps{})}));
        ASSERT_TRUE(loop->run());
        hub->finish([] {});
    }

    template <class T>
    void from_agent(int member, const T& content) {
        const Header header{{step_id(secret), member}, {step_id(secret)}};
        hub->receive(member, {T::kType, encode(header, content)});
    }

    bool is_said_to_exit_cleanly() {
        EXPECT_TRUE(loop->run());
        EXPECT_THAT(other.present(), testing::IsEmpty());
        return heard_clean_exit;
    }

    LinkPtr agent_link() { return Link::connect(*loop, "127.0.0.1", agents->port(), secret); }

    static constexpr StepId kOther = 9;
    ScratchFolder scratch;
    // The name makes the contact folder this test's own.
    const Environment environment{{"SLURM_CLUSTER_NAME", scratch.path()}};
    const Secret secret = Secret::generate().value();
    std::unique_ptr<Loop> loop = Loop::create().value();
    std::vector<LinkPtr> accepted;
    std::unique_ptr<Listener> agents =
        Listener::open(
            *loop, secret, {}, [this](const LinkPtr& link) { accepted.push_back(link); },
            "127.0.0.1")
            .value();
    bool heard_clean_exit = false;
    PeerHubs other{*loop,
                   {kOther},
                   {.folder = contact_folder(environment, 1),
                    .on_message =
                        [this](const Message& message) {
                            heard_clean_exit |= message.type == CleanExit::kType;
                            if (message.type == Reply::kType) loop->stop();
                        },
                    .on_joined = [this](StepId) { loop->stop(); },
                    .on_gone = [this](StepId) { loop->stop(); }}};
    std::unique_ptr<Hub> hub = Hub::start(
        *loop, {agent_link(), agent_link()},
        {.job = 1, .secret = secret, .environment = environment, .say = [](const auto& text) {
             ADD_FAILURE() << text;
         }});
};

TEST_F(StepEnd, IsCleanOnceEveryAgentHasLeft) {
    from_agent(0, Leave{});
    from_agent(1, Leave{});
    EXPECT_TRUE(is_said_to_exit_cleanly());
}

TEST_F(StepEnd, IsAFailureIfADeathIsReportedOnlyThen) {
    from_agent(0, Leave{});
    from_agent(1, Death{"step", "n", {1, RankState::dropped, SIGKILL}});
    EXPECT_FALSE(is_said_to_exit_cleanly());
}

TEST_F(StepEnd, IsAFailureIfAnAgentIsLost) {
    from_agent(0, Leave{});
    hub->member_lost(1, Error{"it was killed"});
    EXPECT_FALSE(is_said_to_exit_cleanly());
}

}  // namespace
}  // namespace berth::pmi

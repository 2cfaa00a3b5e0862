#include <gmock/gmock.h>

#include "tests/unit/transport/small_job.hpp"

namespace berth::transport {
namespace {

// A transport whose device has failed, which only a look reveals.
struct FailedDevice final : Transport {
    explicit FailedDevice(Peers& told) : peers(told) {}

    void check_device() override { peers.report_dead(1, "the device has failed"); }

    std::string address() const override { return {}; }
    void send(MessageRequest&) override {}
    bool try_send(int, uint64_t, const Extras&, std::span<const std::byte>) override {
        return false;
    }
    void fetch(MessageRequest&, uint64_t) override {}
    bool progress() override { return false; }
    Sleep prepare_sleep() override { return {}; }
    void abandon(int) override {}
    bool settled() const override { return true; }
    void add_usage(Usage&) const override {}

    Peers& peers;
};

struct AllByVerbs final : Directory {
    Kind route(int) const override { return Kind::kVerbs; }
    std::string address_of(int, Kind) const override { return {}; }
    std::string node_of(int) const override { return "n1"; }
    std::vector<int> dead_ranks() const override { return {}; }
    std::vector<int> leaders() const override { return {0, 1}; }
};

TEST(Polling, ACallerThatAwaitsNoPeerInParticularLearnsThatItsDeviceHasFailed) {
    Budget budget{{}};
    RankEndpoint endpoint(0, 2, 1, budget);
    endpoint.start({.verbs = std::make_unique<FailedDevice>(endpoint.wiring().peers)},
                   std::make_unique<AllByVerbs>(), {});
    const auto deadline = Clock::now() + kTestTimeout;
    while (!endpoint.is_gone(1) && Clock::now() < deadline) endpoint.poll();
    EXPECT_THAT(endpoint.explain_loss(1), testing::HasSubstr("the device has failed"));
}

}  // namespace
}  // namespace berth::transport

#include "transport/budget.hpp"

#include <gmock/gmock.h>

#include <thread>

namespace berth::transport {
namespace {

TEST(Budget, RefusesWithTheNumbersAndAWayOut) {
    Budget budget({.queue_pairs = 3});
    const auto held = budget.take(Resource::kQueuePairs, 2);
    const Fault refused = budget.take(Resource::kQueuePairs, 2).error();
    EXPECT_EQ(refused.code, Code::kOverGrant);
    EXPECT_EQ(std::tuple(refused.requested, refused.in_use, refused.granted), std::tuple(2, 2, 3));
    EXPECT_THAT(refused.message, testing::HasSubstr("--verbs-qps"));
}

TEST(Budget, GetsBackWhatAHoldHad) {
    Budget budget({.psm2_endpoints = 1});
    Budget::Hold hold = *budget.take(Resource::kPsm2Endpoints);
    EXPECT_EQ(budget.left(Resource::kPsm2Endpoints), 0);
    hold = {};
    EXPECT_EQ(budget.left(Resource::kPsm2Endpoints), 1);
}

TEST(Budget, HandsOutExactlyItsLimitToRacingThreads) {
    Budget budget({.queue_pairs = 10'000});
    std::array<std::vector<Budget::Hold>, 2> held;
    const auto take_all = [&](std::vector<Budget::Hold>& holds) {
        while (auto hold = budget.take(Resource::kQueuePairs)) holds.push_back(std::move(*hold));
    };
    std::thread other(take_all, std::ref(held[0]));
    take_all(held[1]);
    other.join();
    EXPECT_EQ(held[0].size() + held[1].size(), 10'000U);
}

}  // namespace
}  // namespace berth::transport

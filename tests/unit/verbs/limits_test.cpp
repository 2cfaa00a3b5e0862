#include <gmock/gmock.h>

#include "transport/verbs/path_settings.hpp"
#include "transport/verbs/shares.hpp"

namespace berth::transport::verbs {
namespace {

TEST(VerbsShares, NeverAddUpToMoreThanTheBudget) {
    for (int64_t queue_pairs = 1; queue_pairs < 40; ++queue_pairs) {
        for (int64_t objects = kLeastObjects; objects < 1200; ++objects) {
            const Shares shares = divide(queue_pairs, objects);
            ASSERT_LT(shares.connections, queue_pairs);
            ASSERT_GE(shares.address_handles, 1);
            ASSERT_LE(
                kLeastObjects - 1 + shares.connections + shares.regions + shares.address_handles,
                objects);
            ASSERT_EQ(shares.regions == 0, shares.connections == 0);
        }
    }
}

TEST(VerbsShares, StayFewWhenTheBudgetIsHuge) {
    const Shares shares = divide(1'000'000, INT64_MAX);
    EXPECT_EQ(shares.connections, kMostConnections);
    EXPECT_EQ(shares.regions, kMostRegions);
    EXPECT_EQ(shares.address_handles, kMostAddressHandles);
}

TEST(VerbsSettings, ComeFromTheEnvironment) {
    const auto settings =
        read_path_settings({{"BERTH_VERBS_GID_INDEX", " 3\r"}, {"BERTH_VERBS_PORT", ""}});
    ASSERT_TRUE(settings);
    EXPECT_EQ(settings->gid_index, 3);
    EXPECT_EQ(settings->port, PathSettings::kAny);
}

TEST(VerbsSettings, ABadValueIsNamedWithItsRange) {
    const auto settings = read_path_settings({{"BERTH_VERBS_SERVICE_LEVEL", "16"}});
    ASSERT_FALSE(settings);
    EXPECT_EQ(settings.error().message,
              "BERTH_VERBS_SERVICE_LEVEL=16 is not a number from 0 to 15");
}

}  // namespace
}  // namespace berth::transport::verbs

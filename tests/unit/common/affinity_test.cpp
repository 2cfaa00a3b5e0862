#include "common/affinity.hpp"

#include <gmock/gmock.h>

namespace berth {

TEST(Affinity, IsReadBackAsItWasSet) {
    const std::vector<int> all = own_cpus();
    ASSERT_FALSE(all.empty());
    ASSERT_TRUE(bind_to({all.back()}));
    EXPECT_THAT(own_cpus(), testing::ElementsAre(all.back()));
    ASSERT_TRUE(bind_to(all));
    EXPECT_EQ(own_cpus(), all);
}

TEST(Affinity, ToCpusThatDoNotExistFailsAndNamesThem) {
    const auto bound = bind_to({100000, 100001});
    ASSERT_FALSE(bound);
    EXPECT_THAT(bound.error().message, testing::HasSubstr("100000-100001"));
}

}  // namespace berth

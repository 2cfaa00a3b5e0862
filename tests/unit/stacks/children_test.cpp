#include "cli/stacks/children.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>

namespace berth::stacks {

TEST(Children, ThatHangOrCrashCostOnlyTheirOwnResults) {
    int beats = 0;
    const Children children{std::chrono::seconds(3), [&] { ++beats; }};
    const auto results = children.run(12, [](size_t i) {
        if (i < 6) ::pause();
        if (i == 6) std::raise(SIGKILL);
        return std::string(100'000, static_cast<char>('a' + i));
    });
    for (size_t i = 0; i < 6; ++i) EXPECT_EQ(results[i].error().code, ETIMEDOUT);
    EXPECT_THAT(results[6].error().message, testing::HasSubstr("died"));
    for (size_t i = 7; i < 12; ++i)
        EXPECT_EQ(results[i].value(), std::string(100'000, static_cast<char>('a' + i)));
    EXPECT_GT(beats, 0);
}

}  // namespace berth::stacks

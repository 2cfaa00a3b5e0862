#include "common/io_thread.hpp"

#include <gmock/gmock.h>

#include <future>

namespace berth {

using std::chrono::milliseconds;

TEST(IoThread, GivesTheResultOfItsWork) {
    IoThread thread("it", std::chrono::minutes(1));
    EXPECT_EQ(thread.call([] { return Result<int>(7); }).value(), 7);
    EXPECT_EQ(thread.call([] { return Result<>(fail("no")); }).error().message, "no");
}

TEST(IoThread, WhileWorkIsStuckCallsFailUnrunAndOtherWorkQueuesUpToTheLimit) {
    IoThread thread("the disk", milliseconds(20));
    std::promise<void> release;
    const auto runs = std::make_shared<size_t>();
    const auto stuck = thread.call([gate = release.get_future().share()] {
        gate.wait();
        return Result<>();
    });
    EXPECT_EQ(stuck.error().message, "the disk did not answer within 0.02 s");
    EXPECT_FALSE(thread.call([runs] { return Result<size_t>(*runs += 1'000'000); }));
    for (size_t i = 0; i < 2 * IoThread::kMaxQueued; ++i)
        EXPECT_FALSE(thread.finish([runs] { ++*runs; }));
    release.set_value();
    while (!thread.drain()) {
    }
    EXPECT_EQ(*runs, IoThread::kMaxQueued - 1);
}

}  // namespace berth

#include <gtest/gtest.h>

#include <memory>
#include <numeric>

#include "tests/unit/lab/psm2_side.hpp"

namespace berth::lab {
namespace {

class AContext : public testing::Test {
  protected:
    std::vector<uint64_t> receive_all() {
        std::vector<uint64_t> numbers;
        while (context.deliver()) {
            for (const uint64_t number : psm2.receive()) numbers.push_back(number);
        }
        return numbers;
    }

    std::unique_ptr<ContextMemory> memory = std::make_unique<ContextMemory>();
    Context context{*memory};
    Psm2Side psm2{*memory};
};

TEST_F(AContext, SendsNothingUntilThePacketsLastWordIsWritten) {
    const Packet packet = numbered_packet(0, 2);
    for (size_t index = 0; index < packet.words.size(); ++index) {
        EXPECT_FALSE(context.take_sent());
        psm2.write_word(packet.words[index], index < kBlockWords);
    }
    EXPECT_EQ(context.take_sent().value_or(Packet{}).words, packet.words);
    EXPECT_FALSE(context.take_sent());
}

TEST_F(AContext, SendsAndReturnsCreditsAcrossTheEndOfTheRing) {
    size_t blocks = 0;
    for (uint64_t number = 0; number < 300; ++number) {
        const Packet packet = numbered_packet(number, number % 129);
        psm2.send(packet);
        ASSERT_EQ(context.take_sent().value_or(Packet{}).words, packet.words);
        blocks += packet.words.size() / kBlockWords;
        ASSERT_EQ(memory->credits, blocks % 2048);
    }
}

TEST_F(AContext, HaltsAtAPacketThatNoBufferCouldHold) {
    psm2.send(numbered_packet(1, kEagerBufferBytes / 64 + 1));
    EXPECT_FALSE(context.take_sent());
}

TEST_F(AContext, KeepsPacketsInOrderWhileItsQueuesAreFull) {
    std::vector<uint64_t> numbers(4 * kHeaderSlots);
    std::iota(numbers.begin(), numbers.end(), 0);
    // First the header queue fills, then the eager buffers do.
    for (const uint64_t n : numbers) context.accept(numbered_packet(n, n / 2 / kHeaderSlots));
    EXPECT_EQ(receive_all(), numbers);
}

TEST_F(AContext, DropsWhatPassesItsBacklogAndThenRecovers) {
    const size_t room = kMaxBacklogBytes / 8192;
    for (size_t number = 0; number < room + 5; ++number) {
        context.accept(numbered_packet(number, 127));
    }
    EXPECT_EQ(receive_all().size(), room);
    context.accept(numbered_packet(7, 127));
    EXPECT_EQ(receive_all(), std::vector<uint64_t>{7});
}

}  // namespace
}  // namespace berth::lab

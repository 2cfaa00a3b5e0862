#include "transport/shm/segment.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <thread>

#include "transport/mapping.hpp"

namespace berth::transport::shm {
namespace {

TEST(Segment, GrowsWithTheRanksAndNotWithTheirSquare) {
    for (const size_t ranks : {2, 400, 4000})
        EXPECT_LT(Segment::bytes_for(ranks) / ranks, 512U << 10);
}

// One mapping for all threads, so that ThreadSanitizer can judge the memory orders.
TEST(Segment, KeepsEachSendersRecordsWholeAndInOrderAsThePositionsWrap) {
    constexpr size_t kSenders = 3;
    constexpr uint64_t kEach = 3000;
    const size_t bytes = Segment::bytes_for(kSenders + 1);
    const Mapping memory(static_cast<std::byte*>(::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                                        MAP_SHARED | MAP_ANONYMOUS, -1, 0)),
                         Unmap{bytes});
    const Segment segment(memory.get(), kSenders + 1);
    Position tail{0 - 1000 * Position::kStep, 0 - kPayloadBytes};
    segment.mailbox(0).slot->head = segment.mailbox(0).slot->tail =
        segment.mailbox(0).slot->known_tail = tail.word();

    const auto record = [](size_t sender, uint64_t i) {
        const size_t length = i % 97 == 0 ? kMaxRecordBytes : i * 7 % 300;
        return std::string(length, static_cast<char>(sender * 31 + i));
    };
    std::vector<std::jthread> senders;
    for (size_t sender = 1; sender <= kSenders; ++sender) {
        senders.emplace_back([&, sender] {
            Asleep asleep{};
            for (uint64_t i = 0; i < kEach; ++i) {
                const std::string text = record(sender, i);
                while (!segment.mailbox(0).push(segment.seat(sender, 0), Record::kMessage, i, {},
                                                std::as_bytes(std::span(text)), asleep))
                    std::this_thread::yield();
            }
        });
    }
    std::array<uint64_t, kSenders + 1> next{};
    for (uint64_t left = kSenders * kEach; left > 0; --left) {
        const Cell& cell = segment.mailbox(0).cell(tail.cell);
        while (cell.stamp != tail.cell + Position::kStep) std::this_thread::yield();
        const auto body = segment.mailbox(0).body(cell);
        EXPECT_EQ(cell.word, next.at(cell.sender)++);
        EXPECT_TRUE(std::string_view(reinterpret_cast<const char*>(body.data()), body.size()) ==
                    record(cell.sender, cell.word));
        tail = {cell.stamp, cell.payload_end};
        segment.mailbox(0).slot->tail = tail.word();
    }
}

}  // namespace
}  // namespace berth::transport::shm

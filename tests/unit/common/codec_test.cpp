#include "common/codec.hpp"

#include <gmock/gmock.h>

namespace berth {
namespace {

struct Sample {
    int16_t number = 0;
    std::string text;
    std::array<uint8_t, 2> pair{};
    std::vector<uint8_t> list;
    std::optional<uint8_t> maybe;
    std::map<uint8_t, bool> table;
    BERTH_FIELDS(number, text, pair, list, maybe, table)
};

const Sample kSample{-2, "hi", {3, 4}, {5}, 6, {{7, true}}};

TEST(Codec, IsLittleEndianAndCountsAllButArrays) {
    using namespace std::string_literals;
    EXPECT_EQ(encode(kSample), "\376\377\2\0\0\0hi\3\4\1\0\0\0\5\1\6\1\0\0\0\7\1"s);
    EXPECT_EQ(decode<Sample>(encode(kSample)).value().fields(), kSample.fields());
}

TEST(Codec, RefusesEveryBeginningOfAMessageAndAnythingAfterIt) {
    const std::string bytes = encode(kSample);
    for (size_t size = 0; size < bytes.size(); ++size) {
        EXPECT_FALSE(decode<Sample>(bytes.substr(0, size))) << size;
    }
    EXPECT_EQ(decode<Sample>(bytes + "xy").error().message, "a message has 2 bytes to spare");
}

TEST(Codec, DoesNotAllocateForACountWithNothingBehindIt) {
    const std::string bytes = encode(UINT32_MAX);
    Reader reader(bytes);
    EXPECT_LE(reader.get<std::vector<uint64_t>>().capacity(), 1U);
    EXPECT_FALSE(reader.ok());
}

}  // namespace
}  // namespace berth

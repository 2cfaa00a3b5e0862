#include "common/text.hpp"

#include <gmock/gmock.h>

namespace berth {

TEST(Text, ANumberMustFillItsText) {
    EXPECT_EQ(parse_number<int>("42"), 42);
    for (const char* bad : {"", "4x", " 4", "99999999999"}) EXPECT_FALSE(parse_number<int>(bad));
}

TEST(Text, RangesRoundTrip) {
    const std::vector<int> numbers{0, 1, 2, 5, 9, 10, 3};
    EXPECT_EQ(format_ranges(numbers), "0-2,5,9-10,3");
    EXPECT_EQ(parse_ranges("0-2,5,9-10,3").value(), numbers);
}

TEST(Text, BadAndHugeRangesAreRefused) {
    for (const char* bad : {"3-1", "a", "1-", "-1", "0-2147483647"})
        EXPECT_FALSE(parse_ranges(bad));
}

TEST(Text, ControlCharactersCannotStartALine) {
    EXPECT_EQ(printable("a\nb\x1b"), "a\\x0ab\\x1b");
}

}  // namespace berth

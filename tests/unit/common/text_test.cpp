#include "common/text.hpp"

#include <gmock/gmock.h>

#include "common/hostlist.hpp"

namespace berth {

TEST(Text, ANumberMustFillItsText) {
    EXPECT_EQ(parse_number<int>("42"), 42);
    for (const char* bad : {"", "4x", " 4", "99999999999"}) EXPECT_FALSE(parse_number<int>(bad));
}

TEST(Text, NamesAreOrderedByLengthAndThenByText) {
    EXPECT_TRUE(comes_before("mlx5_9", "mlx5_10"));
    EXPECT_TRUE(comes_before("hfi1_1", "mlx5_0"));
    EXPECT_FALSE(comes_before("n1", "n1"));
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

TEST(Text, BytesRoundTripThroughHex) {
    EXPECT_EQ(to_hex(std::string("\0\xffz", 3)), "00ff7a");
    EXPECT_EQ(from_hex("00ff7a"), std::string("\0\xffz", 3));
    for (const char* bad : {"0", "0g", "-1"}) EXPECT_FALSE(from_hex(bad));
}

TEST(Text, HostsRoundTripThroughSlurmsNotation) {
    for (const char* list : {"", "n0", "n[0-8]", "n[8-11,13],io,m1", "n[098-100,7,08]", "n[1,1]",
                             "r1n[1-2],r2n1", "n99999999999,n99999999998"}) {
        EXPECT_EQ(compress_hostlist(expand_hostlist(list).value()), list);
    }
}

TEST(Text, ControlCharactersCannotStartALine) {
    EXPECT_EQ(printable("a\nb\x1b"), "a\\x0ab\\x1b");
}

}  // namespace berth

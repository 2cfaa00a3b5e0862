#include "common/text.hpp"

#include <algorithm>
#include <cctype>

namespace berth {

std::string_view trim(std::string_view text) {
    constexpr std::string_view kBlanks = " \t\r\n";
    const size_t first = text.find_first_not_of(kBlanks);
    if (first == std::string_view::npos) return {};
    return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string lower_case(std::string_view text) {
    std::string lower(text);
    for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return lower;
}

bool comes_before(std::string_view a, std::string_view b) {
    return a.size() != b.size() ? a.size() < b.size() : a < b;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> pieces;
    for (size_t at = 0; at < text.size();) {
        const size_t end = std::min(text.find_first_of(separators, at), text.size());
        if (end > at) pieces.push_back(text.substr(at, end - at));
        at = end + 1;
    }
    return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
    std::string joined;
    for (size_t i = 0; i < pieces.size(); ++i) {
        if (i > 0) joined += separator;
        joined += pieces[i];
    }
    return joined;
}

std::string printable(std::string_view text) {
    std::string shown;
    for (const char c : text) {
        const auto byte = static_cast<unsigned char>(c);
        if (byte < 0x20 || byte == 0x7f) {
            shown += fmt::format("\\x{:02x}", byte);
        } else {
            shown += c;
        }
    }
    return shown;
}

std::string to_hex(std::string_view bytes) {
    std::string digits;
    for (const char byte : bytes) digits += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    return digits;
}

std::optional<std::string> from_hex(std::string_view digits) {
    if (digits.size() % 2 != 0) return std::nullopt;
    std::string bytes;
    for (size_t at = 0; at < digits.size(); at += 2) {
        const auto byte = parse_number<uint8_t>(digits.substr(at, 2), 16);
        if (!byte) return std::nullopt;
        bytes += static_cast<char>(*byte);
    }
    return bytes;
}

uint64_t fingerprint(std::string_view text) {
    uint64_t hash = 0xcbf29ce484222325;  // FNV-1a, which every build computes alike.
    for (const char each : text) hash = (hash ^ static_cast<uint8_t>(each)) * 0x100000001b3;
    return hash;
}

std::string count_of(long long count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_ranges(const std::vector<int>& numbers) {
    std::vector<std::string> ranges;
    for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
        while (last + 1 < numbers.size() && numbers[last + 1] - 1LL == numbers[last]) ++last;
        ranges.push_back(first == last ? std::to_string(numbers[first])
                                       : fmt::format("{}-{}", numbers[first], numbers[last]));
    }
    return join(ranges, ",");
}

Result<std::vector<int>> parse_ranges(std::string_view text) {
    std::vector<int> numbers;
    for (const std::string_view range : split(trim(text), ",")) {
        const size_t dash = range.find('-');
        const auto first = parse_number<int>(range.substr(0, dash));
        const auto last =
            dash == std::string_view::npos ? first : parse_number<int>(range.substr(dash + 1));
        if (!first || !last || *last < *first) {
            return fail("'{}' is not a number or a range such as 0-3", printable(range));
        }
        if (numbers.size() + static_cast<size_t>(*last - *first) >= kMaxRangeNumbers) {
            return fail("the list holds more than {} numbers", kMaxRangeNumbers);
        }
        for (long long n = *first; n <= *last; ++n) numbers.push_back(static_cast<int>(n));
    }
    return numbers;
}

}  // namespace berth

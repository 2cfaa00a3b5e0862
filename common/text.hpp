// Small operations on text.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.hpp"

namespace berth {

// The whole of `text` as a number, or nothing.
template <class T>
std::optional<T> parse_number(std::string_view text, int base = 10) {
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return value;
}

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

// Orders names by length and then by text, so that mlx5_10 follows mlx5_9.
bool comes_before(std::string_view a, std::string_view b);

// The non-empty pieces of `text` between any of `separators`.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);

// `text` with control characters as \xNN, so that it cannot forge a line or steer a terminal.
std::string printable(std::string_view text);

// Two digits for each byte.
std::string to_hex(std::string_view bytes);
std::optional<std::string> from_hex(std::string_view digits);

// A hash of the text, for names that all ranks must arrive at. It is no secret.
uint64_t fingerprint(std::string_view text);

// "1 context", "2 contexts".
std::string count_of(long long count, std::string_view noun);

// {0, 1, 2, 5} is "0-2,5". The order is kept.
std::string format_ranges(const std::vector<int>& numbers);

// Sixteen times the CPUs of the largest machine that Linux supports.
inline constexpr size_t kMaxRangeNumbers = 131072;
Result<std::vector<int>> parse_ranges(std::string_view text);

}  // namespace berth

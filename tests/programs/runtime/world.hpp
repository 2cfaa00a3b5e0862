// What the runtime's test programs share: checked bytes, expectations, and a table of named cases.
#pragma once

#include <fmt/core.h>

#include <berth.hpp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace berth::testing {

using Bytes = std::vector<std::byte>;

[[noreturn]] inline void give_up(const std::string& why) {
    fmt::print(stderr, "FAILED {}\n", why);
    std::_Exit(EXIT_FAILURE);
}

// Ends the process at once, since its peers may be waiting for it.
#define EXPECT(condition)                                                                        \
    ((condition)                                                                                 \
         ? void()                                                                                \
         : berth::testing::give_up(fmt::format("{}:{}: {} (last error: {})", __FILE__, __LINE__, \
                                               #condition, berth_last_error()->message)))

// Bytes that differ with the seed and with their place.
inline Bytes pattern(size_t size, uint64_t seed) {
    Bytes bytes(size);
    uint64_t word = seed * 0x9e3779b97f4a7c15 + 1;
    std::byte* const data = bytes.data();
    for (size_t at = 0; at < size; at += sizeof word, word += 0x9e3779b97f4a7c15) {
        std::memcpy(data + at, &word, size - at < sizeof word ? size - at : sizeof word);
    }
    return bytes;
}

inline bool starts_with(const Bytes& whole, const Bytes& part) {
    return part.empty() || (whole.size() >= part.size() &&
                            std::memcmp(whole.data(), part.data(), part.size()) == 0);
}

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
    return std::as_bytes(std::span(&value, 1));
}

template <class T>
std::span<std::byte> into(T& value) {
    return std::as_writable_bytes(std::span(&value, 1));
}

inline void say(const std::string& line) {
    fmt::print("{}\n", line);
    std::fflush(stdout);
}

}  // namespace berth::testing

// The secret that admits a process to a step's links.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/result.hpp"

namespace berth {

struct Secret {
    std::array<unsigned char, 32> bytes{};

    static Result<Secret> generate();
    static Result<Secret> from_hex(std::string_view text);
    std::string hex() const;  // 64 digits.
};

// A hash of `bytes` that is the same on every host and gives nothing away about them.
uint64_t digest(std::string_view bytes);

}  // namespace berth

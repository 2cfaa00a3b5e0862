// The secret that admits a process to a step's links.
#pragma once

#include <array>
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

}  // namespace berth

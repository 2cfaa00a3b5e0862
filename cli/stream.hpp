// Input of any length, a line at a time, from a file or from another program.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.hpp"

namespace berth::cli {

// The longest real line is a large node's inventory, at about 100 KiB.
inline constexpr size_t kMaxLineBytes = 1 << 20;

using OnLine = std::function<void(std::string_view)>;

// "-" is standard input. A longer line than the limit ends the reading with an error.
Result<> lines_of_file(const std::string& path, const OnLine& on_line);

// Runs a program from PATH, with no shell. Its errors go to this process's stderr, or are lines
// too.
enum class Errors { passed_on, read };
Result<> lines_of_program(const std::vector<std::string>& words, const OnLine& on_line,
                          Errors errors = Errors::passed_on);

}  // namespace berth::cli

// A message for the user, on this process's stderr.
#pragma once

#include <unistd.h>

#include <string>
#include <vector>

#include "common/file.hpp"

namespace berth::spank {

// In one write, so that the tasks' output cannot come between its lines.
inline void say(const std::vector<std::string>& lines, int fd = STDERR_FILENO) {
    std::string text;
    for (const std::string& line : lines) text += "berth: " + line + "\n";
    (void)write_all(fd, text);  // There is nowhere else to say it.
}

}  // namespace berth::spank

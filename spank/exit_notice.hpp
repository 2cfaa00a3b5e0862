// A line that the keeper leaves for slurmstepd to print when a step's last task has ended. The
// keeper has no stderr of the user's, and slurmstepd must not wait for it, so they share a file in
// memory. The keeper may replace the line, or take it back with an empty one.
#pragma once

#include <unistd.h>

#include <string>

namespace berth::spank {

// Less than a pipe takes in one write.
inline constexpr size_t kExitNoticeBytes = 1024;

inline bool leave_exit_notice(int file, std::string line) {
    line.resize(kExitNoticeBytes, '\0');
    return ::pwrite(file, line.data(), line.size(), 0) == std::ssize(line);
}

inline std::string read_exit_notice(int file) {
    std::string line(kExitNoticeBytes, '\0');
    if (::pread(file, line.data(), line.size(), 0) < 0) return "";
    return line.substr(0, line.find('\0'));
}

}  // namespace berth::spank

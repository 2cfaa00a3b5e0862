// Whole-file reads and writes.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "common/result.hpp"

namespace berth {

// Fails with EFBIG as soon as the file proves longer than `limit` bytes.
Result<std::string> read_file(const std::string& path, size_t limit);

// Writes all of `bytes`, through short writes and signals.
Result<> write_all(int fd, std::string_view bytes);

// Readers see the old contents or the new, never a part. `mode` is not subject to the umask.
Result<> replace_file(const std::string& path, std::string_view contents, mode_t mode);

}  // namespace berth

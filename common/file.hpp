// Whole-file reads and writes.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "common/fd.hpp"
#include "common/result.hpp"

namespace berth {

// Fails with EFBIG as soon as the file proves longer than `limit` bytes.
Result<std::string> read_file(const std::string& path, size_t limit);

// For a file of Berth's own. It fails on a pipe or a device, where the first would wait.
Result<std::string> read_regular_file(const std::string& path, size_t limit);

// The names in a folder. One that is missing has none.
Result<std::vector<std::string>> list_folder(const std::string& path);

// Waits, for as long as it takes, for the lock on a file that only its owner can open.
Result<Fd> lock_file(const std::string& path);

// Writes all of `bytes`, through short writes and signals.
Result<> write_all(int fd, std::string_view bytes);

// Readers see the old contents or the new, never a part. `mode` is not subject to the umask.
Result<> replace_file(const std::string& path, std::string_view contents, mode_t mode);

}  // namespace berth

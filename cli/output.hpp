// What the commands print, and the forms that they share.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "reservation/ledger/holdings.hpp"

namespace berth::cli {

struct Answer {
    std::string text;
    int status = 0;
};

// The "version" of every command's JSON. Fields are added without changing it.
inline constexpr int kOutputVersion = 1;

// Columns as wide as their widest cell. Cells are made printable.
using Row = std::vector<std::string>;
std::string table(const std::vector<Row>& rows);

// The number, for a user whom this machine does not know.
std::string user_name(uid_t uid);

// "2026-03-01 23:10:05"
std::string local_time(int64_t unix_time);

// "3", or "6 (hfi1_0 3, hfi1_1 3)".
std::string amounts_text(const Amounts& amounts);

// At most `most` of the names, and how many more there are.
std::string some_of(const std::vector<std::string>& names, size_t most);

}  // namespace berth::cli

// What the tests of the command share.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "cli/site/lines.hpp"
#include "common/text.hpp"
#include "reservation/inventory/inventory.hpp"

namespace berth::cli {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

inline std::string replaced(const std::string& text, char old, const std::string& fresh) {
    std::string result;
    for (const char c : text) result += c == old ? fresh : std::string(1, c);
    return result;
}

// The same file as other editors and habits would save it.
inline std::vector<std::string> as_people_save(const std::string& clean) {
    const std::string mark(kByteOrderMark);
    return {replaced(clean, '\n', "\r\n"),
            mark + clean,
            replaced(clean, ' ', "\t"),
            replaced(clean, '\n', "  # a note, with = and [\n"),
            replaced(clean, '\n', " \n\n\t"),
            clean.substr(0, clean.size() - 1),
            mark + "# first\r\n\r\n" + replaced(replaced(clean, ' ', " \t "), '\n', "\r\n")};
}

template <class T>
std::string error_of(const Result<T>& result) {
    return result ? "no error" : result.error().message;
}

inline Device hfi_with(int contexts, int unit = 0) {
    return {fmt::format("hfi1_{}", unit), true, unit, true, contexts, contexts};
}

}  // namespace berth::cli

// Configuration files as people save them: with a byte order mark, CRLF, tabs and comments.
#pragma once

#include <glob.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/file.hpp"
#include "common/text.hpp"

namespace berth::cli {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
inline constexpr std::string_view kBlanks = " \t\r\v\f";

// Walks through a text, which must outlive it.
class Lines {
  public:
    explicit Lines(std::string_view text) : rest_(text) {}

    bool next() {
        if (rest_.empty()) return false;
        raw_ = rest_.substr(0, rest_.find('\n'));
        rest_.remove_prefix(std::min(raw_.size() + 1, rest_.size()));
        ++number_;
        return true;
    }

    int number() const { return number_; }
    std::string_view raw() const { return raw_; }

    // Without its comment. Files that were joined with cat can have a mark on any line.
    std::string_view content() const {
        const size_t mark = raw_.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
        return raw_.substr(mark, raw_.find('#') - mark);
    }

  private:
    std::string_view rest_;
    std::string_view raw_;
    int number_ = 0;
};

// Refuses UTF-16, binary files and bare carriage returns, which would otherwise read as nonsense.
inline Result<std::string> read_text(const std::string& path, size_t limit) {
    auto text = read_file(path, limit);
    if (text && text->find('\0') != std::string::npos) {
        return fail("{} is not plain text; if it is UTF-16, save it as UTF-8", path);
    }
    if (text && text->find('\n') == text->npos && trim(*text).find('\r') != text->npos) {
        return fail("{} has carriage returns and no line feeds; save it with Unix line ends", path);
    }
    return text;
}

// The files that an include line of `file` names, in order.
inline std::vector<std::string> included_by(const std::string& file, std::string_view pattern) {
    glob_t found{};
    const std::unique_ptr<glob_t, decltype(&globfree)> owner(&found, globfree);
    ::glob((std::filesystem::path(file).parent_path() / pattern).c_str(), 0, nullptr, &found);
    return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

// Sites have tens of included files. A loop of includes ends here.
inline constexpr int kMaxIncludedFiles = 1000;

}  // namespace berth::cli

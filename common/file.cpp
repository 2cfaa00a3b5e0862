#include "common/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>

#include "common/fd.hpp"

namespace berth {

Result<std::string> read_file(const std::string& path, size_t limit) {
    const Fd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!fd) return fail_errno("cannot read {}", path);
    std::string contents;
    std::array<char, 16384> block;
    for (;;) {
        const ssize_t got = TEMP_FAILURE_RETRY(::read(fd.get(), block.data(), block.size()));
        if (got < 0) return fail_errno("cannot read {}", path);
        if (got == 0) return contents;
        contents.append(block.data(), static_cast<size_t>(got));
        if (contents.size() > limit) {
            return tl::unexpected(
                Error{fmt::format("{} is longer than the limit of {} bytes", path, limit), EFBIG});
        }
    }
}

Result<> write_all(int fd, std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t put = TEMP_FAILURE_RETRY(::write(fd, bytes.data(), bytes.size()));
        if (put < 0) return fail_errno("write failed");
        bytes.remove_prefix(static_cast<size_t>(put));
    }
    return {};
}

Result<> replace_file(const std::string& path, std::string_view contents, mode_t mode) {
    std::string draft = path + ".XXXXXX";
    const Fd fd(::mkostemp(draft.data(), O_CLOEXEC));
    if (!fd) return fail_errno("cannot write {}", path);
    if (::fchmod(fd.get(), mode) == 0 && write_all(fd.get(), contents) &&
        ::rename(draft.c_str(), path.c_str()) == 0) {
        return {};
    }
    auto failure = fail_errno("cannot write {}", path);
    ::unlink(draft.c_str());
    return failure;
}

}  // namespace berth

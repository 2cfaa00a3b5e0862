#include "common/file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <memory>

namespace berth {
namespace {

Result<std::string> read_to_end(const Fd& fd, const std::string& path, size_t limit) {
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

}  // namespace

Result<std::string> read_file(const std::string& path, size_t limit) {
    const Fd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!fd) return fail_errno("cannot read {}", path);
    return read_to_end(fd, path, limit);
}

Result<std::string> read_regular_file(const std::string& path, size_t limit) {
    const Fd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status {};
    if (!fd || ::fstat(fd.get(), &status) != 0) return fail_errno("cannot read {}", path);
    if (!S_ISREG(status.st_mode)) return fail("{} is not a regular file", path);
    return read_to_end(fd, path, limit);
}

Result<std::vector<std::string>> list_folder(const std::string& path) {
    std::vector<std::string> names;
    const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir(path.c_str()), ::closedir);
    if (!folder && errno == ENOENT) return names;
    while (folder) {
        errno = 0;
        const dirent* entry = ::readdir(folder.get());
        if (entry == nullptr) break;
        const std::string_view name = entry->d_name;
        if (name != "." && name != "..") names.emplace_back(name);
    }
    if (errno != 0) return fail_errno("cannot list {}", path);
    return names;
}

Result<Fd> lock_file(const std::string& path) {
    Fd lock(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (!lock) return fail_errno("cannot open {}", path);
    if (TEMP_FAILURE_RETRY(::flock(lock.get(), LOCK_EX)) != 0)
        return fail_errno("cannot lock {}", path);
    return lock;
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

#include "spank/keeper/leftovers.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "common/fd.hpp"

namespace berth::keeper {
namespace {

constexpr std::chrono::seconds kRemovalTimeout{5};

// The kernel grants a write lease only on a file that nobody else has open or mapped, and takes
// it back if somebody then opens it.
void remove_if_unused(const std::string& path) {
    const Fd file(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
    if (file && ::fcntl(file.get(), F_SETLEASE, F_WRLCK) == 0 &&
        ::fcntl(file.get(), F_GETLEASE) == F_WRLCK) {
        ::unlink(path.c_str());
    }
}

}  // namespace

void remove_psm2_leftovers(const Identity& user) {
    std::vector<std::string> files;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator("/dev/shm", error)) {
        const std::string name = entry.path().filename();
        struct stat status {};
        if ((name.starts_with("psm2_") || name.starts_with("sem.psm2_")) &&
            ::lstat(entry.path().c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
            status.st_uid == user.uid) {
            files.push_back(entry.path());
        }
    }
    if (files.empty()) return;
    run_as(user, kRemovalTimeout, [&] {
        std::signal(SIGIO, SIG_IGN);
        for (const std::string& file : files) remove_if_unused(file);
    });
}

void remove_scratch(const Identity& user, const std::string& folder) {
    if (::access(folder.c_str(), F_OK) != 0) return;
    run_as(user, kRemovalTimeout, [&] {
        std::error_code ignored;
        std::filesystem::remove_all(folder, ignored);
    });
}

}  // namespace berth::keeper

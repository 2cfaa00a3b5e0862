#include "spank/keeper/leftovers.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "common/fd.hpp"

namespace berth::keeper {
namespace {

constexpr std::chrono::seconds kRemovalTimeout{5};

// Users fill /dev/shm, so root looks only this far for a reason to start the user's process.
constexpr size_t kMostFilesForRoot = 1000;

// The kernel grants a write lease only on a file that nobody else has open or mapped, and takes
// it back if somebody then opens it.
void remove_if_unused(const std::string& path) {
    const Fd file(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
    if (file && ::fcntl(file.get(), F_SETLEASE, F_WRLCK) == 0 &&
        ::fcntl(file.get(), F_GETLEASE) == F_WRLCK) {
        ::unlink(path.c_str());
    }
}

bool is_of_hfi_library(std::string_view name) {
    return name.starts_with("psm2_") || name.starts_with("sem.psm2_") ||
           name.starts_with("opx.shm.");
}

// Calls `visit` for each of the user's, until it returns true. Returns whether it did, or there
// were more than `most` files to look at.
template <class Visit>
bool visit_files(uid_t user, size_t most, Visit visit) {
    std::error_code error;
    for (std::filesystem::directory_iterator at("/dev/shm", error), end; at != end;
         at.increment(error)) {
        const std::string name = at->path().filename();
        struct stat status {};
        if (most-- == 0 ||
            (is_of_hfi_library(name) && ::lstat(at->path().c_str(), &status) == 0 &&
             S_ISREG(status.st_mode) && status.st_uid == user && visit(at->path()))) {
            return true;
        }
    }
    return false;
}

}  // namespace

void remove_hfi_leftovers(StepCgroup& cgroup, const Identity& user) {
    if (!visit_files(user.uid, kMostFilesForRoot, [](const auto&) { return true; })) return;
    cgroup.run_as(user, kRemovalTimeout, [&] {
        std::signal(SIGIO, SIG_IGN);
        visit_files(user.uid, SIZE_MAX, [](const std::string& file) {
            remove_if_unused(file);
            return false;
        });
    });
}

void remove_scratch(StepCgroup& cgroup, const Identity& user, const std::string& folder) {
    if (::access(folder.c_str(), F_OK) != 0) return;
    cgroup.run_as(user, kRemovalTimeout, [&] {
        std::error_code ignored;
        std::filesystem::remove_all(folder, ignored);
    });
}

}  // namespace berth::keeper

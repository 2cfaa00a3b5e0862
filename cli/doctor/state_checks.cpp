#include "cli/doctor/state_checks.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/un.h>

#include <filesystem>
#include <thread>

#include "common/io_thread.hpp"
#include "common/text.hpp"
#include "reservation/ledger/ledger.hpp"
#include "reservation/ledger/metrics.hpp"

namespace berth::cli {
namespace {

// A step holds the lock for about a millisecond.
constexpr int kLockTries = 200;
constexpr std::chrono::milliseconds kLockPause{2};

constexpr std::chrono::seconds kAnswerTimeout{3};
constexpr int kSyslogTimeoutMs = 1000;

uid_t slurmd_user(const Site& site) {
    const std::string name = lookup(site.slurm.settings, "slurmduser").value_or("0");
    if (const auto number = parse_number<uid_t>(name)) return *number;
    const passwd* entry = ::getpwnam(name.c_str());
    return entry != nullptr ? entry->pw_uid : 0;
}

// Why not even root could make a file in `folder`. Empty if it could.
std::string obstacle_in(const std::string& folder) {
    struct statvfs disk {};
    if (::statvfs((folder + "/.").c_str(), &disk) != 0) {
        return errno == EACCES ? "" : fail_errno("{} cannot be used", folder).value().message;
    }
    if ((disk.f_flag & ST_RDONLY) != 0) return folder + " is on a read-only file system";
    if (disk.f_bfree == 0 || (disk.f_files > 0 && disk.f_ffree == 0)) {
        return folder + " is on a file system that has no space left";
    }
    return "";
}

bool stays_locked(const std::string& path) {
    const Fd lock(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    for (int tries = 0; lock && ::flock(lock.get(), LOCK_SH | LOCK_NB) != 0; ++tries) {
        if (tries == kLockTries) return true;
        std::this_thread::sleep_for(kLockPause);
    }
    return false;
}

Finding check_ledger(const Site& site, const Policy& policy, const std::vector<Device>& devices) {
    const std::string folder = ledger_folder(policy);
    const auto unusable = [](const std::string& cause, std::vector<std::string> fix) {
        return Finding{Level::error, "ledger", "the ledger is unusable: " + cause, std::move(fix)};
    };
    std::filesystem::path nearest = folder;
    while (::access(nearest.c_str(), F_OK) != 0 && nearest.has_relative_path())
        nearest = nearest.parent_path();
    if (const std::string obstacle = obstacle_in(nearest); !obstacle.empty()) {
        return unusable(obstacle,
                        {"Clear that, or set state_dir to a local folder, best under /run."});
    }
    for (const std::string& part :
         {policy.state_dir, folder, folder + "/ledger", folder + "/grants"}) {
        struct stat status {};
        if (::stat(part.c_str(), &status) != 0) continue;
        if (!S_ISDIR(status.st_mode))
            return unusable(part + " is not a folder", {"Remove it. Berth makes the folder."});
        if (status.st_uid != slurmd_user(site) || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
            return unusable(part + " must belong to root, and nobody else may write to it",
                            {fmt::format("  chown root {0} && chmod 755 {0}", part)});
        }
    }
    if (stays_locked(folder + "/lock")) {
        return unusable(fmt::format("{}/lock stays locked", folder),
                        {"Find the process that holds it, and let it continue or end it:",
                         "  lslocks | grep " + folder});
    }
    const auto holdings = read_ledger(folder, devices);
    if (!holdings)
        return unusable(holdings.error().message,
                        {fmt::format("  chmod 755 {0} {0}/ledger", folder)});
    return {
        Level::ok, "ledger",
        fmt::format("{} holds {}", folder,
                    count_of(std::ssize(holdings->jobs) + std::ssize(holdings->steps), "record"))};
}

Finding check_file(const char* key, const std::filesystem::path& file) {
    std::error_code error;
    std::string obstacle = obstacle_in(file.parent_path());
    const auto status = std::filesystem::symlink_status(file, error);
    if (std::filesystem::is_directory(status) || std::filesystem::is_symlink(status)) {
        obstacle = "it is a folder or a symbolic link";
    }
    if (obstacle.empty()) return {Level::ok, key, "goes to " + file.native()};
    return {Level::warning,
            key,
            fmt::format("{} cannot be written: {}", file.native(), obstacle),
            {fmt::format("Make its folder, or change {}= in plugstack.conf.", key)}};
}

// It sends nothing: the socket is writable for as long as syslog's queue has room.
Findings check_syslog() {
    const sockaddr_un address{AF_UNIX, "/dev/log"};
    const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    pollfd room{socket.get(), POLLOUT, 0};
    if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
        ::poll(&room, 1, kSyslogTimeoutMs) != 0) {
        return {};
    }
    return {{Level::warning,
             "log",
             "syslog takes no messages, so Berth's are lost",
             {"Restart the daemon that reads /dev/log, or give plugstack.conf a log= file."}}};
}

Finding check_metrics(const Policy& policy, const std::vector<Device>& devices, bool refresh) {
    Finding finding = check_file("metrics", policy.metrics);
    if (finding.level != Level::ok) return finding;
    if (!policy.metrics.ends_with(".prom")) {
        return {Level::warning,
                "metrics",
                "node_exporter will not read " + policy.metrics,
                {"Give it a name that ends in .prom."}};
    }
    if (stays_locked(metrics_lock_path(policy))) {
        return {Level::warning,
                "metrics",
                metrics_lock_path(policy) + " stays locked",
                {"Find the process that holds it, and let it continue or end it:",
                 "  lslocks | grep " + policy.state_dir}};
    }
    const auto updated = refresh ? update_metrics(policy, devices, nullptr) : Result<>();
    if (updated) return finding;
    return {
        Level::warning, "metrics", updated.error().message, {"Change metrics= in plugstack.conf."}};
}

}  // namespace

std::optional<Finding> check_state_answers(const Site& site) {
    if (!site.plugstack.berth) return std::nullopt;
    const Policy policy = site.policy.in("");
    const auto answered = IoThread(policy.state_dir, kAnswerTimeout).call([policy] {
        // Whether it can be read is for the later checks to say.
        (void)read_ledger(policy.state_dir, {});
        return Result<>();
    });
    if (answered) return std::nullopt;
    return Finding{Level::error,
                   "ledger",
                   "the ledger is unusable: " + answered.error().message,
                   {"Set state_dir to a local folder, best under /run."}};
}

Findings check_state(const Site& site, const std::vector<Device>& devices) {
    if (!site.plugstack.berth) return {};
    Policy policy = site.policy.in("");
    // Partitions can differ in mode, so both ledgers may be in use.
    const bool observes = policy.mode == Mode::observe;
    policy.mode = Mode::manage;
    Findings found{check_ledger(site, policy, devices)};
    policy.mode = Mode::observe;
    if (found[0].level == Level::ok) {
        Finding second = check_ledger(site, policy, devices);
        if (observes || second.level != Level::ok) found[0] = std::move(second);
    }
    const bool refresh = found[0].level == Level::ok && ::geteuid() == slurmd_user(site);
    if (!policy.log.empty()) found.push_back(check_file("log", policy.log));
    for (Finding& finding : check_syslog()) found.push_back(std::move(finding));
    if (!policy.metrics.empty())
        found.push_back(check_metrics(site.policy.in(""), devices, refresh));
    return found;
}

}  // namespace berth::cli

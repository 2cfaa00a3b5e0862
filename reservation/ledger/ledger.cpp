#include "reservation/ledger/ledger.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <set>
#include <thread>

#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/ledger/ledger_format.hpp"
#include "reservation/ledger/processes.hpp"

namespace berth {
namespace {

// An entry for 65,535 tasks takes 2.5 MiB.
constexpr size_t kMaxEntryBytes = 16 << 20;

const std::string& boot_id() {
    static const std::string id(
        trim(read_file("/proc/sys/kernel/random/boot_id", 64).value_or("")));
    return id;
}

struct Reading {
    Holdings holdings;
    std::vector<std::filesystem::path>
        obsolete;  // Ended, damaged past use, or an unfinished draft.
};

// Whether the file still counts. If so, its entry is added to `holdings`.
bool read_entry(Holdings& holdings, const std::filesystem::path& file,
                const std::vector<Device>& devices) {
    const std::string name = file.filename();
    const auto text = read_file(file, kMaxEntryBytes);
    if (!text && text.error().code == ENOENT) return false;
    if (name.ends_with(".job")) {
        const auto job = parse_job(text.value_or(""), boot_id()).value_or(std::nullopt);
        if (!job || file_name(*job) != name) return false;
        holdings.jobs.push_back(*job);
        return true;
    }
    auto parsed = parse_step(text.value_or(""), boot_id());
    auto step = parsed.value_or(std::nullopt);
    if (!parsed || (step && file_name(*step) != name)) step = step_from_name(name, devices);
    if (!step || !has_live_process(*step)) return false;
    holdings.steps.push_back(std::move(*step));
    return true;
}

Result<Reading> read_entries(const std::string& folder, const std::vector<Device>& devices) {
    Reading reading;
    std::error_code error;
    for (const auto& file : std::filesystem::directory_iterator(folder + "/ledger", error)) {
        std::error_code ignored;
        if (!file.is_regular_file(ignored) || !read_entry(reading.holdings, file.path(), devices)) {
            reading.obsolete.push_back(file.path());
        }
    }
    if (error && error != std::errc::no_such_file_or_directory) {
        return fail("cannot read the ledger in {}: {}", folder, error.message());
    }
    auto& [jobs, steps] = reading.holdings;
    std::sort(jobs.begin(), jobs.end(), [](const auto& a, const auto& b) { return a.job < b.job; });
    std::sort(steps.begin(), steps.end(), [](const auto& a, const auto& b) {
        return std::tuple(a.job, a.step, a.group, total_of(b.grant.contexts)) <
               std::tuple(b.job, b.step, b.group, total_of(a.grant.contexts));
    });
    // An entry that changes its count changes its name, and for a moment has both. The larger
    // counts.
    steps.erase(std::unique(steps.begin(), steps.end(),
                            [](const auto& a, const auto& b) { return a.is_same(b); }),
                steps.end());
    return reading;
}

Result<Fd> take_lock(const std::string& path) {
    Fd lock(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (!lock) return fail_errno("cannot open {}", path);
    // flock() has no time limit of its own, and a stopped holder must not hang every launch.
    const auto deadline = std::chrono::steady_clock::now() + Ledger::kLockTimeout;
    std::chrono::microseconds pause(100);
    while (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK) return fail_errno("cannot lock {}", path);
        if (std::chrono::steady_clock::now() > deadline) {
            return fail("{} has been locked for {} s", path, Ledger::kLockTimeout.count());
        }
        std::this_thread::sleep_for(pause);
        pause = std::min(2 * pause, std::chrono::microseconds(20000));
    }
    return lock;
}

// Removes the files of `step` in the ledger's `folder`, but for the one named `keep`. The count in
// a file's name is not known for an entry that was damaged.
void remove_files_of(const StepEntry& step, const std::string& folder, const std::string& keep) {
    const std::string prefix = fmt::format("{}.{}.{}.", step.job, step.step, step.group);
    std::error_code error;
    for (const auto& file : std::filesystem::directory_iterator(folder + "/ledger", error)) {
        const std::string name = file.path().filename();
        if (name.starts_with(prefix) && name != keep) ::unlink(file.path().c_str());
    }
}

// Removes the files in `folder` whose names are not in `keep`.
void sweep(const std::string& folder, const std::set<std::string>& keep) {
    std::error_code error;
    for (const auto& file : std::filesystem::directory_iterator(folder, error)) {
        if (!keep.contains(file.path())) std::filesystem::remove_all(file.path(), error);
    }
}

}  // namespace

std::string ledger_folder(const Policy& policy) {
    return policy.mode == Mode::observe ? policy.state_dir + "/observe" : policy.state_dir;
}

std::string grant_path(const std::string& folder, const StepEntry& step) {
    return fmt::format("{}/grants/{}.{}.{}.json", folder, step.job, step.step, step.group);
}

Result<> prepare_state_folder(const std::string& folder) {
    struct stat status {};
    if (::stat(folder.c_str(), &status) != 0) {
        std::error_code error;
        std::filesystem::create_directories(folder, error);
        if (error) return fail("cannot create {}: {}", folder, error.message());
        if (::chmod(folder.c_str(), 0755) != 0 || ::stat(folder.c_str(), &status) != 0) {
            return fail_errno("cannot prepare {}", folder);
        }
    }
    if (!S_ISDIR(status.st_mode)) return fail("{} is not a folder", folder);
    if (status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
        return fail("{} must belong to root, and nobody else may write to it", folder);
    }
    return {};
}

Result<Holdings> read_ledger(const std::string& folder, const std::vector<Device>& devices) {
    return read_entries(folder, devices).map([](Reading all) { return std::move(all.holdings); });
}

Result<Ledger> Ledger::open(const std::string& folder, const std::vector<Device>& devices) {
    for (const char* part : {"", "/ledger", "/grants"}) {
        if (const auto made = prepare_state_folder(folder + part); !made) return pass_on(made);
    }
    auto lock = take_lock(folder + "/lock");
    if (!lock) return pass_on(lock);
    auto reading = read_entries(folder, devices);
    if (!reading) return pass_on(reading);

    Ledger ledger(folder, std::move(*lock));
    ledger.holdings_ = std::move(reading->holdings);
    std::error_code ignored;
    for (const auto& file : reading->obsolete) std::filesystem::remove_all(file, ignored);
    std::set<std::string> live_grants;
    for (const StepEntry& step : ledger.holdings_.steps)
        live_grants.insert(grant_path(folder, step));
    sweep(folder + "/grants", live_grants);
    return ledger;
}

Result<> Ledger::store(const JobEntry& job) {
    const JobEntry* before = holdings_.find_job(job.job);
    if (before != nullptr && *before == job) return {};
    auto stored =
        replace_file(folder_ + "/ledger/" + file_name(job), entry_text(job, boot_id()), 0644);
    if (stored) holdings_.put(job);
    return stored;
}

Result<> Ledger::store(const StepEntry& step, std::string_view grant_json) {
    auto stored =
        grant_json.empty() ? Result<>() : replace_file(grant_path(folder_, step), grant_json, 0644);
    const std::string name = file_name(step);
    if (stored)
        stored = replace_file(folder_ + "/ledger/" + name, entry_text(step, boot_id()), 0644);
    if (!stored) return stored;
    if (holdings_.find_step(step) != nullptr) remove_files_of(step, folder_, name);
    holdings_.put(step);
    return {};
}

void Ledger::drop(const StepEntry& step) {
    if (holdings_.find_step(step) == nullptr) return;
    holdings_.erase(step);
    remove_files_of(step, folder_, "");
    ::unlink(grant_path(folder_, step).c_str());
}

void Ledger::drop_job(uint32_t job) {
    ::unlink((folder_ + "/ledger/" + file_name(JobEntry{.job = job})).c_str());
    std::erase_if(holdings_.jobs, [&](const JobEntry& other) { return other.job == job; });
}

}  // namespace berth

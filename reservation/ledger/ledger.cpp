#include "reservation/ledger/ledger.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "common/file.hpp"
#include "reservation/ledger/ledger_format.hpp"

namespace berth {
namespace {

Result<> replace_link(const std::string& path, const std::string& target) {
    const std::string draft = path + ".new";
    ::unlink(draft.c_str());
    if (::symlink(target.c_str(), draft.c_str()) != 0 || ::rename(draft.c_str(), path.c_str()) != 0)
        return fail_errno("cannot write {}", path);
    return {};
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
    return Ledger(folder, devices).read().map([](Reading all) { return std::move(all.holdings); });
}

Result<Reading> Ledger::read() {
    return reader_.refresh().map([this] {
        reader_.check_lifetimes();
        return reader_.reading();
    });
}

Result<Reading> Ledger::lock() {
    for (const char* part : {"", "/ledger", "/grants", "/promises"}) {
        if (const auto made = prepare_state_folder(folder_ + part); !made) return pass_on(made);
    }
    if (const auto read = reader_.refresh(); !read) return pass_on(read);
    reader_.check_lifetimes();
    auto lock = lock_file(folder_ + "/lock");
    if (!lock) return pass_on(lock);
    if (const auto read = reader_.refresh(); !read) return pass_on(read);
    lock_ = std::move(*lock);
    has_written_ = false;

    Reading reading = reader_.reading();
    for (const std::string& name : reader_.obsolete()) remove(name);
    // What a killed writer has left there.
    if (reading.holdings.steps.empty()) sweep("/grants");
    if (reading.holdings.jobs.empty()) sweep("/promises");
    return reading;
}

// A copy of this process may have the descriptor too.
void Ledger::unlock() {
    if (lock_) ::flock(lock_.get(), LOCK_UN);
    lock_.reset();
}

Result<> Ledger::store(const JobEntry& job) {
    const std::string name = file_name(job);
    return replace_link(promise_note_path(folder_, name), promise_note(job)).and_then([&] {
        has_written_ = true;
        return replace_file(folder_ + "/ledger/" + name, entry_text(job, boot_id()), 0644);
    });
}

Result<> Ledger::store(const StepEntry& step, std::string_view grant_json) {
    const std::string name = file_name(step);
    auto stored = std::exchange(has_written_, true) ? reader_.refresh() : Result<>();
    if (stored && !grant_json.empty())
        stored = replace_file(grant_path(folder_, step), grant_json, 0644);
    if (stored)
        stored = replace_file(folder_ + "/ledger/" + name, entry_text(step, boot_id()), 0644);
    if (!stored) return stored;
    for (const std::string& other : reader_.files_of(step)) {
        if (other != name) ::unlink((folder_ + "/ledger/" + other).c_str());
    }
    return {};
}

void Ledger::drop(const StepEntry& step) {
    // If it fails, the entry goes when its step has ended.
    if (has_written_) (void)reader_.refresh();
    for (const std::string& name : reader_.files_of(step)) remove(name);
}

void Ledger::drop_job(uint32_t job) {
    if (has_written_) (void)reader_.refresh();  // If it fails, the next to ask drops the job.
    for (const std::string& name : reader_.doubtful_files_of(job)) remove(name);
}

void Ledger::remove(const std::string& name) {
    std::error_code ignored;
    has_removed_ |= std::filesystem::remove_all(folder_ + "/ledger/" + name, ignored) > 0;
    if (name.ends_with(".job")) {
        ::unlink(promise_note_path(folder_, name).c_str());
    } else if (const auto step = step_from_name(name, {})) {
        ::unlink(grant_path(folder_, *step).c_str());
    }
}

void Ledger::sweep(const char* part) {
    std::error_code error;
    for (const std::string& name : list_folder(folder_ + part).value_or(std::vector<std::string>{}))
        std::filesystem::remove_all(fmt::format("{}{}/{}", folder_, part, name), error);
}

}  // namespace berth

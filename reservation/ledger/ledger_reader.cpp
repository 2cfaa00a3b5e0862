#include "reservation/ledger/ledger_reader.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/ledger/ledger_format.hpp"
#include "reservation/ledger/processes.hpp"

namespace berth {
namespace {

// An entry for 65,535 tasks takes 2.5 MiB.
constexpr size_t kMaxEntryBytes = 16 << 20;

// A file's successor may get its inode and, within a tick of the file system's clock, its time.
constexpr int64_t kLongestTickNs = 1'100'000'000;

// Pids of another namespace must not be taken for processes of this one.
void hide_foreign_pids(const Scope& scope, std::vector<Process>& processes) {
    if (is_foreign(scope)) std::fill(processes.begin(), processes.end(), Process{-1});
}

}  // namespace

const std::string& boot_id() {
    // Never destroyed: at exit, a thread that was stuck may still come to read it.
    static const std::string& id =
        *new std::string(trim(read_file("/proc/sys/kernel/random/boot_id", 64).value_or("")));
    return id;
}

std::string promise_note_path(const std::string& folder, const std::string& name) {
    return folder + "/promises/" + name;
}

void LedgerReader::parse(File& file, const std::string& name, std::string_view text) const {
    const auto take = [&](auto parsed, const auto& from_name) {
        file.damaged = !parsed || (*parsed && file_name(**parsed) != name);
        if (auto entry = file.damaged ? from_name() : std::move(*parsed))
            file.entry = std::move(*entry);
    };
    if (name.ends_with(".job")) {
        take(parse_job(text, boot_id()), [&] {
            std::error_code error;
            const auto note =
                std::filesystem::read_symlink(promise_note_path(folder_, name), error);
            return job_from_note(name, note.native(), devices_);
        });
    } else {
        take(parse_step(text, boot_id()), [&] { return step_from_name(name, devices_); });
    }
    if (auto* job = std::get_if<JobEntry>(&file.entry)) {
        hide_foreign_pids(job->scope, job->processes);
    } else if (auto* step = std::get_if<StepEntry>(&file.entry)) {
        hide_foreign_pids(step->scope, step->tasks);
    } else {
        file.life = Life::ended;
    }
}

Result<> LedgerReader::refresh() {
    const int64_t now_ns =
        std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
    const auto names = list_folder(folder_ + "/ledger");
    if (!names) return fail("cannot read the ledger in {}: {}", folder_, names.error().message);
    std::map<std::string, File> files;
    for (const std::string& name : *names) {
        const std::string path = folder_ + "/ledger/" + name;
        struct stat status {};
        if (::lstat(path.c_str(), &status) != 0 && errno == ENOENT) continue;
        const Stamp stamp{status.st_ino,
                          status.st_ctim.tv_sec * 1'000'000'000LL + status.st_ctim.tv_nsec};
        auto known = files_.extract(name);
        File& file = known ? files.insert(std::move(known)).position->second : files[name];
        if (file.stamp == stamp) continue;
        const auto text = read_regular_file(path, kMaxEntryBytes);
        const size_t hash = std::hash<std::string>()(text.value_or(""));
        if (!text && text.error().code == ENOENT && !S_ISLNK(status.st_mode)) {
            files.erase(name);
            continue;
        }
        if (file.text_hash != hash) {
            file = {.text_hash = hash};
            parse(file, name, text.value_or(""));
        }
        const bool is_settled = text && stamp.changed_ns < now_ns - kLongestTickNs;
        file.stamp = is_settled ? std::optional(stamp) : std::nullopt;
    }
    files_ = std::move(files);
    return {};
}

void LedgerReader::check_lifetimes() {
    departed_.clear();
    for (auto& [name, file] : files_) {
        if (const auto* job = std::get_if<JobEntry>(&file.entry)) {
            file.life = file.damaged ? Life::unknown : life_of(*job);
            for (const Process& process : job->processes) {
                if (!is_alive(process)) departed_.emplace(process.pid, process.started);
            }
        }
        if (const auto* step = std::get_if<StepEntry>(&file.entry)) file.life = life_of(*step);
    }
}

Reading LedgerReader::reading() const {
    Reading reading{.departed = departed_};
    auto& [jobs, steps] = reading.holdings;
    std::set<uint32_t> seen_alive;
    for (const auto& [name, file] : files_) {
        reading.has_obsolete_files |= file.life == Life::ended;
        if (file.life == Life::ended) continue;
        const auto* job = std::get_if<JobEntry>(&file.entry);
        const uint32_t id = job != nullptr
                                ? jobs.emplace_back(*job).job
                                : steps.emplace_back(std::get<StepEntry>(file.entry)).job;
        (file.life == Life::unknown ? reading.doubtful_jobs : seen_alive).insert(id);
        if (job != nullptr && file.damaged) reading.damaged_jobs.insert(id);
        if (file.life == Life::suspended) reading.suspended_jobs.insert(id);
    }
    for (const uint32_t job : seen_alive) reading.doubtful_jobs.erase(job);
    std::sort(jobs.begin(), jobs.end(), [](const auto& a, const auto& b) { return a.job < b.job; });
    std::sort(steps.begin(), steps.end(), [](const auto& a, const auto& b) {
        if (!a.is_same(b))
            return std::tie(a.job, a.step, a.group) < std::tie(b.job, b.step, b.group);
        return total_of(a.grant.contexts) > total_of(b.grant.contexts);
    });
    // An entry that changes its count changes its name, and for a moment has both. The larger
    // counts.
    steps.erase(std::unique(steps.begin(), steps.end(),
                            [](const auto& a, const auto& b) { return a.is_same(b); }),
                steps.end());
    return reading;
}

std::vector<std::string> LedgerReader::obsolete() const {
    std::vector<std::string> names;
    for (const auto& [name, file] : files_) {
        if (file.life == Life::ended) names.push_back(name);
    }
    return names;
}

std::vector<std::string> LedgerReader::files_of(const StepEntry& step) const {
    const std::string prefix = fmt::format("{}.{}.{}.", step.job, step.step, step.group);
    std::vector<std::string> names;
    for (auto file = files_.lower_bound(prefix);
         file != files_.end() && file->first.starts_with(prefix); ++file) {
        names.push_back(file->first);
    }
    return names;
}

std::vector<std::string> LedgerReader::doubtful_files_of(uint32_t job) const {
    const std::string prefix = fmt::format("{}.", job);
    std::vector<std::string> names;
    for (const auto& [name, file] : files_) {
        if (name.starts_with(prefix) && (file.life == Life::unknown || name.ends_with(".job")))
            names.push_back(name);
    }
    return names;
}

}  // namespace berth

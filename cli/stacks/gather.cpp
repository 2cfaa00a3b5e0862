#include "cli/stacks/gather.hpp"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <set>

#include "cli/stream.hpp"
#include "common/fd.hpp"
#include "common/hostlist.hpp"
#include "common/subprocess.hpp"
#include "common/text.hpp"

namespace berth::stacks {
namespace {

using Clock = std::chrono::steady_clock;

// Each srun takes a step's number, a few ports and a few calls to the controller.
constexpr size_t kMaxStepsForTheRest = 16;
constexpr size_t kMaxErrorLines = 3;
constexpr std::chrono::seconds kSrunExitTimeout{2};

constexpr std::array<std::string_view, 7> kOptionPrefixes{
    "SLURM", "_SLURM", "SRUN_", "SQUEUE_", "PMI_", "PMIX_", "DEBUGINFOD_"};
constexpr std::array<std::string_view, 4> kControllerPrefixes{"SLURM_CONF", "SLURM_CLUSTERS",
                                                              "SLURM_JWT", "SLURM_SACK_"};

// The nodes of one step.
struct Batch {
    const Component* component = nullptr;
    std::vector<std::string> nodes;
};

struct Srun {
    pid_t pid = 0;
    Fd output;
    std::string unfinished_line;
    ReportReader reader;
};

std::vector<std::string> srun_words(const Job& job, const Batch& batch) {
    // srun takes only the number of a heterogeneous job's first component.
    std::vector<std::string> words{"srun", fmt::format("--jobid={}", job.components[0].id)};
    const std::string& shown = batch.component->shown;
    if (const size_t plus = shown.find('+'); plus != shown.npos)
        words.push_back("--het-group=" + shown.substr(plus + 1));
    if (batch.nodes.size() < batch.component->nodes.size())
        words.push_back("--nodelist=" + compress_hostlist(batch.nodes));
    words.insert(words.end(),
                 {fmt::format("--nodes={}", batch.nodes.size()),
                  fmt::format("--ntasks={}", batch.nodes.size()), "--ntasks-per-node=1",
                  fmt::format("--job-name={}", kReaderName),
                  // It shares the CPUs and memory of the job's other steps, and takes no device.
                  "--overlap", "--gres=none", "--mpi=none", "--cpu-bind=none",
                  // One node's trouble does not end the others' tasks.
                  "--no-kill", "--kill-on-bad-exit=0", "--wait=0",
                  // The user's folder may be what hangs.
                  "--chdir=/", "--input=none", "--export=ALL", "--propagate=NONE", "--quiet"});
    return words;
}

Result<Srun> start_srun(const Job& job, const Batch& batch,
                        const std::vector<std::string>& reader) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return fail_errno("cannot make a pipe");
    Fd ours(ends[0]);
    const Fd theirs(ends[1]);
    std::vector<std::string> words = srun_words(job, batch);
    words.insert(words.end(), reader.begin(), reader.end());
    Environment environment = read_environment();
    // Variables, since an srun without the plugin would refuse options.
    environment["SLURM_BERTH"] = "off";
    environment["SLURM_BERTH_PMI"] = "no";
    const auto pid = start_command({.program = "srun",
                                    .argv = words,
                                    .environment = environment,
                                    .output = theirs.get(),
                                    .errors = theirs.get(),
                                    .reset_signals = true});
    if (!pid) return fail_because(pid.error(), "cannot run srun");
    return Srun{*pid, std::move(ours)};
}

// Whether a node has spoken.
bool read_lines(Srun& srun, Gathered& gathered) {
    std::array<char, 65536> block;
    const ssize_t got = TEMP_FAILURE_RETRY(::read(srun.output.get(), block.data(), block.size()));
    if (got <= 0) {
        srun.output.reset();
        return false;
    }
    std::string& text = srun.unfinished_line.append(block.data(), static_cast<size_t>(got));
    const size_t whole = text.size() > cli::kMaxLineBytes ? text.size() : text.rfind('\n') + 1;
    bool heard = false;
    std::vector<std::string>& errors = gathered.errors;
    for (const std::string_view line : split(std::string_view(text).substr(0, whole), "\n")) {
        if (srun.reader.read(line, gathered.reports)) {
            heard = true;
        } else if (errors.size() < kMaxErrorLines &&
                   std::find(errors.begin(), errors.end(), line) == errors.end()) {
            errors.emplace_back(line);
        }
    }
    text.erase(0, whole);
    return heard;
}

void listen(std::vector<Srun>& sruns, std::chrono::seconds timeout, Gathered& gathered) {
    const auto is_open = [](const Srun& srun) { return static_cast<bool>(srun.output); };
    for (auto deadline = Clock::now() + timeout;
         Clock::now() < deadline && std::any_of(sruns.begin(), sruns.end(), is_open);) {
        std::vector<pollfd> watched;
        watched.reserve(sruns.size());
        for (const Srun& srun : sruns) watched.push_back({srun.output.get(), POLLIN, 0});
        ::poll(watched.data(), watched.size(), 250);
        for (size_t i = 0; i < sruns.size(); ++i) {
            if (watched[i].revents != 0 && read_lines(sruns[i], gathered))
                deadline = Clock::now() + timeout;
        }
    }
}

// On SIGTERM srun has the controller end its step, but may itself go on waiting for a dead node.
void end_all(std::vector<Srun>& sruns) {
    for (const Srun& srun : sruns) {
        if (srun.output) ::kill(srun.pid, SIGTERM);
    }
    const auto deadline = Clock::now() + kSrunExitTimeout;
    for (const Srun& srun : sruns)
        reap(srun.pid, std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()));
}

Result<> run_batches(const Job& job, const std::vector<Batch>& batches,
                     const std::vector<std::string>& reader, std::chrono::seconds timeout,
                     Gathered& gathered) {
    std::vector<Srun> sruns;
    for (const Batch& batch : batches) {
        auto srun = start_srun(job, batch, reader);
        if (!srun) {
            end_all(sruns);
            return pass_on(srun);
        }
        sruns.push_back(std::move(*srun));
    }
    listen(sruns, timeout, gathered);
    end_all(sruns);
    return {};
}

// A node that two components share is read once.
std::vector<Batch> unanswered(const Job& job, const Gathered& gathered) {
    std::vector<Batch> batches;
    std::set<std::string_view> taken;
    for (const Component& component : job.components) {
        Batch batch{&component};
        for (const std::string& node : component.nodes) {
            if (!gathered.reports.contains(node) && taken.insert(node).second)
                batch.nodes.push_back(node);
        }
        if (!batch.nodes.empty()) batches.push_back(std::move(batch));
    }
    return batches;
}

std::vector<Batch> split_up(const std::vector<Batch>& batches) {
    std::vector<Batch> pieces;
    for (const Batch& batch : batches) {
        const size_t size = batch.nodes.size();
        if (size == 1) continue;
        const size_t count = std::min(size, kMaxStepsForTheRest);
        const auto at = [&](size_t piece) {
            return batch.nodes.begin() + static_cast<long>(piece * size / count);
        };
        for (size_t piece = 0; piece < count; ++piece)
            pieces.push_back({batch.component, {at(piece), at(piece + 1)}});
    }
    return pieces;
}

}  // namespace

void clear_slurm_options() {
    for (const auto& variable : read_environment()) {
        const auto starts = [&](std::string_view start) {
            return variable.first.starts_with(start);
        };
        if (std::any_of(kOptionPrefixes.begin(), kOptionPrefixes.end(), starts) &&
            std::none_of(kControllerPrefixes.begin(), kControllerPrefixes.end(), starts)) {
            ::unsetenv(variable.first.c_str());
        }
    }
}

Result<Gathered> gather(const Job& job, const std::vector<std::string>& reader,
                        std::chrono::seconds timeout) {
    Gathered gathered;
    auto ran = run_batches(job, unanswered(job, gathered), reader, timeout, gathered);
    // A bad node takes others with it: those to which it should have passed the launch on, or all,
    // when srun gives the step up. So the rest get steps of their own.
    if (ran) ran = run_batches(job, split_up(unanswered(job, gathered)), reader, timeout, gathered);
    if (!ran) return pass_on(ran);
    for (const Batch& batch : unanswered(job, gathered))
        gathered.silent.insert(gathered.silent.end(), batch.nodes.begin(), batch.nodes.end());
    return gathered;
}

}  // namespace berth::stacks

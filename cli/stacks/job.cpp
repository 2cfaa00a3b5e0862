#include "cli/stacks/job.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "cli/output.hpp"
#include "cli/stream.hpp"
#include "common/hostlist.hpp"
#include "common/text.hpp"

namespace berth::stacks {
namespace {

std::string job_name(const cli::StepChoice& choice) {
    return choice.task ? fmt::format("{}_{}", choice.job, *choice.task)
                       : std::to_string(choice.job);
}

Result<std::vector<Component>> list_jobs(const std::string& name) {
    std::vector<Component> listed;
    const auto add = [&](std::string_view line) {
        const auto words = split(line, " ");
        if (words.size() < 4) return;
        listed.push_back({parse_number<uint32_t>(words[0]).value_or(0), std::string(words[1]),
                          std::string(words[2]), parse_number<uid_t>(words[3]).value_or(-1)});
        if (words.size() > 4)
            listed.back().nodes = expand_hostlist(words[4]).value_or(std::vector<std::string>{});
    };
    const auto asked = cli::lines_of_program({"squeue", "--noheader", "--all", "--states=all",
                                              "--format=%A %i %T %U %N", "--jobs=" + name},
                                             add);
    if (asked) return listed;
    if (asked.error().code != 0) return pass_on(asked);
    return fail("Slurm gave no account of job {}; `squeue --me` lists yours", name);
}

// A step's name is the user's text, so it comes last.
Result<> add_steps(std::vector<Step>& steps, uint32_t job) {
    const size_t first = steps.size();
    const auto add = [&](std::string_view line) {
        const auto words = split(line, " ");
        const auto tasks = parse_number<int>(words.size() > 1 ? words[1] : "");
        if (!tasks) return;
        const auto name = trim(line.substr(words[1].end() - line.begin()));
        if (name == kReaderName) return;
        steps.push_back(
            {job, std::string(words[0].substr(words[0].find('.') + 1)), *tasks, std::string(name)});
    };
    auto asked = cli::lines_of_program({"squeue", "--noheader", "--all", "--steps",
                                        "--format=%i %A %j", fmt::format("--jobs={}", job)},
                                       add);
    std::sort(
        steps.begin() + static_cast<long>(first), steps.end(),
        [](const Step& a, const Step& b) { return ::strverscmp(a.id.c_str(), b.id.c_str()) < 0; });
    return asked;
}

}  // namespace

Result<std::vector<Component>> choose_components(std::vector<Component> listed,
                                                 const cli::StepChoice& choice, uid_t user) {
    const std::string name = job_name(choice);
    // An array's number is also that of its last task, and squeue then lists every task.
    const auto is_task = [](const Component& job) { return job.shown.find('_') != job.shown.npos; };
    if (!choice.task && std::any_of(listed.begin(), listed.end(), is_task)) {
        std::erase_if(listed, [](const Component& task) { return task.state != "RUNNING"; });
        const auto has_number = [&](const Component& task) { return task.id == choice.job; };
        if (std::any_of(listed.begin(), listed.end(), has_number))
            std::erase_if(listed, std::not_fn(has_number));
        if (listed.empty()) return fail("no task of the array {} is running", name);
        if (listed.size() > 1)
            return fail("job {} is an array: name a task, such as {}", name, listed[0].shown);
    }
    if (listed.empty()) return fail("there is no job {}; `squeue --me` lists yours", name);
    std::sort(listed.begin(), listed.end(),
              [](const auto& a, const auto& b) { return a.id < b.id; });
    const Component& first = listed[0];
    if (first.owner != user) {
        return fail(
            "job {} is {}'s, and its stacks are read as that user: sudo -u {} berth stacks {}",
            name, cli::user_name(first.owner), cli::user_name(first.owner), name);
    }
    const std::string state = lower_case(first.state);
    std::erase_if(listed, [](const Component& component) { return component.state != "RUNNING"; });
    if (!listed.empty()) return listed;
    return fail("job {} is not running: it is {}{}", name, state,
                state == "suspended" ? ", so Slurm has stopped every rank" : "");
}

Result<Job> ask_for_job(const cli::StepChoice& choice) {
    auto listed = list_jobs(job_name(choice));
    // Any component of a heterogeneous job stands for all, which only the first one's number lists.
    if (listed && listed->size() == 1) {
        const std::string shown = listed->front().shown;
        if (const size_t plus = shown.find('+'); plus != shown.npos)
            listed = list_jobs(shown.substr(0, plus));
    }
    if (!listed) return pass_on(listed);
    auto components = choose_components(std::move(*listed), choice, ::getuid());
    if (!components) return pass_on(components);
    Job job{std::move(*components)};
    for (const Component& component : job.components) {
        if (const auto added = add_steps(job.steps, component.id); !added) return pass_on(added);
    }
    return job;
}

// Node 1 (n1), 2 task(s): 2 3
Layout ask_for_layout(const Step& step) {
    Layout layout;
    const auto add = [&](std::string_view line) {
        const auto words = split(line, "\t (),");
        if (words.size() < 3 || words[0] != "Node") return;
        for (const std::string_view word : split(line.substr(line.rfind(':') + 1), " ")) {
            if (const auto task = parse_number<int>(word)) layout[*task] = words[2];
        }
    };
    // Without it, the report only cannot name the ranks of a node that does not answer.
    (void)cli::lines_of_program(
        {"sattach", "--quiet", "--layout", fmt::format("{}.{}", step.job, step.id)}, add);
    return layout;
}

}  // namespace berth::stacks

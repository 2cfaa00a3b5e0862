#include "cli/stacks/stacks.hpp"

#include <algorithm>
#include <filesystem>

#include "cli/stacks/node_reader.hpp"
#include "cli/stacks/wording.hpp"
#include "common/text.hpp"

namespace berth::stacks {
namespace {

// squeue shows a component of a heterogeneous job as 812+1, and that stands for the whole job.
Result<cli::StepChoice> read_choice(const std::string& text) {
    const size_t plus = text.find('+');
    const size_t end = std::min(text.find('.', plus), text.size());
    if (plus != text.npos && parse_number<uint32_t>(text.substr(plus + 1, end - plus - 1))) {
        if (auto whole = cli::parse_step_choice(text.substr(0, plus) + text.substr(end)))
            return whole;
    }
    return cli::parse_step_choice(text);
}

// "3" or "batch". Empty for all of the job.
std::string step_in(const cli::StepChoice& choice) {
    if (!choice.step) return "";
    const std::string name = step_name(choice.job, *choice.step);
    return name.substr(name.find('.') + 1);
}

Result<> check_step(const Job& job, const std::string& step) {
    std::vector<std::string> running;
    for (const Step& known : job.steps) {
        const std::string id = whole_step(known.id);
        if (step.empty() || id == step) return {};
        if (id != "extern" && std::find(running.begin(), running.end(), id) == running.end())
            running.push_back(id);
    }
    if (step.empty()) return {};
    return fail("job {} has no step {} running, {}", job.components[0].shown, step,
                running.empty() ? "nor any other" : "only " + cli::some_of(running, 10));
}

Result<std::vector<std::string>> reader_words(const Job& job, const std::string& step,
                                              std::chrono::seconds timeout) {
    std::error_code error;
    const std::string self = std::filesystem::read_symlink("/proc/self/exe", error);
    if (error) return fail("cannot find this program's own file: {}", error.message());
    std::vector<std::string> ids;
    ids.reserve(job.components.size());
    for (const Component& component : job.components) ids.push_back(std::to_string(component.id));
    return std::vector<std::string>{self, "stacks", step.empty() ? ids[0] : ids[0] + "." + step,
                                    fmt::format("--timeout={}", timeout.count()),
                                    "--on-node=" + join(ids, ",")};
}

}  // namespace

Result<cli::Answer> run_stacks(const StacksArguments& arguments) {
    const auto choice = read_choice(arguments.step);
    if (!choice) return pass_on(choice);
    const std::string step = step_in(*choice);
    const std::chrono::seconds timeout(arguments.timeout.value_or(kDefaultTimeoutSeconds));
    if (!arguments.on_node.empty())
        return report_this_node(arguments.on_node, step, timeout).map([] { return cli::Answer{}; });

    clear_slurm_options();
    const auto job = ask_for_job(*choice);
    if (!job) return pass_on(job);
    const auto gathered =
        check_step(*job, step)
            .and_then([&] { return reader_words(*job, step, timeout); })
            .and_then([&](const auto& words) { return gather(*job, words, timeout); });
    if (!gathered) return pass_on(gathered);
    const std::string& shown = job->components[0].shown;
    const Findings findings{shown.substr(0, shown.find('+')),
                            find_launches(*job, *gathered, step, ask_for_layout), gathered->silent,
                            gathered->errors};
    return cli::Answer{(arguments.json ? stacks_json : stacks_text)(findings),
                       findings.has_a_stack() ? 0 : 1};
}

}  // namespace berth::stacks

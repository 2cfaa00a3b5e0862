#include "cli/log/explain.hpp"

#include <algorithm>
#include <span>

#include "cli/log/decision_log.hpp"
#include "cli/output.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

constexpr size_t kMostNodesListed = 8;

// A step, or one of its launches. The batch and interactive steps come first, as negative numbers.
std::tuple<uint32_t, int, int32_t, int> subject_of(const Decision& decision) {
    return {decision.job, decision.run, static_cast<int32_t>(decision.step), decision.launch};
}

std::string title_of(const Decision& decision) {
    std::string title =
        decision.launch > 0 ? fmt::format("Launch {} in step ", decision.launch) : "Step ";
    title += step_name(decision.job, decision.step);
    if (!decision.array_task.empty()) title += " of array task " + printable(decision.array_task);
    if (decision.run > 0) title += fmt::format(", after {},", count_of(decision.run, "requeue"));
    return title;
}

// A launch knows only its own node, and its step's count of nodes need not be its own.
std::string extent_of(const Decision& decision) {
    if (decision.launch == 0) return count_of(decision.nodes, "node");
    return "started by " + (decision.launcher.empty() ? "Slurm" : printable(decision.launcher));
}

const char* outcome_on_node(const Decision& decision) {
    if (decision.outcome == StepOutcome::launcher) return "not declared";
    const bool others_were_short =
        is_graver(decision.outcome, StepOutcome::fault) && decision.limit.empty();
    return others_were_short ? "had room" : name_of(decision.outcome);
}

std::string device_line(const DeviceUse& use) {
    std::vector<std::string> parts;
    if (!use.active) parts.emplace_back("port down");
    if (use.contexts > 0) {
        parts.push_back(fmt::format("{} of {} held ({} promised, {} granted, {} claimed), {} open",
                                    use.quotas, count_of(use.contexts, "context"), use.promised,
                                    use.granted, use.claimed, use.open));
    }
    if (use.qps > 0) {
        parts.push_back(fmt::format("{} of {} granted and {} claimed", use.qps_granted,
                                    count_of(use.qps, "queue pair"), use.qps_claimed));
    }
    return parts.empty()
               ? ""
               : fmt::format("    Then on {}: {}.\n", printable(use.name), join(parts, ", "));
}

// One node's account, without its name, so that nodes with the same account are named together.
std::string account_of(Decision decision) {
    // The reason for a grant or a claim spells it out.
    const bool was_served =
        decision.outcome == StepOutcome::granted || decision.outcome == StepOutcome::claimed;
    if (was_served && !decision.reason.empty()) {
        decision.grant = {};
        decision.ranks = decision.sharers = 0;
    }
    const bool is_undeclared = decision.outcome == StepOutcome::launcher;
    std::vector<std::string> parts{outcome_on_node(decision)};
    if (decision.ranks > 0)
        parts.push_back(count_of(decision.ranks, is_undeclared ? "task" : "rank"));
    parts.push_back(fmt::format("job's quota {}", decision.quota));
    for (const auto& [device, count] : decision.grant.contexts) {
        parts.push_back(fmt::format("{} on {}", count_of(count, "context"), device));
    }
    if (decision.sharers > 1) {
        parts.push_back(
            is_undeclared
                ? fmt::format("variables sized for up to {} ranks on a context", decision.sharers)
                : fmt::format("up to {} ranks on each", decision.sharers));
    }
    for (const auto& [device, count] : decision.grant.qps) {
        parts.push_back(fmt::format("{} on {}", count_of(count, "queue pair"), device));
    }
    if (decision.waited_ms >= 1000)
        parts.push_back(fmt::format("waited {} s", decision.waited_ms / 1000));
    std::string text = printable(join(parts, ", ")) + "\n";
    if (!decision.reason.empty()) text += "    " + printable(decision.reason) + "\n";
    if (!decision.options.empty()) {
        text +=
            "    This would have fitted here: " + printable(join(decision.options, ", or ")) + "\n";
    }
    for (const DeviceUse& use : decision.devices) text += device_line(use);
    return text;
}

// The decisions of one step, or of one launch, on all nodes.
std::string subject_text(std::span<const Decision> step) {
    const Decision& gravest = *std::min_element(
        step.begin(), step.end(),
        [](const auto& a, const auto& b) { return is_graver(a.outcome, b.outcome); });
    std::string text = fmt::format(
        "{} {}.\n  {}, user {}, {}, mode={}{}{}\n", title_of(gravest),
        phrase_for(gravest.outcome, gravest.mode), local_time(gravest.time), user_name(gravest.uid),
        extent_of(gravest), name_of(gravest.mode),
        gravest.partition.empty() ? "" : " in partition " + printable(gravest.partition),
        gravest.mode == Mode::observe ? ": Berth changed nothing" : "");

    std::vector<std::pair<std::string, std::vector<std::string>>> accounts;
    std::map<std::string, size_t> place_of;
    int nodes = 0;
    for (size_t i = 0; i < step.size(); ++i) {
        nodes += i == 0 || step[i].node != step[i - 1].node ? 1 : 0;
        const auto [at, is_new] = place_of.try_emplace(account_of(step[i]), accounts.size());
        if (is_new) accounts.push_back({at->first, {}});
        accounts[at->second].second.push_back(printable(step[i].node));
    }
    for (const auto& [account, names] : accounts) {
        text += fmt::format("  {}: {}", some_of(names, kMostNodesListed), account);
    }
    const auto told =
        std::find_if(step.begin(), step.end(), [](const auto& d) { return !d.verdict.empty(); });
    if (told != step.end()) {
        text += gravest.launch > 0 ? "  Berth told the user:\n" : "  srun told the user:\n";
        for (const auto line : split(told->verdict, "\n"))
            text += "    > " + printable(line) + "\n";
    }
    if (nodes < gravest.nodes && gravest.launch == 0 && gravest.outcome != StepOutcome::launcher) {
        text += fmt::format("  The logs that were read cover {} of its {} nodes.\n", nodes,
                            gravest.nodes);
    }
    return text;
}

}  // namespace

bool StepChoice::matches(const Decision& decision) const {
    if (step.value_or(decision.step) != decision.step) return false;
    if (task) return decision.array_task == fmt::format("{}_{}", job, *task);
    return decision.job == job || decision.array_task.starts_with(fmt::format("{}_", job));
}

Result<StepChoice> parse_step_choice(std::string_view text) {
    const std::string_view whole_job = text.substr(0, text.find('.'));
    const std::string_view job = whole_job.substr(0, whole_job.find('_'));
    const auto id = parse_number<uint32_t>(job);
    const auto task =
        job == whole_job ? std::nullopt : parse_number<uint32_t>(whole_job.substr(job.size() + 1));
    if (id && (task || job == whole_job)) {
        if (whole_job == text) return StepChoice{*id, std::nullopt, task};
        const std::string step = lower_case(text.substr(whole_job.size() + 1));
        if (const auto number = parse_number<uint32_t>(step)) return StepChoice{*id, number, task};
        for (const uint32_t named : {kBatchStep, kInteractiveStep}) {
            if (step_name(0, named) == "0." + step) return StepChoice{*id, named, task};
        }
    }
    return fail(
        "'{}' is not JOB or JOB.STEP, such as 812, 812_5, 812.3 or 812.batch. For part of a "
        "heterogeneous job, `sacct -o JobID,JobIDRaw` gives the number",
        printable(text));
}

std::vector<Decision> in_order(std::vector<Decision> decisions) {
    const auto key = [](const Decision& d) {
        return std::tuple(subject_of(d), d.node.size(), std::string_view(d.node), d.time,
                          d.outcome);
    };
    std::stable_sort(decisions.begin(), decisions.end(),
                     [&](const Decision& a, const Decision& b) { return key(a) < key(b); });
    decisions.erase(std::unique(decisions.begin(), decisions.end()), decisions.end());
    return decisions;
}

std::string explain_text(const std::vector<Decision>& decisions) {
    std::vector<std::string> steps;
    for (auto first = decisions.begin(), end = first; first != decisions.end(); first = end) {
        while (end != decisions.end() && subject_of(*end) == subject_of(*first)) ++end;
        steps.push_back(subject_text({&*first, static_cast<size_t>(end - first)}));
    }
    return join(steps, "\n");
}

std::string explain_json(const std::vector<Decision>& decisions) {
    std::vector<std::string> lines;
    lines.reserve(decisions.size());
    for (const Decision& decision : decisions) lines.emplace_back(trim(to_json(decision)));
    return fmt::format("{{\"version\":{},\"decisions\":[{}]}}\n", kOutputVersion, join(lines, ","));
}

}  // namespace berth::cli

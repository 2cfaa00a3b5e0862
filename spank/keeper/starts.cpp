#include "spank/keeper/starts.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "rendezvous/vote/wording.hpp"
#include "reservation/environment/exports.hpp"
#include "reservation/planner/verbs_budget.hpp"

namespace berth::keeper {
namespace {

std::string summary_of(const LauncherCap& cap) {
    return fmt::format("not declared; it claims what it opens, from a quota of {}",
                       count_of(cap.quota, "context"));
}

Exports exports_of(const Step& step, const LauncherCap& cap, int index) {
    // "Rank 0 of 1" would reach the ranks of an mpirun that the task starts, and defeat the cap.
    // Of more tasks than could fit, a few may open PSM2, which a count of them all would prevent.
    const bool are_ranks = !may_start_ranks(step.shape) && step.facts.local_tasks > 1 &&
                           step.facts.local_tasks <= kMaxSharers * cap.each_hfi;
    return launcher_exports(cap, are_ranks ? std::optional(index) : std::nullopt,
                            step.facts.environment);
}

bool keeps_ucx_off_tcp(const Environment& user) {
    const std::string list = lower_case(lookup(user, "UCX_TLS").value_or("all"));
    const auto names = split(list, "^, ");
    const bool has_tcp = std::ranges::count(names, "tcp") + std::ranges::count(names, "all") > 0;
    return has_tcp == list.starts_with('^');
}

Audience audience_of(const Step& step) {
    const std::string& command = step.shape.command;
    if (!may_start_ranks(step.shape) || !step.job.several_nodes || is_hydra_proxy(command))
        return Audience::ranks;
    return is_open_mpi_daemon(command) ? Audience::open_mpi_daemon : Audience::launcher;
}

}  // namespace

NetworkAdvice network_advice(const Step& step, const RankGrant* grant, int index) {
    if (step.fault) return {};
    const Audience audience = audience_of(step);
    const Environment& user = step.facts.environment;
    // mpirun's own node is not told, as its command line is still to come. One node with such an
    // address does no harm. A container's Open MPI has files that cannot be seen from outside.
    const bool may_tell_open_mpi = audience == Audience::open_mpi_daemon
                                       ? !step.invitation.mpirun_names_interfaces
                                       : !may_start_ranks(step.shape) &&
                                             (step.shape.has_mpi_type || step.pmi) &&
                                             !asks_for_container(user);
    const bool several_nodes =
        may_start_ranks(step.shape) ? step.job.several_nodes : step.shape.nodes > 1;
    NetworkAdvice advice =
        advise_networks({.inventory = step.inventory,
                         .policy = step.policy,
                         .interfaces = step.interfaces,
                         .fabric = step.fabric,
                         .audience = audience,
                         .starts_ranks = may_start_ranks(step.shape),
                         .several_nodes = several_nodes,
                         .may_tell_open_mpi = may_tell_open_mpi,
                         .srun_address = lookup(user, "SLURM_SRUN_COMM_HOST").value_or(""),
                         .has_contexts = step.options.sizes_contexts()},
                        grant, index);
    advice.variables = yielding_to(user, std::move(advice.variables));
    // With no vote, a port that is bad here may be all that another node has.
    if (several_nodes && !step.declared && keeps_ucx_off_tcp(user))
        advice.variables = yielding_to({{"UCX_NET_DEVICES", ""}}, std::move(advice.variables));
    advice.rails = yielding_to(user, std::move(advice.rails));
    return advice;
}

spank::Start launcher_start(const Step& step, const Booking::Capped& capped, int index) {
    Edits edits = exports_of(step, capped.cap, index).edits;
    if (step.job.several_nodes) mark_for_forwarding(edits);
    auto& [set, unset] = edits;
    // Hydra is its ranks' PMI server, and MPICH aborts if it finds a second.
    return {.set = std::move(set),
            .unset = std::move(unset),
            .hides_slurms_pmi = is_hydra_proxy(step.shape.command)};
}

std::vector<std::string> launcher_lines(const Step& step, const Booking::Capped& capped,
                                        const spank::Hello& task) {
    const auto& [cap, fault] = capped;
    const std::string& node = step.facts.node;
    std::vector<std::string> lines;
    if (step.facts.step == kBatchStep && cap.node_has_hfi && step.options.quota > cap.quota) {
        lines.push_back(fmt::format("warning: --hfi-quota={}, but the job has {} on {}",
                                    step.options.quota.value_or(0), count_of(cap.quota, "context"),
                                    node));
    }
    if (step.facts.step == kBatchStep) {
        StepRequest request = unbound_request(step, 1);
        request.locked_memory = task.locked_memory;
        if (const auto shortage = locked_memory_shortage(step.inventory, request))
            lines.push_back(fmt::format("warning: {}: {}", node, *shortage));
    }
    if (task.member == 0 && step.bad_option)
        lines.push_back("warning: " + step.bad_option->message);
    if (task.member == 0 && fault) {
        lines.push_back(vote::fault_line(
            step.name(), fmt::format("on {}, {}", node, fault->message), false, false));
    }
    if (step.options.berth == Switch::verbose)
        lines.push_back(fmt::format("step {} on {}: {}", step.name(), node, summary_of(cap)));
    return lines;
}

Decision launcher_decision(const Step& step, const Booking::Capped& capped) {
    const auto& [cap, fault] = capped;
    if (fault) return {.outcome = StepOutcome::unmanaged, .reason = fault->message};
    Decision decision{.outcome = StepOutcome::launcher, .quota = cap.quota};
    std::vector<std::string> account = exports_of(step, cap, 0).notes;
    // Under `observe` nothing claims, so this is all that is known of what the ranks would get.
    if (may_start_ranks(step.shape) || may_be_parallel(step.shape, step.options)) {
        decision.sharers = cap.sharers;
        if (!cap.shortage.empty()) {
            decision.limit = name_of(Limit::contexts);
            account.insert(account.begin(), cap.shortage);
        }
    }
    decision.reason = account.empty() ? summary_of(cap) : join(account, "; ");
    return decision;
}

spank::Start rank_start(const Step& step, const Grant& grant, const spank::Hello& task) {
    auto [set, unset] = rank_exports(grant, task.local_index, step.facts.environment).edits;
    const RankGrant& rank = grant.ranks[task.local_index];
    NetworkAdvice advice = network_advice(step, &rank, task.local_index);
    set.merge(advice.rails);
    return {.set = std::move(set),
            .unset = std::move(unset),
            .advice = std::move(advice.variables),
            .cpus = grant.binds && rank.cpus != task.mask ? rank.cpus : std::vector<int>{}};
}

}  // namespace berth::keeper

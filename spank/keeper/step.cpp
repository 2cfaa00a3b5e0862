#include "spank/keeper/step.hpp"

#include <algorithm>
#include <set>

#include "common/text.hpp"
#include "reservation/environment/provider.hpp"
#include "reservation/planner/cores.hpp"
#include "spank/step_shape.hpp"

namespace berth::keeper {
namespace {

// srun's clock orders a step alike on all its nodes. It is the user's word, so it is taken only as
// far as clocks and launches can differ.
constexpr int64_t kMostSkewMs = 30'000;

std::vector<int> cores_in(const std::string& list) {
    return parse_ranges(list).value_or(std::vector<int>{});
}

void count_tasks(Step& step) {
    const Environment& environment = step.facts.environment;
    const auto most_in = [&](const char* name) {
        return spank::task_counts(lookup(environment, name).value_or("")).most;
    };
    // The job's, so that the batch step and mpirun's daemons expect the same ranks.
    const int each = std::max(1, spank::count_in(environment, "SLURM_CPUS_PER_TASK", 1));
    const int cpus = step.job.cores * step.inventory.topology.threads_per_core();
    const int in_job = step.facts.step == kBatchStep ? most_in("SLURM_TASKS_PER_NODE")
                                                     : step.invitation.extras.job_tasks;
    step.slots = std::max(1, in_job > 0 ? std::min(in_job, cpus) : step.job.cores / each);
    step.most_tasks = may_start_ranks(step.shape) ? std::max(in_job, step.slots)
                                                  : most_in("SLURM_STEP_TASKS_PER_NODE");
}

}  // namespace

Step read_step(spank::StepFacts facts, int64_t now_ms) {
    const SitePolicy site(facts.policy);
    Step step{.facts = std::move(facts), .policy_errors = site.errors(), .policy = site.in("")};
    Environment& environment = step.facts.environment;
    step.invitation = spank::invitation_in(environment);

    environment = spank::users_environment(std::move(environment));
    step.shape = spank::shape_of(step.facts, step.invitation);
    if (const auto options = resolve_options(step.facts.options, environment)) {
        step.options = *options;
    } else {
        step.bad_option = options.error();
    }
    step.queued_ms = std::clamp(step.invitation.extras.started_ms.value_or(now_ms),
                                now_ms - kMostSkewMs, now_ms);
    step.job = {.id = step.facts.job,
                .uid = step.facts.uid,
                .cores = static_cast<int>(cores_in(step.facts.job_cores).size()),
                .several_nodes = step.facts.nodes > 1 || environment.contains("SLURM_HET_SIZE") ||
                                 spank::count_in(environment, "SLURM_JOB_NUM_NODES", 1) > 1};
    return step;
}

void classify(Step& step) {
    step.declared = is_declared(step.shape, step.options);
    step.managed = spank::is_managed(step.policy, step.options);
    step.pmi = may_be_parallel(step.shape, step.options) &&
               spank::uses_berth_pmi(step.shape, step.policy, step.options);
    step.votes = spank::votes(step.shape, step.policy, step.options, step.invitation);
    step.uses_provider = spank::uses_provider(step.policy, step.options);
    if (step.uses_provider) {
        step.provider_notes = provider_exports(step.facts.environment).notes;
        step.facts.environment = on_provider(std::move(step.facts.environment));
    }
    count_tasks(step);
}

bool several_nodes_needs_proof(const Step& step) {
    const long long usable = usable_contexts(step.inventory, step.policy);
    const bool share_binds = step.policy.borrow == Borrow::no ||
                             (step.policy.borrow == Borrow::need && step.options.quota);
    return share_binds && step.job.several_nodes && step.facts.nodes <= 1 && usable > 0 &&
           usable * step.job.cores < step.inventory.schedulable_cores;
}

int expected_ranks(const Step& step) {
    if (!may_start_ranks(step.shape))
        return std::clamp(step.facts.local_tasks, 1, kMaxRanksPerNode);
    if (step.facts.step != kBatchStep) return step.slots;
    const auto counts =
        spank::task_counts(lookup(step.facts.environment, "SLURM_TASKS_PER_NODE").value_or(""));
    return counts.first_node > 0 ? std::min(counts.first_node, kMaxRanksPerNode) : step.slots;
}

StepRequest unbound_request(const Step& step, int ranks) {
    const bool starts_ranks = may_start_ranks(step.shape);
    const int job_nodes =
        std::max(spank::count_in(step.facts.environment, "SLURM_JOB_NUM_NODES", 1),
                 step.job.several_nodes ? 2 : 1);
    StepRequest request = plain_request(ranks, 0, starts_ranks ? job_nodes : step.shape.nodes);
    if (!starts_ranks) request.world = std::max(step.shape.tasks, ranks);
    request.step = step.facts.step;
    request.options = step.options;
    request.options.progress_cores.reset();
    request.cores = cores_in(starts_ranks ? step.facts.job_cores : step.facts.step_cores);
    if (request.cores.empty()) request.cores = cores_in(step.facts.job_cores);
    request.own_allocation = step.invitation.own_allocation;
    request.environment = step.facts.environment;
    request.fabric = step.fabric;
    request.queued_ms = step.queued_ms;
    request.ranks_elsewhere = step.most_tasks;
    return request;
}

StepRequest make_request(const Step& step, const std::vector<spank::Hello>& tasks) {
    StepRequest request = unbound_request(step, 0);
    request.options = step.options;
    request.job_key = step.invitation.job_key;
    request.cpus_per_task = std::max(1, step.facts.cpus_per_task);
    request.locked_memory = tasks.front().locked_memory;

    // A mask that leaves out some of the step's CPUs is one that Slurm or the user chose. A rank
    // that is alone has nobody to divide them with.
    const bool keeps_masks = step.invitation.flags.cpu_bind ||
                             (tasks.size() == 1 && step.options.progress_cores.value_or(0) == 0);
    const std::vector<int> allocated = cpus_of(step.inventory.topology, request.cores);
    std::vector<int> reachable;
    std::set_intersection(allocated.begin(), allocated.end(), step.own_cpus.begin(),
                          step.own_cpus.end(), std::back_inserter(reachable));
    std::set<int> cpuset;
    for (const spank::Hello& task : tasks) {
        const bool chosen = keeps_masks || !std::includes(task.mask.begin(), task.mask.end(),
                                                          reachable.begin(), reachable.end());
        request.ranks.push_back({task.rank, chosen ? task.mask : std::vector<int>{}, task.gpus});
        cpuset.insert(task.mask.begin(), task.mask.end());
        if (chosen) cpuset.insert(reachable.begin(), reachable.end());
    }
    request.cpuset.assign(cpuset.begin(), cpuset.end());
    return request;
}

}  // namespace berth::keeper

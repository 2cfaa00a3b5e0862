#include "spank/keeper/step.hpp"

#include <algorithm>
#include <set>

#include "common/affinity.hpp"
#include "reservation/environment/marks.hpp"
#include "reservation/ledger/ledger.hpp"
#include "reservation/planner/cores.hpp"
#include "spank/keeper/facts.hpp"
#include "spank/step_shape.hpp"

namespace berth::keeper {
namespace {

std::vector<int> cores_in(const std::string& list) {
    return parse_ranges(list).value_or(std::vector<int>{});
}

Result<> find_inventory(Step& step) {
    if (auto prepared = prepare_state_folder(step.policy.state_dir); !prepared) return prepared;
    auto devices = read_devices();
    if (!devices) return pass_on(devices);
    const auto facts = node_facts(step.policy.state_dir, step.facts.node, *devices);
    if (!facts) return pass_on(facts);
    step.inventory = make_inventory(step.facts.node, std::move(*devices), *facts);
    return {};
}

// The environment may say that the job has several nodes. Only where that would raise its quota
// does the controller have to confirm it.
bool claim_needs_proof(const Step& step) {
    long long usable = 0;
    for (const Device& device : step.inventory.devices)
        usable += usable_contexts(device, step.policy);
    return step.job.several_nodes && step.facts.nodes <= 1 && usable > 0 &&
           usable * step.job.cores < step.inventory.schedulable_cores;
}

Result<> find_job(Step& step, const SitePolicy& site) {
    const spank::StepFacts& facts = step.facts;
    step.job = {.id = facts.job,
                .uid = facts.uid,
                .cores = static_cast<int>(cores_in(facts.job_cores).size()),
                .several_nodes = facts.nodes > 1 || facts.environment.contains("SLURM_HET_SIZE") ||
                                 spank::count_in(facts.environment, "SLURM_JOB_NUM_NODES", 1) > 1};
    if (step.job.cores == 0) return fail("Slurm names no cores for job {}", facts.job);
    if (!site.depends_on_partition() && step.policy.gres.empty() && !claim_needs_proof(step))
        return {};

    const auto known = job_facts(step.policy.state_dir, facts.node, facts.job);
    if (!known) return pass_on(known);
    step.partition = known->partition;
    step.policy = site.in(known->partition);
    step.job.several_nodes = known->several_nodes;
    step.job.gres = amount_on(known->gres, step.policy.gres);
    return {};
}

}  // namespace

Step study_step(spank::StepFacts facts) {
    const SitePolicy site(facts.policy);
    facts.environment = without_exports(std::move(facts.environment));
    Step step{.facts = std::move(facts),
              .policy_errors = site.errors(),
              .policy = site.in(""),
              .own_cpus = berth::own_cpus()};
    step.invitation = spank::invitation_in(step.facts.environment);
    step.facts.environment.erase(spank::kInvitationVariable);
    step.shape = spank::shape_of(step.facts, step.invitation);
    if (const auto options = resolve_options(step.facts.options, step.facts.environment)) {
        step.options = *options;
    } else {
        step.bad_option = options.error();
    }
    const auto known = find_inventory(step).and_then([&] { return find_job(step, site); });
    if (!known) {
        step.fault = known.error();
        // The user's word for the partition is better than none, now that no quota rests on it.
        step.policy = site.in(lookup(step.facts.environment, "SLURM_JOB_PARTITION").value_or(""));
    }
    step.parallel = is_parallel(step.shape, step.options);
    step.managed = spank::is_managed(step.policy, step.options);
    step.pmi = step.parallel && spank::uses_berth_pmi(step.policy, step.options);
    return step;
}

StepRequest make_request(const Step& step, const std::vector<spank::Hello>& tasks) {
    StepRequest request{.step = step.facts.step,
                        .nodes = step.shape.nodes,
                        .world = step.shape.tasks,
                        .options = step.options,
                        .job_key = step.invitation.job_key,
                        .cores = cores_in(step.facts.step_cores),
                        .cpus_per_task = std::max(1, step.facts.cpus_per_task),
                        .overlaps = step.invitation.flags.overlap,
                        .own_allocation = step.invitation.own_allocation,
                        .locked_memory = tasks.front().locked_memory,
                        .environment = step.facts.environment};
    if (request.cores.empty()) request.cores = cores_in(step.facts.job_cores);

    // A mask that leaves out some of the step's CPUs is one that Slurm or the user chose.
    const std::vector<int> allocated = cpus_of(step.inventory.topology, request.cores);
    std::vector<int> reachable;
    std::set_intersection(allocated.begin(), allocated.end(), step.own_cpus.begin(),
                          step.own_cpus.end(), std::back_inserter(reachable));
    std::set<int> cpuset;
    for (const spank::Hello& task : tasks) {
        const bool chosen =
            step.invitation.flags.cpu_bind ||
            !std::includes(task.mask.begin(), task.mask.end(), reachable.begin(), reachable.end());
        request.ranks.push_back({task.rank, chosen ? task.mask : std::vector<int>{}, task.gpus});
        cpuset.insert(task.mask.begin(), task.mask.end());
        if (chosen) cpuset.insert(reachable.begin(), reachable.end());
    }
    request.cpuset.assign(cpuset.begin(), cpuset.end());
    return request;
}

}  // namespace berth::keeper

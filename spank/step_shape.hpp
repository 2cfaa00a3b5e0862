// How a step is treated. srun and every node must come to the same answers.
#pragma once

#include "reservation/planner/policy.hpp"
#include "reservation/planner/step_kind.hpp"
#include "spank/invitation.hpp"
#include "spank/protocol.hpp"
#include "spank/slurm_text.hpp"

namespace berth::spank {

inline bool has_mpi_type(const Environment& environment) {
    return lookup(environment, "SLURM_MPI_TYPE").value_or("none") != "none";
}

// An srun that sends no time says nothing of the user's choice either.
inline bool declines_pmi(const Environment& environment, const InvitationExtras& extras) {
    return extras.started_ms && extras.chose_mpi_type && !has_mpi_type(environment);
}

// The variables count all the components of a heterogeneous step.
inline StepShape shape_of(const StepFacts& facts, const Invitation& invitation) {
    return {.step = facts.step,
            .command = facts.command,
            .pty = invitation.flags.pty,
            .external_launcher = invitation.flags.external_launcher,
            .has_mpi_type = has_mpi_type(facts.environment),
            .chose_mpi_type = invitation.extras.chose_mpi_type,
            .declines_pmi = declines_pmi(facts.environment, invitation.extras),
            .runs_mpi = invitation.extras.runs_mpi,
            .own_allocation = invitation.own_allocation,
            .nodes = std::max(facts.nodes, count_in(facts.environment, "SLURM_STEP_NUM_NODES", 1)),
            .tasks = std::max(facts.local_tasks,
                              count_in(facts.environment, "SLURM_STEP_NUM_TASKS", 1))};
}

inline bool is_managed(const Policy& policy, const Options& options) {
    return policy.mode == Mode::enforce ||
           (policy.mode == Mode::manage && options.berth != Switch::off);
}

inline bool uses_provider(const Policy& policy, const Options& options) {
    return options.fabric == true && is_managed(policy, options);
}

// For a step that may be parallel. One that is not managed has Berth's PMI only if it asks.
inline bool uses_berth_pmi(const StepShape& shape, const Policy& policy, const Options& options) {
    if (fabric_brings_pmi(shape, options)) return true;
    return options.pmi.value_or(policy.pmi_by_default && is_managed(policy, options) &&
                                (!shape.declines_pmi || is_declared(shape, options)));
}

inline bool votes(const StepShape& shape, const Policy& policy, const Options& options,
                  const Invitation& invitation) {
    const bool parallel = may_be_parallel(shape, options);
    if (parallel && uses_berth_pmi(shape, policy, options)) return true;
    if (is_declared(shape, options)) return is_managed(policy, options) || invitation.expects_votes;
    return parallel && invitation.expects_votes && !invitation.extras.started_ms;
}

// The user's word.
inline std::optional<std::string> partition_in(const Environment& environment) {
    return lookup(environment, "SLURM_JOB_PARTITION");
}

}  // namespace berth::spank

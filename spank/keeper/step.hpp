// One step on this node, as the keeper has worked it out before any task arrives.
#pragma once

#include "common/subprocess.hpp"
#include "reservation/inventory/interfaces.hpp"
#include "reservation/planner/planner.hpp"
#include "reservation/planner/step_kind.hpp"
#include "spank/invitation.hpp"
#include "spank/protocol.hpp"

namespace berth::keeper {

struct Step {
    spank::StepFacts facts;  // Its environment is the user's own, without Berth's exports.
    // Under --berth-fabric, it has the provider's variables, and these say what they replaced.
    std::vector<std::string> provider_notes;
    int exit_notice = -1;  // The file of exit_notice.hpp, if slurmstepd has sent one.
    spank::Invitation invitation;
    StepShape shape;
    Options options;
    std::optional<Error> bad_option;
    std::vector<std::string> policy_errors;
    std::string partition;  // Only if the policy depends on it.
    Policy policy;
    Job job;
    Inventory inventory;
    std::vector<Interface> interfaces;
    bool has_other_fabric = false;  // One that Berth knows nothing of, so no choice can be made.
    std::optional<FabricChoice> fabric;  // If srun has named one.
    std::optional<Error> fault;  // Why the policy, the job or the inventory is not to be relied on.
    std::vector<int> own_cpus;   // Those that slurmd may use.

    int64_t queued_ms = 0;  // Its place among those that wait.
    int slots = 1;          // The ranks that an mpirun would start here if it filled the job.
    int most_tasks = 1;     // The most ranks on any node: the step's, or for an mpirun the job's.

    bool declared = false;
    bool managed = false;
    bool pmi = false;
    bool uses_provider = false;
    bool votes = false;  // Berth's PMI gathers its nodes by the vote, even if it reserves nothing.

    std::string name() const { return step_name(facts.job, facts.step); }
    Identity user() const { return {facts.uid, facts.gid, facts.groups}; }
    // Whether the ledger has a part in it. Under `observe`, that is a ledger of its own.
    bool recorded() const { return managed || policy.mode == Mode::observe; }
    bool reserves() const { return declared && managed; }
};

// All that follows from the facts alone. `now_ms` is Unix time.
Step read_step(spank::StepFacts facts, int64_t now_ms);

// Sets how the step is treated, once its policy and its job are known.
void classify(Step& step);

// The environment may say that the job has several nodes. Only where that would raise a bound on
// the job does the controller have to confirm it.
bool several_nodes_needs_proof(const Step& step);

// `tasks` are all of this node's, in local order.
StepRequest make_request(const Step& step, const std::vector<spank::Hello>& tasks);

// For `ranks` ranks that Berth does not bind: those that the step is likely to have or to start, or
// those of a launch that claims.
StepRequest unbound_request(const Step& step, int ranks);
int expected_ranks(const Step& step);

}  // namespace berth::keeper

// One step on this node, as the keeper has worked it out before any task arrives.
#pragma once

#include "common/subprocess.hpp"
#include "reservation/planner/launcher.hpp"
#include "spank/invitation.hpp"
#include "spank/protocol.hpp"

namespace berth::keeper {

struct Step {
    spank::StepFacts facts;  // Its environment is the user's own, without Berth's exports.
    spank::Invitation invitation;
    StepShape shape;
    Options options;
    std::optional<Error> bad_option;
    std::vector<std::string> policy_errors;
    std::string partition;  // Only if the policy had to know it.
    Policy policy;
    Job job;
    Inventory inventory;
    std::optional<Error> fault;  // Why the policy, the job or the inventory is not to be relied on.
    std::vector<int> own_cpus;   // Those that slurmd may use.

    bool parallel = false;
    bool managed = false;
    bool pmi = false;

    std::string name() const { return step_name(facts.job, facts.step); }
    Identity user() const { return {facts.uid, facts.gid, facts.groups}; }
    // Whether the ledger has a part in it. Under `observe`, that is a ledger of its own.
    bool recorded() const { return managed || policy.mode == Mode::observe; }
    bool votes() const { return parallel && (managed || pmi || invitation.expects_votes); }
};

Step study_step(spank::StepFacts facts);

// `tasks` are all of this node's, in local order. A launcher's request needs only one.
StepRequest make_request(const Step& step, const std::vector<spank::Hello>& tasks);

}  // namespace berth::keeper

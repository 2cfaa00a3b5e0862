#include "spank/keeper/claim_plan.hpp"

#include "common/text.hpp"
#include "reservation/environment/exports.hpp"
#include "reservation/environment/opx_settings.hpp"
#include "reservation/environment/provider.hpp"
#include "reservation/environment/psm2_settings.hpp"
#include "spank/keeper/booking.hpp"

namespace berth::keeper {
namespace {

constexpr const char* kOpenMpiKey = "OMPI_MCA_orte_precondition_transports";
constexpr const char* kOpxKey = "FI_OPX_UUID";

std::string key_from(const std::string& seed) {
    return fmt::format("{:016x}{:016x}", fingerprint("1" + seed), fingerprint("2" + seed));
}

// PRRTE numbers the jobs of one mpirun after an @.
std::string family_of(const std::string& pmix_namespace) {
    return pmix_namespace.substr(0, pmix_namespace.rfind('@'));
}

// What one mpirun gives all its ranks on all nodes, spawned ones too, and no other mpirun does.
std::optional<std::string> mpirun_identity(const ClaimRequest& claim) {
    if (!claim.control_port.empty()) return claim.control_port;
    if (!claim.sent.contains("OMPI_COMM_WORLD_SIZE")) return lookup(claim.sent, "I_MPI_HYDRA_UUID");
    const std::string name = lookup(claim.sent, "PMIX_NAMESPACE").value_or("");
    return name.find('@') != name.npos ? family_of(name) : lookup(claim.sent, kOpenMpiKey);
}

}  // namespace

StepRequest request_for(const Step& step, const LaunchShape& shape, const ClaimRequest& claim) {
    StepRequest request = unbound_request(step, shape.ranks);
    request.asking = claim.call == ClaimRequest::Call::library ? Asking::qps : Asking::contexts;
    request.environment = claim.user;
    request.world = shape.world.value_or(request.world);
    if (shape.launcher != 0) {
        // An mpirun is given all of the job's cores, so its part goes by its ranks. With
        // SLURM_OVERLAP, the user means to start another on the same slots.
        const bool overlaps =
            claim.user.contains("SLURM_OVERLAP") && !step.invitation.extras.launcher_set_overlap;
        request.part =
            Fraction{shape.ranks, std::max(step.slots, shape.ranks) * (overlaps ? 2 : 1)};
        request.nodes = std::max(request.nodes, step.job.several_nodes ? 2 : 1);
    }
    if (claim.caller == ClaimRequest::Caller::berth_fabric)
        request.environment["FI_PROVIDER"] = kProviderName;
    if (claim.library == HfiLibrary::opx) {
        request.environment["FI_PROVIDER"] = "opx";
        request.options.rails.reset();
        request.multi_ep = !claim.can_share;
    }
    if (claim.call != ClaimRequest::Call::open) return request;
    request.multi_ep = claim.is_private();
    if (!claim.multi_ep) {
        request.options.endpoints.reset();
    } else if (claim.caller == ClaimRequest::Caller::ofi_btl) {
        request.options.endpoints = std::max(request.options.endpoints.value_or(1), 2);
    }
    return request;
}

bool may_stay_on_node(const Step& step, const LaunchShape& shape, const StepRequest& request,
                      ClaimRequest::Caller caller) {
    if (request.asking == Asking::qps)
        return shape.launcher != 0 ? shape.world == shape.ranks : step.shape.nodes == 1;
    if (step.options.asks_for_contexts() && step.options.contexts != 0) return false;
    const bool may_have_none = step.options.contexts == 0 || idle_cap(step).contexts() == 0;
    // Intel MPI cannot start on an endpoint that has no context.
    if (caller != ClaimRequest::Caller::program && !may_have_none) return false;
    if (step.declared && shape.launcher == 0) return step.shape.nodes == 1;
    // A program that Berth knows nothing about may be the client of a server elsewhere.
    return request.nodes == 1 && (shape.world == shape.ranks || may_have_none);
}

bool may_open_several(const ClaimRequest& claim) {
    if (claim.user.contains("PSM2_MULTI_EP")) return psm2_settings_in(claim.user).multi_ep;
    return claim.caller == ClaimRequest::Caller::libfabric && claim.is_unknown;
}

bool wants_multi_ep(const Situation& at, StepRequest request, const ClaimRequest& claim) {
    if (request.options.endpoints > 1) return true;
    const bool is_btl = claim.caller == ClaimRequest::Caller::ofi_btl;
    if (is_btl || may_open_several(claim)) {
        request.multi_ep = true;
        if (is_btl) request.options.endpoints = 2;
        return limit_on(at, request, When::now) == Limit::none;
    }
    const Plan plan = plan_step(at, request);
    return plan.outcome && plan.outcome->sharers() == 1;
}

bool cannot_share(const Grant& grant, const ClaimRequest& claim) {
    return grant.sharers() > 1 &&
           (claim.is_private() ||
            (claim.library == HfiLibrary::opx && opx_settings_in(claim.sent).sharing == false) ||
            (claim.call == ClaimRequest::Call::init && may_open_several(claim)));
}

std::string launch_name(const Step& step, const LaunchShape& shape) {
    return (shape.launcher != 0 ? "an mpirun in step " : "step ") + step.name();
}

std::vector<std::string> refusal_lines(const Step& step, const LaunchShape& shape,
                                       const Refusal& refusal, int waited_seconds) {
    std::vector<std::string> options;
    for (const std::string& option : refusal.options) {
        // It is for mpirun to place its ranks, whatever the job asked of Slurm.
        if (shape.launcher == 0 || !option.starts_with("--ntasks-per-node"))
            options.push_back(option);
    }
    if (refusal.busy) {
        options.emplace_back(waited_seconds > 0 ? "again later" : "--berth-wait=300");
    } else {
        if (shape.launcher != 0 && refusal.max_ranks > 0) {
            options.insert(options.begin(),
                           fmt::format("at most {} on {}", count_of(refusal.max_ranks, "rank"),
                                       step.facts.node));
        }
        options.push_back("--exclude=" + step.facts.node);
    }
    return {fmt::format("{} refused{}: {}", launch_name(step, shape),
                        waited_seconds > 0 ? fmt::format(" after {} s", waited_seconds) : "",
                        refusal.reason),
            fmt::format("try {}.{}{}", join(options, ", or "), refusal.for_admin.empty() ? "" : " ",
                        refusal.for_admin)};
}

Environment missing_open_mpi_key(const ClaimRequest& claim) {
    const auto name = lookup(claim.sent, "PMIX_NAMESPACE");
    if (!name || claim.sent.contains(kOpenMpiKey) || claim.caller != ClaimRequest::Caller::program)
        return {};
    return {{kOpenMpiKey, key_variables(key_from(family_of(*name))).at(kOpenMpiKey)}};
}

std::string provider_key(const Step& step, const LaunchShape& shape, const ClaimRequest& claim) {
    if (step.options.job_key) return *step.options.job_key;
    const auto identity = shape.launcher != 0 ? mpirun_identity(claim) : std::nullopt;
    if (identity) return key_from(fmt::format("{} {}", step.facts.uid, *identity));
    // srun made one for all the step's nodes, and the step is this launch or its daemons.
    const bool is_steps =
        shape.launcher == 0 ? !may_start_ranks(step.shape) : is_part_of_mpirun(step.shape.command);
    if (is_steps && !step.invitation.job_key.empty()) return step.invitation.job_key;
    return key_from(fmt::format("{} {} {}", step.facts.uid, step.name(), shape.launcher));
}

Exports missing_opx_key(const Step& step, const LaunchShape& shape, const ClaimRequest& claim) {
    const auto key = [&](const std::string& seed) {
        return Edits{{{kOpxKey, key_from(fmt::format("{} {}", step.facts.uid, seed))}}};
    };
    if (const auto own = lookup(claim.user, kOpxKey)) {
        if (is_opx_key(*own)) return {};
        return {key(*own),
                {fmt::format("warning: OPX takes only 1 to 32 hexadecimal digits, so your {}={} is "
                             "replaced by a key that is made from it",
                             kOpxKey, printable(own->substr(0, 100)))}};
    }
    if (step.options.job_key) return {{{{kOpxKey, *step.options.job_key}}}};
    // Slurm's tasks have their step's key. Others keep OPX's default, which is the job's number,
    // as a client and its server on one node need the same.
    const auto identity = shape.launcher != 0 ? mpirun_identity(claim) : std::nullopt;
    return identity ? Exports{key(*identity)} : Exports{};
}

}  // namespace berth::keeper

// What a launch that claims asks of the planner, and what its user is told.
#pragma once

#include "spank/keeper/claim_request.hpp"
#include "spank/keeper/step.hpp"

namespace berth::keeper {

StepRequest request_for(const Step& step, const LaunchShape& shape, const ClaimRequest& claim);

// Whether all its ranks are on this node, so that it can do without the fabric if it has to.
bool may_stay_on_node(const Step& step, const LaunchShape& shape, const StepRequest& request,
                      ClaimRequest::Caller caller);

// The user has said so, or it is a program of libfabric's and no MPI, which would open only one.
bool may_open_several(const ClaimRequest& claim);

// libpsm2 reads PSM2_MULTI_EP once, as it starts, and then shares no context. libfabric turns it on
// unless it is set. So it is on where the ranks would not share anyway, or must have several
// endpoints and can. OPX has no such variable, and is held to the same choice.
bool wants_multi_ep(const Situation& at, StepRequest request, const ClaimRequest& claim);

// A script may turn sharing off after its step was granted contexts to share, or its OPX may have
// none.
bool cannot_share(const Grant& grant, const ClaimRequest& claim);

// "step 812.3", or "an mpirun in step 812.batch".
std::string launch_name(const Step& step, const LaunchShape& shape);

std::vector<std::string> refusal_lines(const Step& step, const LaunchShape& shape,
                                       const Refusal& refusal, int waited_seconds);

// Open MPI 5 cannot use PSM2 without a key, and its mpirun does not always make one. This one is
// the same for a launch's ranks on all nodes, and for those that they spawn.
Environment missing_open_mpi_key(const ClaimRequest& claim);

// The key for a launch's ranks on Berth's provider, which reach each other over PSM2 only if they
// have the same. It is the same on all their nodes and for ranks that they spawn, and no other
// launch's.
std::string provider_key(const Step& step, const LaunchShape& shape, const ClaimRequest& claim);

// By default all launches of a job have one key under OPX, and so join each other's contexts. An
// mpirun gets one of its own, unless its user has chosen one that OPX takes.
Exports missing_opx_key(const Step& step, const LaunchShape& shape, const ClaimRequest& claim);

}  // namespace berth::keeper

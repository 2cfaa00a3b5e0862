// What a process may use of its node. All of its endpoints and native handles share one claim and
// one budget, whether they belong to a job or opened alone.
#pragma once

#include <memory>

#include "runtime/allowance.hpp"

namespace berth::runtime {

struct ProcessResources {
    RuntimeSettings settings;
    Identity identity;
    RankAllowance allowance;
    std::shared_ptr<transport::Budget> budget;  // The claim lasts as long as this.
};

// What the environment says, before anything is asked of the node.
struct Given {
    RuntimeSettings settings;
    std::optional<RankGrant> grant;
};
FaultOr<Given> read_given(const Environment& environment);

// Claims, which may wait. `caller` tells the keeper who asks, and may be null.
FaultOr<ProcessResources> take_holdings(const Given& given, const Identity& identity,
                                        const Environment& environment,
                                        const char* caller = nullptr);

}  // namespace berth::runtime

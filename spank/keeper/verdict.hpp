// What a node makes of srun's order, or of its silence. Whatever the agent says, a task starts
// only if root holds a grant for it, or has found no shortage.
#pragma once

#include "rendezvous/vote/messages.hpp"
#include "spank/keeper/booking.hpp"

namespace berth::keeper {

// A node gives up on srun this much later than srun gives up on a node.
inline constexpr int kSrunGraceSeconds = 5;

struct Verdict {
    vote::Order order;           // admit, unmanaged or refuse.
    std::optional<Grant> grant;  // With `admit`, if the step reserves.
    bool srun_has_spoken = true;
};

// Where this node stands in the vote.
struct Standing {
    std::optional<Result<Plan>> attempt;  // The last one. None for a step that reserves nothing.
    bool holds_grant = false;

    const Refusal* refusal() const;
};

vote::Ballot ballot_for(const Step& step, const Standing& standing, int member, int round);

// The order that a node gives itself when it cannot hear srun.
vote::Order order_alone(const Step& step, const std::string& why);

Verdict verdict_for(const Step& step, const Standing& standing, vote::Order order,
                    bool srun_has_spoken);

// The log's account of it.
Decision decision_for(const Standing& standing, const Verdict& verdict);

}  // namespace berth::keeper

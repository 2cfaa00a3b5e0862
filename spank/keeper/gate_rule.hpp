// Whether the gate of `mode=enforce` lets a process open a context.
#pragma once

#include "spank/keeper/booking.hpp"

namespace berth::keeper {

struct GateQuestion {
    Opening opening;
    std::function<bool(const Opening&)> is_still_open;

    // A program that goes round the hook has no claim, so the gate makes one for it: for as many
    // contexts as the step's variables allow, and in this entry. 0 in a step that holds a grant.
    int may_claim = 0;
    StepEntry claim;
};

struct GateAnswer {
    bool passes = false;
    int limit = 0;  // What the job was promised, was granted or has claimed of that HFI.
    std::optional<Resources> first_claim;  // If the gate has made a new claim.
};

Result<GateAnswer> ask_gate(const Step& step, Storage& storage, const GateQuestion& question);

}  // namespace berth::keeper

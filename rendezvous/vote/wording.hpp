// What srun tells the user about a vote. The lines depend on the ballots alone, never on the order
// in which they came.
#pragma once

#include "rendezvous/vote/tally.hpp"

namespace berth::vote {

// `refusing` are all busy, or all can never fit.
std::vector<std::string> refusal_lines(const TallySetup& setup,
                                       const std::vector<const Ballot*>& refusing, int members,
                                       int waited_seconds);

// Each kind of note once, and with `verbose` each node's grant.
std::vector<std::string> admission_lines(const TallySetup& setup,
                                         const std::vector<const Ballot*>& ballots);

// The step is refused if it uses Berth's PMI or the policy is closed. Otherwise it runs unmanaged.
std::string fault_line(const std::string& step_name, const std::string& fault, bool pmi,
                       bool fail_closed);

// " (and 2 more nodes)", or nothing.
std::string others_too(size_t count);

}  // namespace berth::vote

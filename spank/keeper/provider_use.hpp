// Whether the MPI launches of a step under --berth-fabric took the provider, and what their user is
// told if not. Rank 0 stands for its launch, so that there is one line for all its nodes.
//
// A rank that exits in good order prints the line itself. One that aborts or is killed cannot, so
// its line is owed from its start, and slurmstepd prints what is still owed as the step ends.
#pragma once

#include <deque>

#include "spank/keeper/claim_request.hpp"

namespace berth::keeper {

// Past these, the oldest are forgotten.
inline constexpr size_t kMaxProviderUsers = kMaxClaimRanks;
inline constexpr size_t kMaxWitnessedRanks = 1024;

class ProviderUse {
  public:
    // `notes` are for the step's first MPI launch to print.
    explicit ProviderUse(std::vector<std::string> notes) : notes_(std::move(notes)) {}

    // Takes note of any request. Returns the answer if it is the witness's.
    std::optional<ClaimAnswer> hear(const Process& process, const ClaimRequest& request);

    // Empty if no line is owed.
    std::string owed() const;

  private:
    struct Rank {
        Process process;
        std::string line;  // Empty once it has been printed.
        std::string line_if_opened;
    };

    std::vector<std::string> notes_;
    std::deque<Process> users_;
    std::deque<Rank> doubtful_;  // Those that have not exited, and may be off the provider.
};

}  // namespace berth::keeper

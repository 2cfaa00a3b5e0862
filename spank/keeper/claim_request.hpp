// The keeper's side of runtime/claim/protocol.h. All of a request is the user's word.
#pragma once

#include "reservation/environment/exports.hpp"
#include "reservation/ledger/processes.hpp"

namespace berth::keeper {

// Six times what eight ranks on each of an HFI's 160 contexts come to.
inline constexpr int kMaxClaimRanks = 8192;

struct ClaimRequest {
    enum class Call { init, open, close, library, mpi_start, mpi_exit, mpi_unused };
    enum class Caller { program, libfabric, ofi_btl, berth_fabric };

    Call call = Call::init;
    Caller caller = Caller::program;
    bool is_unknown = false;  // Neither an MPI nor libberth calls.
    uint32_t key_hash = 0;
    Environment sent;  // As the process has them.
    Environment user;  // Without Berth's own.

    HfiLibrary library = HfiLibrary::psm2;
    bool can_share = true;     // OPX cannot before libfabric 2.2.
    bool multi_ep = false;     // The process may open several endpoints, and then shares none.
    std::string control_port;  // Of the Hydra that started it.
    std::string mpi_prefix;    // Of the variables that its MPI reads.
    std::string mpi_device;    // Of an MPICH that has no libfabric.

    bool is_private() const { return multi_ep || !can_share; }
    bool is_witness() const {
        return call == Call::mpi_start || call == Call::mpi_exit || call == Call::mpi_unused;
    }
};

// `exported` is what Berth gave the step's tasks on this node. A launcher may have replaced the
// marks that go with those by another node's.
Result<ClaimRequest> parse_claim_request(std::string_view packet, const Environment& exported);

struct ClaimAnswer {
    Edits edits;
    std::vector<std::string> say;
    std::optional<int> wait_seconds;  // Another answer follows.
    bool fails = false;
    int exit_code = 0;
    bool aborts = false;  // Through Hydra, before it exits.
};

std::string to_packet(const ClaimAnswer& answer);

// What the kernel says of the sender.
struct Claimant {
    Process process;
    std::vector<int> mask;
    std::optional<int> task;  // The local index of the task that it is, or descends from.
    pid_t parent = 0;
    std::optional<Ancestor> launcher;  // The nearest part of an mpirun above it.
};

// Nothing if the process is not of the step. `tasks` are the step's, by local index.
std::optional<Claimant> place_claimant(const std::vector<Ancestor>& ancestry, pid_t stepd,
                                       const std::vector<pid_t>& tasks);

// The ranks on this node that were started together.
struct LaunchShape {
    pid_t launcher = 0;  // 0: Slurm started them, or nothing is known to have.
    int ranks = 1;
    std::optional<int> world;

    bool operator==(const LaunchShape&) const = default;
};

// `tasks` is how many of the step's tasks may be ranks.
LaunchShape shape_of_launch(const Claimant& claimant, const ClaimRequest& request, int tasks);

}  // namespace berth::keeper

// What srun tells the nodes of a step, in a variable that survives every --export.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <chrono>
#include "common/codec.hpp"
#include "common/environment.hpp"
#include "rendezvous/vote/messages.hpp"

namespace berth::spank {

inline constexpr const char* kInvitationVariable = "SLURM_BERTH_INVITATION";

// Options of srun's own that SPANK does not show.
struct SrunFlags {
    bool pty = false;
    bool overlap = false;
    bool cpu_bind = false;
    bool external_launcher = false;
    int job = 0;  // That the step is to run in. 0: srun makes one.

    BERTH_FIELDS(pty, overlap, cpu_bind, external_launcher, job)
};

// `arguments` are srun's own, without the command.
SrunFlags srun_flags(const std::vector<std::string>& arguments, const Environment& environment);

// Unix time, by which steps and launches take their turns.
inline int64_t now_ms() {
    return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

// These travel in variables of their own, so that an srun and a node can differ in having them.
inline constexpr const char* kExtrasVariable = "SLURM_BERTH_EXTRAS";
inline constexpr const char* kInterfacesVariable = "SLURM_BERTH_MPIRUN_NAMES_INTERFACES";

struct InvitationExtras {
    // Unix time. An srun that sends none awaits the votes of every step that may be parallel.
    std::optional<int64_t> started_ms;
    bool chose_mpi_type = false;
    int job_tasks = 0;  // The most that the allocation has on one node. 0: not known.
    bool launcher_set_overlap = false;  // SLURM_OVERLAP is not the user's, but Intel's mpirun's.
    bool runs_mpi = false;              // As StepShape has it.

    BERTH_FIELDS(started_ms, chose_mpi_type, job_tasks, launcher_set_overlap, runs_mpi)
};

// Slurm gives each task its step's MPI type, where an srun that the task starts would take it for
// the user's choice. This variable holds the same value, and so tells the two apart.
inline constexpr const char* kStepMpiTypeVariable = "BERTH_STEP_MPI_TYPE";

bool chooses_mpi_type(const std::vector<std::string>& arguments, const Environment& environment);

// Whether Open MPI's mpirun is given a list of TCP interfaces, or a file that may hold one.
bool names_interfaces(const std::vector<std::string>& mpirun_arguments);

struct Invitation {
    int protocol = vote::kProtocol;
    uint16_t port = 0;  // 0: srun awaits no vote, or could not listen, and `problem` says why.
    std::string problem;
    std::string secret;
    std::string job_key;
    uint16_t first_port = 0;  // SrunPortRange
    uint16_t last_port = 0;
    bool own_allocation = false;
    // By srun's own plugstack.conf, the step is managed. A node that only observes votes anyway,
    // so that a change of mode that has reached some nodes holds up no launch.
    bool expects_votes = false;
    bool set_step_gres = false;
    SrunFlags flags;
    InvitationExtras extras;
    bool mpirun_names_interfaces = false;  // srun starts the daemons of one that does, or may.

    BERTH_FIELDS(protocol, port, problem, secret, job_key, first_port, last_port, own_allocation,
                 expects_votes, set_step_gres, flags)
};

Environment to_environment(const Invitation& invitation);

// Never fails: what is missing or wrong becomes the `problem` of an invitation with no port.
Invitation invitation_in(const Environment& environment);

// srun gives the key of a step that does not vote to the tasks itself, so that they have the same
// one even on a node where Berth does nothing.
bool carries_key(const Environment& environment, const Invitation& invitation);

// A step's environment without all that srun's plugin or an enclosing step has put there.
Environment users_environment(Environment environment);

}  // namespace berth::spank

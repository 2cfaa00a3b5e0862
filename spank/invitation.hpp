// What srun tells the nodes of a step, in a variable that survives every --export.
#pragma once

#include <optional>
#include <string>
#include <vector>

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

struct Invitation {
    int protocol = vote::kProtocol;
    uint16_t port = 0;  // 0: srun could not listen, and `problem` says why.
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

    BERTH_FIELDS(protocol, port, problem, secret, job_key, first_port, last_port, own_allocation,
                 expects_votes, set_step_gres, flags)
};

std::string to_text(const Invitation& invitation);

// Never fails: what is missing or wrong becomes the `problem` of an invitation with no port.
Invitation invitation_in(const Environment& environment);

}  // namespace berth::spank

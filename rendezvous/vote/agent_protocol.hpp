// What berth-keeper, which is root, and berth-agent, which is the job's user, say to each other.
// The agent carries the vote's messages between the keeper and srun unchanged, so that root never
// connects to an address that a user chose.
#pragma once

#include "common/environment.hpp"
#include "rendezvous/vote/messages.hpp"
#include "reservation/environment/rank_grant.hpp"

namespace berth::agent {

// These follow the vote's own types, which travel on the same socket.
enum Type : uint16_t {
    kCall = 16,    // To the agent: Call.
    kServe,        // To the agent: Serve.
    kAttach,       // To the agent: Attach, with the task's socket.
    kTaskExited,   // To the agent: TaskExit.
    kUnreachable,  // To the keeper: why srun cannot be reached, as text.
    kPmiReply,     // To a task: PmiReply, with its PMI_FD.
};

struct Call {
    std::string host;
    uint16_t port = 0;
    std::string secret;
    bool pmi = false;

    BERTH_FIELDS(host, port, secret, pmi)
};

struct WireRank : RankGrant {
    BERTH_FIELDS(rank, cpus, progress_cpus, oversubscribed, hfi_units, endpoints, sharers,
                 verbs_device, verbs_rails, qps, verbs_objects, step_contexts, step_qps, job_key)
};

// The step is admitted and uses Berth's PMI.
struct Serve {
    uint32_t job = 0;
    uint32_t step = 0;
    std::string step_name;
    int member = 0;
    int members = 1;
    std::string node;
    int appnum = 0;
    int world_size = 0;
    int universe_size = 0;
    std::vector<WireRank> ranks;
    std::string grant_path;
    uint16_t first_port = 0;
    uint16_t last_port = 0;
    std::string scratch;  // The agent makes it. Whichever of the two is left removes it.
    std::string topology_path;
    Environment environment;
    std::vector<std::string> arguments;
    std::string folder;

    BERTH_FIELDS(job, step, step_name, member, members, node, appnum, world_size, universe_size,
                 ranks, grant_path, first_port, last_port, scratch, topology_path, environment,
                 arguments, folder)
};

struct Attach {
    int local_index = 0;
    int pid = 0;

    BERTH_FIELDS(local_index, pid)
};

struct TaskExit {
    int local_index = 0;
    int wait_status = 0;

    BERTH_FIELDS(local_index, wait_status)
};

struct PmiReply {
    std::string error;
    Environment set;
    std::vector<std::string> unset;

    BERTH_FIELDS(error, set, unset)
};

}  // namespace berth::agent

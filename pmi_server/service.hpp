// One node's PMI server: PMIx, PMI-1 and PMI-2 for the tasks of one step. It lives in berth-agent,
// as the job's user, and everything here is called on the loop's thread.
#pragma once

#include <sys/types.h>

#include "common/environment.hpp"
#include "rendezvous/net/link.hpp"
#include "reservation/environment/rank_grant.hpp"

namespace berth::pmi {

struct ServiceSetup {
    uint32_t job = 0;
    uint32_t step = 0;
    std::string step_name;  // The same on every member, and unique within the job.
    int member = 0;         // A member is one node of one heterogeneous component.
    int members = 1;
    std::string node;
    int appnum = 0;  // The component's index.
    int world_size = 0;
    int universe_size = 0;         // The allocation's task count.
    std::vector<RankGrant> ranks;  // This member's, in local order, with their global ranks.
    std::string grant_path;
    Secret secret;
    PortRange ports;
    std::string scratch;                 // A private folder that someone else removes.
    std::string topology_path;           // This node's hwloc XML. May be empty.
    Environment environment;             // The step's.
    std::vector<std::string> arguments;  // Its command. May be empty.
    std::string folder;                  // Where its tasks start. May be empty.
};

struct TaskVariables {
    Environment set;
    std::vector<std::string> unset;
};

class Service {
  public:
    // Does the part of start() that needs no set-up. A failure is left for start() to report.
    static void preload();
    // The caller keeps the handlers of `srun`, and passes on what they hear.
    static Result<std::unique_ptr<Service>> start(Loop& loop, LinkPtr srun, ServiceSetup setup);
    virtual ~Service() = default;

    // A message from srun with a type of 64 or more.
    virtual void receive(Message message) = 0;

    // A task is about to exec. `done` is called once, possibly before this returns. Nothing is
    // written to `socket` until the task asks, so `done` may still use a duplicate of it.
    virtual void attach(int local_index, Fd socket, pid_t pid,
                        std::function<void(Result<TaskVariables>)> done) = 0;

    virtual void task_exited(int local_index, int wait_status) = 0;
    virtual void srun_lost(const Error& why) = 0;

    // The step has ended here. Hands over what other nodes may still need, and calls `done`
    // within seconds. Until then messages must still be passed on. The caller then closes `srun`.
    virtual void shut_down(Task done) = 0;
};

}  // namespace berth::pmi

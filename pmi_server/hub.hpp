// srun's part of the PMI server. It gives the agents the step's layout, reports hangs and deaths,
// keeps published names, and starts spawned steps. It does not use the PMIx library. Everything
// here is called on the loop's thread.
#pragma once

#include "common/environment.hpp"
#include "rendezvous/net/link.hpp"

namespace berth::pmi {

// Messages of this type and above are for the Hub and the Service.
inline constexpr uint16_t kFirstMessageType = 64;

struct HubSetup {
    uint32_t job = 0;
    uint32_t step = 0;
    std::string job_key;
    Secret secret;
    PortRange ports;
    Environment environment;  // srun's own, with Slurm's variables for the allocation.

    std::function<void(const std::string& text)> say;  // One line for srun's stderr.
    std::function<void(int exit_code)> kill_step;      // srun should then exit with that code.
};

class Hub {
  public:
    // `members` is in member order. The caller keeps their handlers, and passes on what they hear.
    static std::unique_ptr<Hub> start(Loop& loop, std::vector<LinkPtr> members, HubSetup setup);
    virtual ~Hub() = default;

    virtual void receive(int member, Message message) = 0;

    // Called for every link that ends. The hub knows which members left in good order.
    virtual void member_lost(int member, const Error& why) = 0;

    // srun is exiting. Tells the job's other steps how this one ended, once the agents have said,
    // and ends the steps that it spawned. Then calls `done`: before it returns if it has met no
    // other step, and otherwise within half a minute.
    virtual void finish(Task done) = 0;
};

}  // namespace berth::pmi

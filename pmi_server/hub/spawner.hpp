// Starts the steps that ranks spawn, and ends them with their parent. A spawn succeeds when the new
// step's hub, which exists only if the step was admitted, calls to say that it has started. No I/O.
#pragma once

#include <set>

#include "pmi_server/hub.hpp"
#include "pmi_server/protocol/alarm.hpp"
#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

// What a spawned step's hub is told in its environment.
struct SpawnOrigin {
    uint64_t spawn = 0;
    StepId parent = 0;
    std::string contact_folder;
};
std::optional<SpawnOrigin> read_spawn_origin(const Environment& environment);

// What the spawner needs of its hub.
class SpawnHost {
  public:
    virtual ~SpawnHost() = default;

    // Makes this step reachable by the job's others, if it can be, and then calls `done`.
    virtual void join_peers(Task done) = 0;
    // Where a child finds this step. Nothing if it could not be made reachable.
    virtual std::optional<std::string> reachable_at() const = 0;
    // The job's other steps that are running.
    virtual std::vector<StepId> peer_steps() const = 0;
    // Null if the step is unknown.
    virtual const Layout* layout_of(StepId step) const = 0;
    virtual bool has_open_lookup(const Address& agent) const = 0;

    // Sends a signal to an srun. Dropping it kills that srun, whose exit is then not reported.
    using Signaller = std::function<void(int number)>;
    virtual Result<Signaller> start_srun(std::vector<std::string> arguments,
                                         const Environment& environment,
                                         std::function<void(int exit_code)> on_exit) = 0;
};

class Spawner {
  public:
    Spawner(Scheduler& scheduler, Mailbox& mail, SpawnHost& host, const HubSetup& setup);

    // With `survive`, a child that fails does not end its parent.
    void set_survive(bool survive) { survive_ = survive; }

    bool has_spawned(StepId step) const { return spawned_steps_.contains(step); }

    // Gives the children `grace` to end by themselves, ends them, and calls `done`.
    void finish(std::chrono::milliseconds grace, Task done);

  private:
    struct Child {
        Header request;
        Spawn spawn;
        Alarm room_timeout;   // While a sibling that is ending may yet make room.
        std::string refusal;  // Why it is waiting for that.
        std::vector<std::string> nodes;
        SpawnContext spawn_context;
        SpawnHost::Signaller srun;   // While it runs.
        std::optional<StepId> step;  // Once it has started.
    };

    void accept(const Header& request, Spawn spawn);
    void launch(uint64_t number);
    Result<> start_srun(uint64_t number, Child& child);
    void wait_for_room(uint64_t number, std::string why);
    void refuse(uint64_t number, Status status, const std::string& why);
    void on_child_started(const Header& request, const ChildStarted& started);
    void on_child_exit(uint64_t number, int exit_code);
    void check_for_missing_init(const Child& child);
    std::map<std::string, int> running_ranks() const;
    void signal_all(int number);

    Scheduler& scheduler_;
    Mailbox& mail_;
    SpawnHost& host_;
    const HubSetup& setup_;

    bool survive_ = false;
    std::map<uint64_t, Child> children_;
    std::set<StepId> spawned_steps_, connected_steps_;
    uint64_t spawns_ = 0;
    Alarm escalation_, init_timeout_;
    Task on_finished_;
};

}  // namespace berth::pmi

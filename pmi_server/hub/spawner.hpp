// Starts the steps that ranks spawn, and ends them with their parent. A spawn succeeds when the new
// step's hub, which exists only if the step was admitted, calls to say that it has started.
#pragma once

#include <set>

#include "pmi_server/hub.hpp"
#include "pmi_server/hub/child_srun.hpp"
#include "pmi_server/hub/names.hpp"
#include "pmi_server/hub/peer_hubs.hpp"

namespace berth::pmi {

// What a spawned step's hub is told in its environment.
struct SpawnOrigin {
    uint64_t spawn = 0;
    StepId parent = 0;
    std::string contact_folder;
};
std::optional<SpawnOrigin> read_spawn_origin(const Environment& environment);

class Spawner {
  public:
    // `own` is filled in before any rank can spawn.
    Spawner(Loop& loop, Mailbox& mail, PeerHubs& peers, const Names& names, const HubSetup& setup,
            const Layout& own);

    // With `survive`, a child that fails does not end its parent.
    void set_survive(bool survive) { survive_ = survive; }

    bool has_spawned(StepId step) const { return spawned_steps_.contains(step); }

    // Gives the children `grace` to end by themselves, ends them, and calls `done`.
    void finish(std::chrono::milliseconds grace, Task done);

  private:
    struct Child {
        Header request;
        Spawn spawn;
        Timer room_timeout;   // While a sibling that is ending may yet make room.
        std::string refusal;  // Why it is waiting for that.
        uint64_t endings_seen = 0;
        std::vector<std::string> nodes;
        SpawnContext spawn_context;
        std::unique_ptr<ChildSrun> srun;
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

    Loop& loop_;
    Mailbox& mail_;
    PeerHubs& peers_;
    const Names& names_;
    const HubSetup& setup_;
    const Layout& own_;
    bool survive_ = false;
    std::map<uint64_t, Child> children_;
    std::set<StepId> spawned_steps_, connected_steps_;
    uint64_t spawns_ = 0, endings_ = 0;
    Timer escalation_, init_timeout_;
    Task on_finished_;
};

}  // namespace berth::pmi

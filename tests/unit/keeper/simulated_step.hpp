// A step on a SimulatedNode: the keeper's decisions, storage for them, and ranks that act on their
// answers as the hooks, libpsm2 and OPX do.
#pragma once

#include <list>

#include "runtime/claim/protocol.h"
#include "spank/keeper/launches.hpp"
#include "tests/unit/keeper/ledgers.hpp"

namespace berth::keeper {

class SimulatedNode;

struct StepSpec {
    uint32_t job = 1;
    uint32_t step = kBatchStep;
    int cores = 8;  // The job's, and the step's too.
    int nodes = 2;
    int tasks = 1;
    bool chose_mpi = false;  // As by --mpi=pmix.
    Environment options;
    Environment environment;
    std::optional<uid_t> uid;  // By default, each job has a user of its own.
    std::string command = "a.out";
};

// As by srun --mpi=pmix.
inline StepSpec mpi_step(uint32_t job, int tasks = 8, int cores = 8) {
    return {.job = job, .step = 0, .cores = cores, .tasks = tasks, .chose_mpi = true};
}

spank::StepFacts facts_for(const StepSpec& spec);

struct SimulatedEndpoint {
    std::vector<int> units;
    std::optional<int> group;  // Of those that share its context.
    int sharers = 1;
};

// What libpsm2 opens under these variables.
SimulatedEndpoint endpoint_under(const Environment& environment);

struct Rank {
    int connection = 0;
    Claimant claimant;
    std::set<pid_t> lineage;
    Environment environment;
    uint32_t key = 0;

    bool is_alive = true;
    std::string awaits;  // The call that has no final answer yet.
    ClaimAnswer answer;  // The last one.
    std::vector<SimulatedEndpoint> endpoints;
    RankGrant budget;  // If it uses libberth.

    bool waits() const { return !awaits.empty(); }
};

using Ranks = std::vector<Rank*>;

enum class State { waiting, running, ended };

class SimulatedStep final : public Storage {
  public:
    SimulatedStep(SimulatedNode& node, const StepSpec& spec);

    Result<Plan> reserve() { return booking.reserve(make_request(step, tasks)); }
    // As the keeper does if this node's vote is the only one. A step that waits may try again.
    void start_tasks();
    // Its processes end, and then the keeper.
    void end();

    // These start processes, which have not asked for anything yet.
    Ranks mpirun(int count, const Environment& more = {});
    Ranks tasks_as_ranks();

    void ask(Rank& rank, const std::string& call, const std::string& caller = "");
    Ranks open(Ranks some);
    void close(Rank& rank);
    // The keeper hears of a death only by hang_up(). kill() is the two together.
    void die(Rank& rank);
    void hang_up(Rank& rank);
    void kill(const Ranks& some);

    // The keeper is killed just before its next use of the ledger but `uses`.
    void kill_keeper_after(int uses) { uses_left_ = uses; }
    void kill_keeper();
    bool has_keeper() const { return has_keeper_; }
    bool has_faulted() const { return has_faulted_; }

    std::optional<int64_t> due_ms() const;
    void tick();
    void wake();

    // What its ranks have open, or were told that they may create.
    Resources in_use() const;
    // Its grant and its claims.
    Resources in_ledger() const;

    Result<std::unique_ptr<Transaction>> begin() override;
    void drop_later(const StepEntry& entry) override;
    bool drop_ended_jobs() override;
    void record(Decision decision) override;
    void update_metrics() override {}

    Step step;
    Booking booking{step, *this};
    Launches launches{step, *this, booking};
    std::vector<spank::Hello> tasks;
    std::list<Rank> ranks;

    State state = State::waiting;
    std::vector<std::string> said;  // By all its ranks.
    bool was_killed = false;        // By its keeper.
    int transactions = 0;

  private:
    class Open;

    bool survives_use();
    Rank& add_rank(int task, const Environment& more);
    void deliver();
    void act_on(Rank& rank, const ClaimAnswer& answer);
    SimulatedEndpoint opx_endpoint(const Rank& rank, const Environment& environment) const;

    SimulatedNode& node_;
    Process keeper_;
    std::vector<Process> processes_;
    std::vector<Edits> exports_;  // For each task.
    std::optional<int64_t> lapse_ms_;
    std::optional<int> uses_left_;
    bool has_keeper_ = true;
    bool has_faulted_ = false;
    pid_t next_launcher_ = 1 << 23;
};

}  // namespace berth::keeper

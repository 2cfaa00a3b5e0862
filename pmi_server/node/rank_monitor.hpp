// The state of each of a node's ranks, and which endings the hub must hear of. No I/O.
#pragma once

#include <set>

#include "pmi_server/protocol/alarm.hpp"
#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

using LocalRanks = std::map<int, RankReport>;  // By rank.

class RankMonitor {
  public:
    RankMonitor(Scheduler& scheduler, Mailbox& mail, std::string node,
                const std::vector<int>& ranks);

    const LocalRanks& ranks() const { return ranks_; }

    // Nothing is reported before this. `parent` is the step that spawned this one, if any did.
    void open_step(std::string name, std::optional<StepId> parent);

    void set_state(int rank, RankState state);
    void task_exited(int rank, int wait_status);
    // The step has ended here, so a task whose exit was not seen counts as having exited with 0.
    void end_all();

    // The node's ranks enter this collective, which may connect them to other steps or part them.
    void note_collective(const Group& group);
    // Ends this step if it is connected to one that has failed, unless it is to `survive`.
    void step_gone(const StepGone& gone, bool survive);

  private:
    void report_death(int rank);

    Scheduler& scheduler_;
    Mailbox& mail_;
    std::string node_;
    LocalRanks ranks_;
    std::optional<std::string> name_;
    std::optional<StepId> untold_parent_;  // Until a rank has connected.
    std::map<int, Alarm> dropouts_;
    std::set<StepId> connected_;
};

}  // namespace berth::pmi

// The processes of a node's tasks: it lists them, and sends them signals.
#pragma once

#include <sys/types.h>

#include "pmi_server/node/rank_monitor.hpp"

namespace berth::pmi {

class LocalTasks {
  public:
    LocalTasks(Mailbox& mail, const LocalRanks& ranks);

    // False if the rank has a task already.
    bool add(int rank, pid_t pid) { return pids_.emplace(rank, pid).second; }

    // Tasks that have ended are passed over. Fails if any has not started, or cannot be signalled.
    Status signal(const RankSet& ranks, int number) const;

    // Empty unless the task is running.
    std::string working_folder(int rank) const { return read_proc_link(rank, "cwd"); }

  private:
    std::string read_proc_link(int rank, std::string_view name) const;
    pid_t pid_of(int rank) const { return pids_.contains(rank) ? pids_.at(rank) : 0; }

    const LocalRanks& ranks_;
    std::map<int, pid_t> pids_;
};

}  // namespace berth::pmi

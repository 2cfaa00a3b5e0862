// PMI-2's node attributes: values that only the ranks of one node share, and may wait for.
#pragma once

#include "pmi_server/node/waits.hpp"

namespace berth::pmi {

class NodeValues {
  public:
    NodeValues(Scheduler& scheduler, Mailbox& mail, const LocalRanks& ranks, std::string node,
               const StepSettings& settings);

    void put(const std::string& key, std::string value);

    // A wait fails once no rank is left that could put the key.
    void get(int rank, const std::string& key, bool wait, OnReply done);

  private:
    struct Waiter {
        int rank;
        OnReply done;
        Alarm stall;
    };

    std::vector<RankReport> not_waiting() const;
    void schedule_check();
    void report_stall(const std::string& key);

    Scheduler& scheduler_;
    Mailbox& mail_;
    const LocalRanks& ranks_;
    std::string node_;
    const StepSettings& settings_;
    Environment values_;
    std::multimap<std::string, Waiter> waiters_;
    Alarm check_;
};

}  // namespace berth::pmi

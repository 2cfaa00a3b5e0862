// What a node's ranks wait for. It counts them into each collective, takes the node through it,
// tells the hub of any wait that is slow, and answers the hub's question of who is missing.
#pragma once

#include <set>

#include "pmi_server/node/directory.hpp"
#include "pmi_server/node/rank_monitor.hpp"
#include "pmi_server/protocol/alarm.hpp"
#include "pmi_server/protocol/collectives.hpp"

namespace berth::pmi {

// Timeouts are in seconds, and 0 is none.
class Waits {
  public:
    Waits(Scheduler& scheduler, Mailbox& mail, Directory& directory, const LocalRanks& ranks,
          std::string node);

    // A local rank has entered. True when it is the last one, after which collect() is due. If the
    // round is given up before that, `on_abandoned` is called; without one the wait cannot be
    // ended.
    bool arrive(const Group& group, int rank, int timeout, Task on_abandoned = {});

    // For a collective whose arrivals nobody has seen, before collect(): all are in it but the
    // dead.
    void presume_arrived(const Group& group);

    void collect(const Group& group, Reply share, int timeout, OnReply done);

    // Asks the agent that holds a rank.
    void query(StepId step, const Query& query, int timeout, OnReply done);

    void abandon_all();
    const std::map<uint64_t, uint32_t>& completed() const { return collectives_.completed(); }

  private:
    // The hub knows of a wait from the moment that it has proved slow until this is destroyed.
    class SlowWaitReport {
      public:
        SlowWaitReport(Scheduler& scheduler, Mailbox& mail, Round round, Group group);
        SlowWaitReport(const SlowWaitReport&) = delete;
        ~SlowWaitReport();

      private:
        Mailbox& mail_;
        Round round_;
        Alarm grace_;
    };

    struct Gathering {
        std::set<int> missing;
        Task on_abandoned;
        std::optional<SlowWaitReport> report;
        Alarm expiry;
    };

    struct Wait {
        std::optional<SlowWaitReport> report;
        Alarm timeout;
        OnReply done;
    };

    void open_wait(const Round& round, const Group& group, int timeout, OnReply done);
    void close_wait(const Round& round, Reply reply);
    void abandon(const Round& round, Status why);
    std::vector<int> local_part(const Group& group) const;
    std::vector<RankReport> missing(const Probe& probe) const;
    bool report_dropouts(const Group& group);

    Scheduler& scheduler_;
    Mailbox& mail_;
    Directory& directory_;
    const LocalRanks& ranks_;
    std::string node_;
    Collectives collectives_;
    std::map<uint64_t, Gathering> gathering_;  // By key.
    std::multimap<Round, Wait> waiting_;
};

}  // namespace berth::pmi

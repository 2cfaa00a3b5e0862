// Serves other nodes' requests for a local rank's PMIx data: the far end of a direct modex.
#pragma once

#include "pmi_server/node/waits.hpp"

namespace berth::pmi {

class ModexServer {
  public:
    // The PMIx library's copy of what the ranks have committed.
    struct Store {
        // Gets the query's reply, which has the rank's data only if `committed`. Each has the
        // grant, because the asker's library shares it among all who want anything of that rank.
        std::function<void(const Query& query, bool committed, OnReply)> read;
        std::function<bool(int rank, const std::string& key)> holds;
    };
    ModexServer(Scheduler& scheduler, Mailbox& mail, const LocalRanks& ranks, Store store);

    // Holds the request until the rank has committed, and then for a while until it has committed
    // the key.
    void serve(const Header& request, const Query& query);

    // Due for a rank's first commit. For a later one it only saves time, and space in srun.
    void note_commit(int rank);
    void note_end(int rank) { retry(rank); }

    // Every node of the step is being given all that has been committed here. The caller must then
    // note every later commit.
    void note_shared() { unshared_.clear(); }

    // The data that the step's other nodes lack, or all of it, for the hub to serve from now on.
    void hand_over(bool everything, const std::function<void(HandOver)>& done);

    // Calls `done` once no request is held. None is held for long after its rank has ended.
    void when_idle(Task done);

  private:
    struct Held {
        Header request;
        Query query;
        Alarm timeout;
        Alarm next_look;  // The library tells of no commit but the first.
        std::chrono::milliseconds look_interval{1};
        bool reading = false;
    };
    using HeldId = std::pair<int, uint64_t>;  // Starts with the rank.

    void retry(int rank);
    void try_to_answer(const HeldId& id);
    void answer(const HeldId& id, const Reply& reply);

    Scheduler& scheduler_;
    Mailbox& mail_;
    const LocalRanks& ranks_;
    Store store_;
    std::set<int> committed_, unshared_;
    std::map<HeldId, Held> held_;
    uint64_t requests_ = 0;
    Task on_idle_;
};

}  // namespace berth::pmi

// Serves other nodes' requests for a local rank's PMIx data: the far end of a direct modex.
#pragma once

#include "pmi_server/node/waits.hpp"

namespace berth::pmi {

class ModexServer {
  public:
    // Gets a rank's grant keys, and with `committed` all that it has committed. Each answer has
    // both, because the asker's library shares it among all who want anything of that rank.
    using Read = std::function<void(int rank, bool committed, const std::string& key, OnReply)>;
    ModexServer(Scheduler& scheduler, Mailbox& mail, const LocalRanks& ranks, Read read);

    // Holds the request until the rank has committed, and then for a while until it has committed
    // the key.
    void serve(const Header& request, const Query& query);

    void note_commit(int rank);
    void note_end(int rank) { retry(rank); }

    // Every node of the step is being given all that has been committed here.
    void note_shared() { unshared_.clear(); }

    // The data that the step's other nodes lack, or all of it, for the hub to serve from now on.
    void hand_over(bool everything, const std::function<void(std::map<int, std::string>)>& done);

    // Calls `done` once no request is held. None is held for long after its rank has ended.
    void when_idle(Task done);

  private:
    struct Held {
        Header request;
        Query query;
        Alarm timeout;
    };
    using HeldId = std::pair<int, uint64_t>;  // Starts with the rank.

    void retry(int rank);
    void try_to_answer(const HeldId& id);
    void answer(const HeldId& id, const Reply& reply);
    void read_within_limit(int rank, const std::string& key, OnReply done);

    Scheduler& scheduler_;
    Mailbox& mail_;
    const LocalRanks& ranks_;
    Read read_;
    std::set<int> committed_, unshared_;
    std::map<HeldId, Held> held_;
    uint64_t requests_ = 0;
    Task on_idle_;
};

}  // namespace berth::pmi

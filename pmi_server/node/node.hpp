// What the PMIx host and the PMI-1 and PMI-2 server ask of their agent. It is abstract because the
// PMIx host is a module that is loaded only by steps that use Berth's PMI.
//
// Only post() may be called from another thread. Timeouts are in seconds, and 0 is none.
#pragma once

#include "pmi_server/node/directory.hpp"
#include "rendezvous/net/loop.hpp"

namespace berth::pmi {

class Node {
  public:
    virtual ~Node() = default;

    virtual void post(Task task) = 0;
    virtual Mailbox& mail() = 0;
    virtual void find_step(StepId step, std::function<void(const KnownStep*)> done) = 0;
    virtual void find_members(const Group& group,
                              std::function<void(const std::vector<Address>&)> done) = 0;

    virtual void set_state(int rank, RankState state) = 0;
    virtual void note_commit(int rank) = 0;
    virtual void note_shared() = 0;

    // As Waits has them.
    virtual bool arrive(const Group& group, int rank, int timeout, Task on_abandoned) = 0;
    virtual void presume_arrived(const Group& group) = 0;
    virtual void collect(const Group& group, Reply share, int timeout, OnReply done) = 0;
    virtual void query(StepId step, const Query& query, int timeout, OnReply done) = 0;

    // The reply is the new step's namespace.
    virtual void spawn(int rank, Spawn request, OnReply done) = 0;
};

}  // namespace berth::pmi

// One member's part in collectives, with no I/O. Data is gathered up a tree of the participating
// members, and the whole comes back down. Messages may arrive early and in any order.
#pragma once

#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

class Collectives {
  public:
    explicit Collectives(Mailbox& mail);

    // The round that the next enter() with this key joins.
    Round next_round(uint64_t key) const;

    // `members` includes this one, and is the same list on all of them. `done` gets everyone's
    // bytes, in no fixed order, or the failure of any. It may be called before this returns.
    void enter(uint64_t key, const std::vector<Address>& members, Reply share, OnReply done);

    // Ends the caller's wait with `why`. The others may still count on this member, so the round
    // stays open, and the next enter() with its key takes it up again, even if it has completed by
    // then.
    void abandon(const Round& round, Status why);

    bool has_entered(const Round& round) const;
    const std::map<uint64_t, uint32_t>& completed() const { return completed_; }

  private:
    struct Progress {
        Reply gathered;
        size_t shares = 0;
        bool entered = false;
        std::optional<Address> parent;
        std::vector<Address> children;
        OnReply done;
    };

    void gather(const Round& round, Reply share);
    void finish(const CollectiveResult& outcome);

    Mailbox& mail_;
    std::map<Round, Progress> open_;
    std::map<uint64_t, uint32_t> completed_;
    std::map<uint64_t, CollectiveResult> unclaimed_;  // Of abandoned rounds.
};

}  // namespace berth::pmi

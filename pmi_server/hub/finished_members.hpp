// Answers for the members that have left, from what they handed over. A node whose tasks finish
// early therefore breaks no one's get, and a fence that needs it fails instead of hanging.
#pragma once

#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

// Of data kept for all members together. A get of what did not fit fails as too large.
inline constexpr size_t kMaxRetainedBytes = size_t{2} << 30;

class FinishedMembers {
  public:
    FinishedMembers(Address hub, Mailbox::Transmit transmit, size_t limit = kMaxRetainedBytes);

    void add(int member, Leave final_state);
    bool has(int member) const { return finished_.contains(member); }
    size_t size() const { return finished_.size(); }

    // Deals with a message that cannot be delivered. A request is always answered.
    void answer_undeliverable(const Header& header, const Message& message);

  private:
    Reply answer(const Leave& final_state, const Query& query);
    Reply answer(const Leave& final_state, ListTasks) const;
    Reply answer(const Leave& final_state, const Probe& probe) const;

    Mailbox mail_;
    std::map<int, Leave> finished_;
    size_t limit_;
    size_t bytes_ = 0;
};

}  // namespace berth::pmi

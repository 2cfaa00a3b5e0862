// Answers for the members that have left, from what they handed over. A node whose tasks finish
// early therefore breaks no one's get, and a fence that needs it fails instead of hanging.
#pragma once

#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

// Of data kept for all members together. A get of what did not fit fails as too large.
inline constexpr size_t kMaxEstateBytes = size_t{2} << 30;

class Estates {
  public:
    Estates(Address hub, Mailbox::Transmit transmit);

    void add(int member, Leave estate);
    bool has(int member) const { return estates_.contains(member); }

    // Deals with a message that cannot be delivered. A request is always answered.
    void settle(const Header& header, const Message& message);

  private:
    Reply answer(const Leave& estate, const Query& query) const;
    Reply answer(const Leave& estate, const Probe& probe) const;

    Mailbox mail_;
    std::map<int, Leave> estates_;
    size_t bytes_ = 0;
};

}  // namespace berth::pmi

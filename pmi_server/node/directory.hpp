// The layouts of the steps that an agent knows. The hub is asked for another step's at first need.
#pragma once

#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

struct KnownStep {
    Layout layout;
    std::vector<int> member_of;  // By rank.
};

class Directory {
  public:
    // `on_foreign` is called for each other step, before anyone who asked for it.
    Directory(Mailbox& mail, std::function<void(const Layout&)> on_foreign);

    Result<const KnownStep*> add(StepId step, Layout layout);

    // `done` gets null if the job has no such step. Callers are answered in order.
    void find(StepId step, std::function<void(const KnownStep*)> done);

    // The members that hold the group's ranks, or none if any of those ranks does not exist.
    void find_members(const Group& group, std::function<void(const std::vector<Address>&)> done);

    bool knows_other_steps() const { return steps_.size() > 1; }

  private:
    std::vector<Address> members_of(const Group& group) const;

    Mailbox& mail_;
    std::function<void(const Layout&)> on_foreign_;
    std::map<StepId, KnownStep> steps_;
};

}  // namespace berth::pmi

#include "pmi_server/node/directory.hpp"

#include <memory>

namespace berth::pmi {

Directory::Directory(Mailbox& mail, std::function<void(const Layout&)> on_foreign)
    : mail_(mail), on_foreign_(std::move(on_foreign)) {}

Result<const KnownStep*> Directory::add(StepId step, Layout layout) {
    auto member_of = layout.index_ranks();
    if (!member_of) return pass_on(member_of);
    const auto [known, added] = steps_.insert({step, {std::move(layout), std::move(*member_of)}});
    if (added && step != mail_.self().step) on_foreign_(known->second.layout);
    return &known->second;
}

void Directory::find(StepId step, std::function<void(const KnownStep*)> done) {
    if (steps_.contains(step)) return done(&steps_.at(step));
    mail_.ask(mail_.hub(), FindLayout{step},
              [this, step, done = std::move(done)](const Reply& reply) {
                  auto layout = decode<Layout>(reply.bytes);
                  done(layout ? add(step, std::move(*layout)).value_or(nullptr) : nullptr);
              });
}

void Directory::find_members(const Group& group,
                             std::function<void(const std::vector<Address>&)> done) {
    if (group.ranks.empty()) return done({});
    const auto unanswered = std::make_shared<size_t>(group.ranks.size());
    const auto on_found = [this, group, unanswered, done = std::move(done)](const KnownStep*) {
        if (--*unanswered == 0) done(members_of(group));
    };
    for (const auto& [step, ranks] : group.ranks) find(step, on_found);
}

std::vector<Address> Directory::members_of(const Group& group) const {
    std::vector<Address> members;
    for (const auto& [step, ranks] : group.ranks) {
        const auto known = steps_.find(step);
        if (known == steps_.end()) return {};
        const Layout& layout = known->second.layout;
        if (!ranks.is_all() && ranks.last() >= layout.size()) return {};
        for (const int member : members_holding(layout, ranks)) members.push_back({step, member});
    }
    return members;
}

}  // namespace berth::pmi

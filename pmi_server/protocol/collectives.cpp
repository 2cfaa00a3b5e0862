#include "pmi_server/protocol/collectives.hpp"

#include <algorithm>

#include "pmi_server/protocol/tree.hpp"

namespace berth::pmi {

Collectives::Collectives(Mailbox& mail) : mail_(mail) {
    mail.on<Contribution>(
        [this](const Header&, Contribution up) { gather(up.round, std::move(up.share)); });
    mail.on<CollectiveResult>(
        [this](const Header&, const CollectiveResult& down) { finish(down); });
}

Round Collectives::next_round(uint64_t key) const {
    if (unclaimed_.contains(key)) return unclaimed_.at(key).round;
    const auto completed = completed_.find(key);
    Round round{key, completed == completed_.end() ? 0 : completed->second};
    while (open_.contains(round) && open_.at(round).done) ++round.number;
    return round;
}

bool Collectives::has_entered(const Round& round) const {
    if (const auto open = open_.find(round); open != open_.end()) return open->second.entered;
    const auto completed = completed_.find(round.key);
    return completed != completed_.end() && round.number < completed->second;
}

void Collectives::enter(uint64_t key, const std::vector<Address>& members, Reply share,
                        OnReply done) {
    const auto own = std::find(members.begin(), members.end(), mail_.self());
    if (own == members.end()) return done({Status::invalid});

    if (const auto ended = unclaimed_.extract(key)) return done(ended.mapped().result);

    const Round round = next_round(key);
    Progress& progress = open_[round];
    progress.done = std::move(done);
    if (std::exchange(progress.entered, true)) return;

    const auto place = static_cast<int>(own - members.begin());
    if (place > 0) progress.parent = members[parent_of(place)];
    for (const int child : children_of(place, static_cast<int>(members.size()))) {
        progress.children.push_back(members[child]);
    }
    gather(round, std::move(share));
}

void Collectives::gather(const Round& round, Reply share) {
    Progress& progress = open_[round];
    Reply& gathered = progress.gathered;
    if (gathered.bytes.size() + share.bytes.size() > kMaxExchangeBytes) {
        share = {Status::too_large};
    }
    if (gathered.ok() && share.ok()) gathered.bytes += share.bytes;
    if (gathered.ok() && !share.ok()) gathered = {share.status};

    if (++progress.shares != progress.children.size() + 1 || !progress.entered) return;
    if (!progress.parent) return finish({round, std::move(gathered)});
    mail_.send(*progress.parent, Contribution{round, std::move(gathered)});
}

void Collectives::finish(const CollectiveResult& outcome) {
    auto open = open_.extract(outcome.round);
    if (!open) return;
    uint32_t& completed = completed_[outcome.round.key];
    completed = std::max(completed, outcome.round.number + 1);
    for (const Address& child : open.mapped().children) mail_.send(child, outcome);
    if (open.mapped().done) return open.mapped().done(outcome.result);
    unclaimed_[outcome.round.key] = outcome;
}

void Collectives::abandon(const Round& round, Status why) {
    const auto open = open_.find(round);
    if (open == open_.end()) return;
    if (const OnReply done = std::exchange(open->second.done, nullptr)) done({why});
}

}  // namespace berth::pmi

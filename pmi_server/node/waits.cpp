#include "pmi_server/node/waits.hpp"

#include "pmi_server/protocol/reports.hpp"

namespace berth::pmi {

Waits::SlowWaitReport::SlowWaitReport(Scheduler& scheduler, Mailbox& mail, Round round, Group group)
    : mail_(mail),
      round_(round),
      grace_(scheduler, kSlowWait, [&mail, waiting = Waiting{round, std::move(group)}] {
          mail.send(mail.hub(), waiting);
      }) {}

Waits::SlowWaitReport::~SlowWaitReport() {
    if (!grace_.pending()) mail_.send(mail_.hub(), WaitOver{round_});
}

Waits::Waits(Scheduler& scheduler, Mailbox& mail, Directory& directory, const LocalRanks& ranks,
             std::string node)
    : scheduler_(scheduler),
      mail_(mail),
      directory_(directory),
      ranks_(ranks),
      node_(std::move(node)),
      collectives_(mail) {
    mail.on<Probe>([this](const Header& header, const Probe& probe) {
        mail_.answer(header, {Status::ok, encode(missing(probe))});
    });
    mail.on<Abandon>(
        [this](const Header&, const Abandon& order) { abandon(order.round, Status::peer_ended); });
}

std::vector<int> Waits::local_part(const Group& group) const {
    std::vector<int> local;
    local.reserve(ranks_.size());
    for (const auto& [rank, report] : ranks_) local.push_back(rank);
    return group.among(mail_.self().step, local);
}

bool Waits::arrive(const Group& group, int rank, int timeout, Task on_abandoned) {
    const uint64_t key = group.key();
    const auto [entry, first] = gathering_.try_emplace(key);
    Gathering& gathering = entry->second;
    if (first) {
        const std::vector<int> expected = local_part(group);
        gathering.missing = {expected.begin(), expected.end()};
        gathering.on_abandoned = std::move(on_abandoned);
        gathering.report.emplace(scheduler_, mail_, collectives_.next_round(key), group);
    }
    if (timeout > 0 && !gathering.expiry.pending()) {
        // The PMIx library has answered the ranks by then.
        gathering.expiry = Alarm(scheduler_, std::chrono::seconds(timeout),
                                 [this, key] { gathering_.erase(key); });
    }
    gathering.missing.erase(rank);
    if (!gathering.missing.empty()) return false;
    gathering_.erase(entry);
    return true;
}

void Waits::presume_arrived(const Group& group) {
    std::set<int>& missing = gathering_[group.key()].missing;
    missing.clear();
    for (const int rank : local_part(group)) {
        if (ranks_.at(rank).ended()) missing.insert(rank);
    }
    if (missing.empty()) gathering_.erase(group.key());
}

// The PMIx library stops counting a client whose connection has closed, and goes on without it.
bool Waits::report_dropouts(const Group& group) {
    const auto gathering = gathering_.find(group.key());
    if (gathering == gathering_.end()) return false;
    std::vector<RankReport> gone;
    for (const int rank : gathering->second.missing) {
        const RankReport& report = ranks_.at(rank);
        if (report.ended() || report.state == RankState::finalized) gone.push_back(report);
    }
    if (gone.empty()) return false;
    gathering_.erase(gathering);
    mail_.send(mail_.hub(), Notice{report_failure(group.operation, describe_ranks(gone, node_))});
    return true;
}

void Waits::collect(const Group& group, Reply share, int timeout, OnReply done) {
    if (report_dropouts(group)) share = {Status::peer_ended};
    const auto own = std::make_shared<Reply>(std::move(share));
    directory_.find_members(
        group, [this, group, own, timeout, done = std::move(done)](const auto& members) {
            const Round round = collectives_.next_round(group.key());
            open_wait(round, group, timeout, done);
            collectives_.enter(round.key, members, std::move(*own),
                               [this, round](Reply reply) { close_wait(round, std::move(reply)); });
        });
}

void Waits::query(StepId step, const Query& query, int timeout, OnReply done) {
    directory_.find(step, [=, this, done = std::move(done)](const KnownStep* known) {
        if (known == nullptr || query.rank < 0 || query.rank >= known->layout.size()) {
            return done({Status::not_found});
        }
        const Group owner{Operation::get, encode(query), {{step, RankSet::of({query.rank})}}};
        const Round round{owner.key()};
        const bool asked_already = waiting_.contains(round);
        open_wait(round, owner, timeout, done);
        if (asked_already) return;
        mail_.ask({step, known->member_of[query.rank]}, query,
                  [this, round](Reply reply) { close_wait(round, std::move(reply)); });
    });
}

void Waits::open_wait(const Round& round, const Group& group, int timeout, OnReply done) {
    const bool first = !waiting_.contains(round);
    Wait& wait = waiting_.emplace(std::piecewise_construct, std::tie(round), std::tuple())->second;
    wait.done = std::move(done);
    if (first) wait.report.emplace(scheduler_, mail_, round, group);
    if (timeout > 0) {
        wait.timeout = Alarm(scheduler_, std::chrono::seconds(timeout),
                             [this, round] { abandon(round, Status::timeout); });
    }
}

void Waits::close_wait(const Round& round, Reply reply) {
    std::vector<OnReply> waiters;
    while (auto wait = waiting_.extract(round)) waiters.push_back(std::move(wait.mapped().done));
    if (waiters.empty()) return;
    for (size_t i = 1; i < waiters.size(); ++i) waiters[i](reply);
    waiters.front()(std::move(reply));
}

void Waits::abandon(const Round& round, Status why) {
    const Round due = collectives_.next_round(round.key);
    collectives_.abandon(round, why);
    close_wait(round, {why});
    const auto gathering = gathering_.find(round.key);
    if (round != due || gathering == gathering_.end() || !gathering->second.on_abandoned) return;
    const Task on_abandoned = std::move(gathering->second.on_abandoned);
    gathering_.erase(gathering);
    on_abandoned();
}

void Waits::abandon_all() {
    std::vector<Round> rounds;
    for (const auto& [round, wait] : waiting_) rounds.push_back(round);
    for (const auto& [key, gathering] : gathering_) rounds.push_back(collectives_.next_round(key));
    for (const Round& round : rounds) abandon(round, Status::unreachable);
}

std::vector<RankReport> Waits::missing(const Probe& probe) const {
    if (collectives_.has_entered(probe.round)) return {};
    const auto gathering = gathering_.find(probe.round.key);
    std::vector<RankReport> reports;
    for (const int rank : local_part(probe.group)) {
        if (gathering == gathering_.end() || gathering->second.missing.contains(rank)) {
            reports.push_back(ranks_.at(rank));
        }
    }
    return reports;
}

}  // namespace berth::pmi

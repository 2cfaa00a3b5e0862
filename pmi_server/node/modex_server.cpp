#include "pmi_server/node/modex_server.hpp"

#include "pmi_server/node/grant_keys.hpp"
#include "pmi_server/protocol/reports.hpp"

namespace berth::pmi {
namespace {

// As long as the PMIx library waits for a key of a rank on the same node.
constexpr int kDefaultTimeoutSeconds = 2;
constexpr std::chrono::milliseconds kLongestLookInterval{50};

// No rank can put a key that the standard reserves.
bool may_be_committed(const std::string& key) {
    return !key.empty() && !key.starts_with("pmix") && !is_grant_key(key);
}

}  // namespace

ModexServer::ModexServer(Scheduler& scheduler, Mailbox& mail, const LocalRanks& ranks, Store store)
    : scheduler_(scheduler), mail_(mail), ranks_(ranks), store_(std::move(store)) {}

void ModexServer::serve(const Header& request, const Query& query) {
    const HeldId id{query.rank, requests_++};
    const std::chrono::seconds timeout(query.timeout > 0 ? query.timeout : kDefaultTimeoutSeconds);
    held_[id] = {request, query, Alarm(scheduler_, timeout, [this, id] { try_to_answer(id); })};
    try_to_answer(id);
}

void ModexServer::note_commit(int rank) {
    committed_.insert(rank);
    unshared_.insert(rank);
    retry(rank);
}

void ModexServer::retry(int rank) {
    std::vector<HeldId> ids;
    for (auto held = held_.lower_bound({rank, 0}); held != held_.lower_bound({rank + 1, 0});
         ++held) {
        ids.push_back(held->first);
    }
    for (const HeldId& id : ids) try_to_answer(id);
}

void ModexServer::try_to_answer(const HeldId& id) {
    const RankReport& rank = ranks_.at(id.first);
    const bool finished = rank.ended() || rank.state == RankState::finalized;
    Held& held = held_.at(id);
    const Query query = held.query;
    const bool committed = committed_.contains(rank.rank);
    if (held.reading) return;
    if (!committed && !is_grant_key(query.key)) {
        if (finished) answer(id, {Status::peer_ended});
        return;
    }
    if (!finished && held.timeout.pending() && may_be_committed(query.key) &&
        !store_.holds(rank.rank, query.key)) {
        held.next_look = Alarm(scheduler_, held.look_interval, [this, id] { try_to_answer(id); });
        held.look_interval = std::min(2 * held.look_interval, kLongestLookInterval);
        return;
    }
    held.reading = true;
    store_.read(query, committed, [this, id, query](const Reply& reply) {
        if (reply.bytes.size() <= kMaxExchangeBytes) return answer(id, reply);
        mail_.send(mail_.hub(), refuse_get(query, reply.bytes.size()));
        answer(id, {Status::too_large});
    });
}

void ModexServer::answer(const HeldId& id, const Reply& reply) {
    if (const auto held = held_.extract(id)) mail_.answer(held.mapped().request, reply);
    if (held_.empty() && on_idle_) std::exchange(on_idle_, nullptr)();
}

void ModexServer::when_idle(Task done) {
    if (held_.empty()) return done();
    on_idle_ = std::move(done);
}

void ModexServer::hand_over(bool everything, const std::function<void(HandOver)>& done) {
    struct Batch {
        HandOver kept;
        size_t bytes = 0;
        size_t unread = 0;
    };
    const std::set<int> ranks = everything ? committed_ : unshared_;
    if (ranks.empty()) return done({});
    const auto batch = std::make_shared<Batch>(Batch{.unread = ranks.size()});
    for (const int rank : ranks) {
        store_.read({.rank = rank}, true, [batch, rank, done](Reply reply) {
            if (batch->bytes + reply.bytes.size() > kMaxExchangeBytes) {
                batch->kept.too_large[rank] = reply.bytes.size();
            } else if (reply.ok()) {
                batch->bytes += reply.bytes.size();
                batch->kept.data[rank] = std::move(reply.bytes);
            }
            if (--batch->unread == 0) done(std::move(batch->kept));
        });
    }
}

}  // namespace berth::pmi

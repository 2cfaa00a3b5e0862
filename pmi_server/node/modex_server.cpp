#include "pmi_server/node/modex_server.hpp"

#include "common/text.hpp"
#include "pmi_server/node/grant_keys.hpp"

namespace berth::pmi {
namespace {

// As long as the PMIx library waits for a key of a rank on the same node.
constexpr int kDefaultTimeoutSeconds = 2;

// Keys are packed as plain text. A false match only means that the asker is answered sooner.
bool seems_to_hold(std::string_view data, const std::string& key) {
    return key.empty() || key.starts_with("pmix") ||
           data.find({key.c_str(), key.size() + 1}) != std::string_view::npos;
}

}  // namespace

ModexServer::ModexServer(Scheduler& scheduler, Mailbox& mail, const LocalRanks& ranks, Read read)
    : scheduler_(scheduler), mail_(mail), ranks_(ranks), read_(std::move(read)) {}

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
    const Held& held = held_.at(id);
    if (!committed_.contains(rank.rank) && !is_grant_key(held.query.key)) {
        if (finished) answer(id, {Status::peer_ended});
        return;
    }
    const bool last_try = finished || !held.timeout.pending();
    read_within_limit(rank.rank, held.query.key,
                      [this, id, last_try, key = held.query.key](const Reply& reply) {
                          if (last_try || !reply.ok() || seems_to_hold(reply.bytes, key))
                              answer(id, reply);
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

void ModexServer::read_within_limit(int rank, const std::string& key, OnReply done) {
    read_(rank, committed_.contains(rank), key,
          [this, rank, key, done = std::move(done)](Reply reply) {
              if (reply.bytes.size() <= kMaxExchangeBytes) return done(std::move(reply));
              mail_.send(mail_.hub(),
                         Notice{fmt::format(
                             "rank {} has put {} bytes, and the limit is {}, so its key '{}' "
                             "cannot be read from another node.",
                             rank, reply.bytes.size(), kMaxExchangeBytes, printable(key))});
              done({Status::too_large});
          });
}

void ModexServer::hand_over(bool everything,
                            const std::function<void(std::map<int, std::string>)>& done) {
    struct Batch {
        std::map<int, std::string> data;
        size_t bytes = 0;
        size_t unread = 0;
    };
    const std::set<int> ranks = everything ? committed_ : unshared_;
    if (ranks.empty()) return done({});
    const auto batch = std::make_shared<Batch>(Batch{.unread = ranks.size()});
    for (const int rank : ranks) {
        read_(rank, true, "", [batch, rank, done](Reply reply) {
            batch->bytes += reply.bytes.size();
            if (reply.ok() && batch->bytes <= kMaxExchangeBytes) {
                batch->data[rank] = std::move(reply.bytes);
            }
            if (--batch->unread == 0) done(std::move(batch->data));
        });
    }
}

}  // namespace berth::pmi

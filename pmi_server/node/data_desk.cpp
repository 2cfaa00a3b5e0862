#include "pmi_server/node/data_desk.hpp"

#include "common/text.hpp"
#include "pmi_server/node/facts.hpp"

namespace berth::pmi {
namespace {

// As long as the PMIx library waits for a key of a rank on the same node.
constexpr int kDefaultPatience = 2;

// Keys are packed as plain text. A false match only means that the asker is answered sooner.
bool seems_to_hold(std::string_view data, const std::string& key) {
    return key.empty() || key.starts_with("pmix") ||
           data.find({key.c_str(), key.size() + 1}) != std::string_view::npos;
}

}  // namespace

DataDesk::DataDesk(Loop& loop, Mailbox& mail, const LocalRanks& ranks, Read read)
    : loop_(loop), mail_(mail), ranks_(ranks), read_(std::move(read)) {}

void DataDesk::serve(const Header& request, const Query& query) {
    const HeldId id{query.rank, requests_++};
    const std::chrono::seconds patience(query.patience > 0 ? query.patience : kDefaultPatience);
    held_[id] = {request, query, Timer(loop_, patience, [this, id] { try_to_answer(id); })};
    try_to_answer(id);
}

void DataDesk::note_commit(int rank) {
    committed_.insert(rank);
    unshared_.insert(rank);
    retry(rank);
}

void DataDesk::retry(int rank) {
    std::vector<HeldId> ids;
    for (auto held = held_.lower_bound({rank, 0}); held != held_.lower_bound({rank + 1, 0});
         ++held) {
        ids.push_back(held->first);
    }
    for (const HeldId& id : ids) try_to_answer(id);
}

void DataDesk::try_to_answer(const HeldId& id) {
    const RankReport& rank = ranks_.at(id.first);
    const bool finished = rank.ended() || rank.state == RankState::finalized;
    const Held& held = held_.at(id);
    if (!committed_.contains(rank.rank) && !is_fact(held.query.key)) {
        if (finished) answer(id, {Status::peer_ended});
        return;
    }
    const bool last_try = finished || !held.patience.pending();
    read_within_limit(rank.rank, held.query.key,
                      [this, id, last_try, key = held.query.key](const Reply& reply) {
                          if (last_try || !reply.ok() || seems_to_hold(reply.bytes, key))
                              answer(id, reply);
                      });
}

void DataDesk::answer(const HeldId& id, const Reply& reply) {
    if (const auto held = held_.extract(id)) mail_.answer(held.mapped().request, reply);
    if (held_.empty() && on_idle_) std::exchange(on_idle_, nullptr)();
}

void DataDesk::when_idle(Task done) {
    if (held_.empty()) return done();
    on_idle_ = std::move(done);
}

void DataDesk::read_within_limit(int rank, const std::string& key, OnReply done) {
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

void DataDesk::hand_over(bool everything,
                         const std::function<void(std::map<int, std::string>)>& done) {
    struct Parcel {
        std::map<int, std::string> data;
        size_t bytes = 0;
        size_t unread = 0;
    };
    const std::set<int> ranks = everything ? committed_ : unshared_;
    if (ranks.empty()) return done({});
    const auto parcel = std::make_shared<Parcel>(Parcel{.unread = ranks.size()});
    for (const int rank : ranks) {
        read_(rank, true, "", [parcel, rank, done](Reply reply) {
            parcel->bytes += reply.bytes.size();
            if (reply.ok() && parcel->bytes <= kMaxExchangeBytes) {
                parcel->data[rank] = std::move(reply.bytes);
            }
            if (--parcel->unread == 0) done(std::move(parcel->data));
        });
    }
}

}  // namespace berth::pmi

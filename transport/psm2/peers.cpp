// Connecting on demand, cancelling, and losing a peer.
#include <algorithm>
#include <set>

#include "common/codec.hpp"
#include "transport/psm2/connector.hpp"
#include "transport/psm2/psm2.hpp"
#include "transport/psm2/request_state.hpp"

namespace berth::transport {

void Psm2::add_peer(int rank) {
    addresses_.resize(static_cast<size_t>(rank) + 1);
    sources_.resize(addresses_.size());
}

// One call connects every peer that a held send is waiting for.
void Psm2::start_connecting(std::optional<int> also) {
    std::set<int> ranks;
    if (also) ranks.insert(*also);
    for (const MessageRequest* send = held_sends_.front(); send != nullptr; send = send->next) {
        if (addresses_[static_cast<size_t>(send->peer)] == nullptr) ranks.insert(send->peer);
    }
    auto call = std::make_unique<Psm2Connector::Call>();
    for (const int rank : ranks) {
        const auto id =
            decode<psm2_epid_t>(wiring_.peers.address_of(rank, Kind::kPsm2).value_or(""));
        if (!id) {
            fail_held_sends(rank, Code::kUnreachable);
            continue;
        }
        if (unanswering_.contains(*id)) {
            lose_unconnected(rank, "its context has failed to answer before");
            continue;
        }
        // libpsm2 would abort. It gets its turn in the next call.
        if (alone() && std::ranges::find(call->ids, *id) != call->ids.end()) continue;
        call->ranks.push_back(rank);
        call->ids.push_back(*id);
    }
    if (call->ranks.empty()) return;
    call->timeout = connect_timeout_;
    call->endpoint = endpoint_;
    call->buffers = buffers_;
    take_back_receives();
    connector_ = Psm2Connector::start(std::move(call));
    busy_ = connector_ != nullptr;
    if (busy_) return;
    for (const int rank : ranks) fail_held_sends(rank, Code::kExhausted);
}

// The call may never return, and would then go on matching them after they had been failed. The
// newest goes first, so that a message that comes meanwhile still finds the oldest.
void Psm2::take_back_receives() {
    if (std::exchange(turn_, 0) == 0) return;
    std::vector<MessageRequest*> posted;
    wiring_.peers.for_each_pending(Kind::kPsm2, [&](MessageRequest& request) {
        if (request.scratch[kPsm2State] == kPsm2Posted) posted.push_back(&request);
    });
    std::ranges::sort(posted, std::greater(),
                      [](const MessageRequest* each) { return each->scratch[kPsm2Turn]; });
    for (MessageRequest* receive : posted) {
        if (!withdraw(*receive)) continue;
        receive->scratch[kPsm2State] = kPsm2Held;
        inbox_.post_first(*receive);
        pulling_ = true;
    }
}

bool Psm2::withdraw(MessageRequest& receive) {
    auto* handle = reinterpret_cast<psm2_mq_req_t>(receive.scratch[kPsm2Handle]);
    if (calls_.mq_cancel(&handle) != PSM2_OK) return false;
    psm2_view(handle).context = nullptr;
    return true;
}

bool Psm2::greet(int rank, psm2_epaddr_t address) {
    if (!alone()) return true;
    const std::string greeting = wiring_.introductions->greeting_for(rank);
    psm2_mq_tag_t tag = psm2_tag::make(endpoint_->id(), psm2_tag::word_of({lanes::kGreeting}));
    return calls_.mq_send2(queue_, address, 0, &tag, greeting.data(),
                           static_cast<uint32_t>(greeting.size())) == PSM2_OK;
}

void Psm2::finish_connecting() {
    const Psm2Connector::Call& call = connector_->call();
    for (size_t i = 0; i < call.ranks.size(); ++i) {
        const bool connected =
            call.errors[i] == PSM2_OK || call.errors[i] == PSM2_EPID_ALREADY_CONNECTED;
        if (connected && greet(call.ranks[i], call.addresses[i])) {
            addresses_[static_cast<size_t>(call.ranks[i])] = call.addresses[i];
            ++connections_;
            continue;
        }
        if (call.errors[i] == PSM2_TIMEOUT) unanswering_.insert(call.ids[i]);
        lose_unconnected(call.ranks[i], calls_.error_get_string(call.errors[i]));
    }
    connector_.reset();
    busy_ = false;

    for (MessageRequest* request : std::exchange(held_forgets_, {})) forget(*request);
    while (MessageRequest* receive = held_fetches_.pop())
        fetch(*receive, receive->scratch[kPsm2Handle]);
    held_sends_.take_all(
        [&](const MessageRequest& each) {
            return addresses_[static_cast<size_t>(each.peer)] != nullptr;
        },
        [&](MessageRequest& each) { send(each); });
    if (!held_sends_.empty()) start_connecting();
}

void Psm2::lose_unconnected(int rank, std::string_view why) {
    fail_held_sends(rank, Code::kPeerDead);
    wiring_.peers.report_dead(rank, fmt::format("PSM2 cannot connect to it: {}", why));
}

void Psm2::fail_held_sends(int rank, Code why) {
    held_sends_.take_all([&](const MessageRequest& each) { return each.peer == rank; },
                         [&](MessageRequest& each) { each.fail(why); });
}

// While it is connecting, libpsm2 has no receive that is still unmatched.
void Psm2::cancel(MessageRequest& receive) {
    if (!busy_ && receive.scratch[kPsm2State] == kPsm2Posted && withdraw(receive))
        receive.fail(Code::kCancelled);
}

void Psm2::abandon(int rank) {
    endpoint_->close_by_force();
    if (connector_ || !busy_) dead_.insert(rank);
    fail_held_sends(rank, Code::kPeerDead);
    held_fetches_.take_all([&](const MessageRequest& each) { return each.peer == rank; },
                           [](MessageRequest& each) { each.fail(Code::kPeerDead); });
    if (pulled_ && pulled_->envelope.source == rank) pulled_.reset();
    if (inspector_.code == Code::kPending && inspector_.peer == rank) forget(inspector_);
    std::erase_if(greeters_, [&](const auto& entry) { return entry.second.rank == rank; });
    if (!connector_ || connector_->call().finished) return;
    const std::vector<int>& awaited = connector_->call().ranks;
    if (std::find(awaited.begin(), awaited.end(), rank) != awaited.end()) give_up(rank);
}

// libpsm2 will wait for that rank for ever, so no other peer can be reached through it.
void Psm2::give_up(int dead_rank) {
    connector_.reset();
    for (MessageRequest* request : std::exchange(held_forgets_, {})) request->fail(Code::kPeerDead);
    for (int rank = 0; rank < static_cast<int>(addresses_.size()); ++rank) {
        if (!wiring_.peers.reached_by(rank, Kind::kPsm2)) continue;
        wiring_.peers.report_dead(
            rank, fmt::format("PSM2 is stuck connecting to rank {}, which is dead", dead_rank));
    }
}

void Psm2::forget(MessageRequest& request) {
    if (connector_) return held_forgets_.push_back(&request);
    if (!busy_) {
        auto* handle = reinterpret_cast<psm2_mq_req_t>(request.scratch[kPsm2Handle]);
        if (request.scratch[kPsm2State] != kPsm2Sending) calls_.mq_cancel(&handle);
        psm2_view(handle).context = nullptr;
    } else if (!dead_.contains(request.peer)) {
        return;
    }
    // Its entry in large_ stays, since libpsm2 may still write to that.
    request.fail(Code::kPeerDead);
}

}  // namespace berth::transport

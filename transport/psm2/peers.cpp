// Connecting on demand, cancelling, and losing a peer.
#include <algorithm>
#include <set>

#include "common/codec.hpp"
#include "transport/psm2/connector.hpp"
#include "transport/psm2/psm2.hpp"
#include "transport/psm2/request_state.hpp"

namespace berth::transport {

// One call connects every peer that a held send is waiting for.
void Psm2::start_connecting() {
    std::set<int> ranks;
    for (const MessageRequest* send = held_sends_.front(); send != nullptr; send = send->next) {
        if (addresses_[static_cast<size_t>(send->peer)] == nullptr) ranks.insert(send->peer);
    }
    auto batch = std::make_unique<Psm2Connector>(*endpoint_);
    for (const int rank : ranks) {
        const auto id =
            decode<psm2_epid_t>(wiring_.peers.address_of(rank, Kind::kPsm2).value_or(""));
        if (!id) {
            fail_held_sends(rank, Code::kUnreachable);
            continue;
        }
        batch->ranks.push_back(rank);
        batch->ids.push_back(*id);
    }
    if (batch->ranks.empty()) return;
    busy_ = batch->start();
    if (busy_) {
        connector_ = std::move(batch);
        return;
    }
    for (const int rank : batch->ranks) fail_held_sends(rank, Code::kExhausted);
}

void Psm2::finish_connecting() {
    const Psm2Connector& batch = *connector_;
    for (size_t i = 0; i < batch.ranks.size(); ++i) {
        if (batch.errors[i] == PSM2_OK || batch.errors[i] == PSM2_EPID_ALREADY_CONNECTED) {
            addresses_[static_cast<size_t>(batch.ranks[i])] = batch.addresses[i];
            ++connections_;
            continue;
        }
        fail_held_sends(batch.ranks[i], Code::kPeerDead);
        wiring_.peers.report_dead(
            batch.ranks[i],
            fmt::format("PSM2 cannot connect to it: {}", calls_.error_get_string(batch.errors[i])));
    }
    connector_.reset();
    busy_ = false;

    for (MessageRequest* request : std::exchange(held_forgets_, {})) forget(*request);
    for (MessageRequest* receive : std::exchange(held_cancels_, {})) cancel(*receive);
    while (MessageRequest* receive = held_fetches_.pop())
        fetch(*receive, receive->scratch[kPsm2Handle]);
    held_sends_.take_all(
        [&](const MessageRequest& each) {
            return addresses_[static_cast<size_t>(each.peer)] != nullptr;
        },
        [&](MessageRequest& each) { send(each); });
    if (!held_sends_.empty()) start_connecting();
}

void Psm2::fail_held_sends(int rank, Code why) {
    held_sends_.take_all([&](const MessageRequest& each) { return each.peer == rank; },
                         [&](MessageRequest& each) { each.fail(why); });
}

void Psm2::cancel(MessageRequest& receive) {
    if (receive.code != Code::kPending || receive.scratch[kPsm2State] != kPsm2Posted) return;
    if (busy_) return held_cancels_.push_back(&receive);
    auto* handle = reinterpret_cast<psm2_mq_req_t>(receive.scratch[kPsm2Handle]);
    if (calls_.mq_cancel(&handle) != PSM2_OK) return;
    psm2_view(handle).context = nullptr;
    receive.fail(Code::kCancelled);
}

void Psm2::abandon(int rank) {
    endpoint_->close_by_force();
    fail_held_sends(rank, Code::kPeerDead);
    held_fetches_.take_all([&](const MessageRequest& each) { return each.peer == rank; },
                           [](MessageRequest& each) { each.fail(Code::kPeerDead); });
    if (refused_ && refused_->envelope.source == rank) refused_.reset();
    if (!connector_ || connector_->finished()) return;
    const std::vector<int>& awaited = connector_->ranks;
    if (std::find(awaited.begin(), awaited.end(), rank) != awaited.end()) give_up(rank);
}

// libpsm2 will wait for that rank for ever, so no other peer can be reached through it.
void Psm2::give_up(int dead_rank) {
    connector_.reset();
    held_cancels_.clear();
    for (MessageRequest* request : std::exchange(held_forgets_, {})) request->fail(Code::kPeerDead);
    for (int rank = 0; rank < wiring_.size; ++rank) {
        if (!wiring_.peers.reached_by(rank, Kind::kPsm2)) continue;
        wiring_.peers.report_dead(
            rank, fmt::format("PSM2 is stuck connecting to rank {}, which is dead", dead_rank));
    }
}

void Psm2::forget(MessageRequest& request) {
    std::erase(held_cancels_, &request);
    if (connector_) return held_forgets_.push_back(&request);
    if (!busy_) {
        auto* handle = reinterpret_cast<psm2_mq_req_t>(request.scratch[kPsm2Handle]);
        if (request.scratch[kPsm2State] != kPsm2Sending) calls_.mq_cancel(&handle);
        psm2_view(handle).context = nullptr;
    }
    // Its entry in large_ stays, since libpsm2 may still write to that.
    request.fail(Code::kPeerDead);
}

}  // namespace berth::transport

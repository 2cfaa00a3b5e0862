// Neighbours of an endpoint that opened alone. Each one's mailbox is attached when it is first
// needed, and let go when its owner has gone.
#include "transport/shm/shm.hpp"

namespace berth::transport {

FaultOr<> Shm::make_own_mailbox(uint64_t mark) {
    name_.mark = mark;
    auto segment = shm::make_segment(name_, process());
    if (!segment) return pass_on(segment);
    own_ = segment->get();
    Neighbour& me = neighbours_.emplace_back(Neighbour{own_->mailbox()});
    me.attachment = std::move(*segment);
    gone_.presence = shm::Presence::kDead;
    start_reading();
    return {};
}

void Shm::add_peer(int rank) {
    consecutive_ &= rank == ranks().back() + 1;
    options_.ranks.push_back(rank);
    neighbours_.push_back({{&unattached_}});
}

bool Shm::attach_neighbour(size_t index) {
    Neighbour& other = neighbours_[index];
    if (other.mailbox.slot != &unattached_) return other.mailbox.slot != &gone_;
    const auto name =
        decode<shm::SegmentName>(wiring_.peers.address_of(ranks()[index], Kind::kShm).value_or(""));
    auto segment = shm::attach_segment(name.value_or(shm::SegmentName{-1, 0}));
    if (!segment) {
        other.mailbox.slot = &gone_;
        other.loss = segment.error().message;
        ++header_->departures;
        return false;
    }
    other.mailbox = (*segment)->mailbox();
    other.process = (*segment)->owner;
    other.attachment = std::move(*segment);
    return true;
}

bool Shm::greet(size_t to) {
    if (!attach_neighbour(to)) return false;
    Neighbour& other = neighbours_[to];
    if (other.seat.writing == nullptr) {
        const auto seat = other.attachment->take_seat(id_);
        if (!seat) {
            wiring_.peers.report_dead(
                ranks()[to], fmt::format("{} processes of its node send to it, which is the limit",
                                         shm::OwnSegment::kSeats));
            return false;
        }
        other.seat = *seat;
    }
    const std::string greeting = wiring_.introductions->greeting_for(ranks()[to]);
    shm::Asleep asleep = shm::Asleep::kNo;
    other.greeted = other.mailbox.push(other.seat, shm::Record::kGreeting, 0, {},
                                       std::as_bytes(std::span(greeting)), asleep);
    if (asleep != shm::Asleep::kNo) wake(to, asleep);
    return other.greeted;
}

void Shm::take_greeting(uint16_t seat, std::span<const std::byte> greeting) {
    if (own_ == nullptr || seat >= shm::OwnSegment::kSeats) return;
    const std::optional<int> rank = wiring_.introductions->admit(greeting, Kind::kShm);
    if (seat >= senders_.size()) senders_.resize(seat + size_t{1}, kNobody);
    senders_[seat] = rank ? static_cast<uint32_t>(local(*rank)) : kNobody;
    if (rank) attach_neighbour(local(*rank));
}

bool Shm::sender_is_writing(uint64_t claim) const {
    const auto used =
        std::span(own_->senders).first(std::min(own_->seats_tried.load(), shm::OwnSegment::kSeats));
    return std::ranges::any_of(used, [&](const shm::OwnSegment::Sender& sender) {
        return sender.writing == claim && !is_closed(sender.doorbell);
    });
}

// Nobody counts departures for all, so each neighbour is looked at, and one's doorbell is tried.
void Shm::look_at_neighbours() {
    for (size_t index = 0; index < neighbours_.size(); ++index) {
        if (index != me_ && neighbours_[index].attachment &&
            slot(index).presence != shm::Presence::kHere)
            ++header_->departures;
    }
    for (size_t left = neighbours_.size(); left > 0; --left) {
        const size_t index = ++doorbell_cursor_ % neighbours_.size();
        if (index != me_ && neighbours_[index].attachment) return check_peer(ranks()[index]);
    }
}

void Shm::let_go(size_t index) {
    const bool left = slot(index).presence != shm::Presence::kHere && neighbours_[index].attachment;
    for (size_t seat = 0; seat < senders_.size(); ++seat) {
        if (senders_[seat] != index) continue;
        senders_[seat] = kNobody;
        shm::OwnSegment::Sender& sender = own_->senders[seat];
        if (!left && !is_closed(sender.doorbell)) continue;
        sender.writing = 0;
        sender.doorbell = 0;
    }
    neighbours_[index] = {{&gone_}};
}

}  // namespace berth::transport

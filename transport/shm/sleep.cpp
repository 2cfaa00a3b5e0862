// Sleeping, waking, and noticing that a rank has gone.
//
// A sleeper first marks its mailbox, and then looks once more for work. Whoever makes work for it
// does so first, and then looks for the mark. Both are sequentially consistent, so no wake-up is
// lost.
#include <linux/futex.h>
#include <sys/syscall.h>

#include <bit>
#include <climits>
#include <thread>

#include "common/local_socket.hpp"
#include "transport/shm/shm.hpp"

namespace berth::transport {
namespace {

using shm::Asleep;
using std::chrono::microseconds;

// For a cell that is reserved but not yet written.
constexpr microseconds kBlockedNap{200};

static_assert(std::endian::native == std::endian::little, "the futex is the low half of `head`");

// Those in a barrier share one futex, so that one call wakes them all. A message for one of them
// wakes only those with its bit.
uint32_t futex_bit(size_t rank) {
    return uint32_t{1} << rank % 32;
}

void futex_wait(void* word, uint32_t expected, microseconds at_most, uint32_t bits) {
    const auto until =
        std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch() + at_most);
    const timespec deadline{until.count() / std::nano::den, until.count() % std::nano::den};
    ::syscall(SYS_futex, word, FUTEX_WAIT_BITSET, expected, &deadline, nullptr, bits);
}

void futex_wake(void* word, uint32_t bits) {
    ::syscall(SYS_futex, word, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, bits);
}

}  // namespace

bool Shm::can_go_on() const {
    if (barrier_role_ == BarrierRole::kAwaitingArrivals && all_entered()) return true;
    if (barrier_role_ != BarrierRole::kOutside &&
        (header_->barriers_released == barriers_ || barriers_broken_by())) {
        return true;
    }
    for (const auto& [to, backlog] : backlogs_) {
        slot(to).crowded = 1;
        // Anything short of room for the largest record means that the owner has much to read.
        if (neighbours_[to].mailbox.has_room(shm::kMaxRecordBytes)) return true;
    }
    return false;
}

// Nothing if the rank may now sleep until it is woken; otherwise how long it may nap.
std::optional<microseconds> Shm::fall_asleep(Asleep how) {
    shm::Slot& mine = slot(me_);
    uint64_t head = mine.head;
    if (shm::Position::of(head).cell != tail_.cell) {
        return has_mail() ? microseconds(0) : kBlockedNap;
    }
    for (const auto& [to, backlog] : backlogs_) {
        // An owner does not wake a sender that it has yet to hear of.
        if (!neighbours_[to].greeted) return kBlockedNap;
        mine.needs_room = 1;
    }
    if (!mine.head.compare_exchange_strong(head, head | static_cast<uint64_t>(how)) ||
        can_go_on()) {
        return microseconds(0);
    }
    return std::nullopt;
}

void Shm::sleep(microseconds at_most) {
    shm::Header& header = *header_;
    const bool in_barrier = barrier_role_ == BarrierRole::kAwaitingRelease;
    if (in_barrier) ++header.barrier_sleepers;
    const uint32_t bell = header.bell;
    if (const auto nap = fall_asleep(in_barrier ? Asleep::kOnBarrier : Asleep::kOnMailbox)) {
        std::this_thread::sleep_for(std::min(*nap, at_most));
    } else if (in_barrier) {
        futex_wait(&header.bell, bell, at_most, futex_bit(me_));
    } else {
        futex_wait(&slot(me_).head, tail_.cell | static_cast<uint32_t>(Asleep::kOnMailbox), at_most,
                   FUTEX_BITSET_MATCH_ANY);
    }
    if (in_barrier) --header.barrier_sleepers;
    finish_sleep();
}

Sleep Shm::prepare_sleep() {
    on_socket_ = true;
    ++header_->socket_sleepers;
    return {doorbell_.get(), fall_asleep(Asleep::kOnSocket).value_or(microseconds::max())};
}

void Shm::finish_sleep() {
    shm::Slot& mine = slot(me_);
    mine.head &= ~shm::Position::kAsleepBits;
    if (mine.needs_room != 0) mine.needs_room = 0;
    if (!std::exchange(on_socket_, false)) return;
    --header_->socket_sleepers;
    // One ring a sleep is the rule. Any other just ends the next sleep early.
    ::recv(doorbell_.get(), nullptr, 0, 0);
}

void Shm::wake(size_t rank, Asleep how) {
    if (how == Asleep::kOnMailbox) {
        futex_wake(&slot(rank).head, FUTEX_BITSET_MATCH_ANY);
    } else if (how == Asleep::kOnBarrier) {
        ++header_->bell;
        futex_wake(&header_->bell, futex_bit(rank));
    } else if (const shm::Process* other = how == Asleep::kOnSocket ? process_of(rank) : nullptr) {
        const LocalName name(other->id);
        if (::sendto(doorbell_.get(), nullptr, 0, 0, name.get(), name.size()) == 0 ||
            errno != EAGAIN)
            return;
        // Unread rings are charged to the socket that sent them, and a few hundred fill it.
        const Fd spare(::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
        ::sendto(spare.get(), nullptr, 0, 0, name.get(), name.size());
    }
}

void Shm::wake_if_asleep(size_t rank) {
    std::atomic<uint64_t>& head = slot(rank).head;
    if ((head & shm::Position::kAsleepBits) == 0) return;
    wake(rank, static_cast<Asleep>(head.fetch_and(~shm::Position::kAsleepBits) &
                                   shm::Position::kAsleepBits));
}

void Shm::wake_senders() {
    slot(me_).crowded = 0;
    for (size_t rank = 0; rank < ranks().size(); ++rank) {
        if (slot(rank).needs_room != 0) wake_if_asleep(rank);
    }
}

void Shm::wake_barrier() {
    shm::Header& header = *header_;
    if (header.barrier_sleepers != 0) {
        ++header.bell;
        futex_wake(&header.bell, FUTEX_BITSET_MATCH_ANY);
    }
    if (header.socket_sleepers == 0) return;
    for (size_t rank = 0; rank < ranks().size(); ++rank) {
        const auto how = static_cast<Asleep>(slot(rank).head & shm::Position::kAsleepBits);
        if (how == Asleep::kOnSocket) wake_if_asleep(rank);
    }
}

void Shm::depart(size_t rank, shm::Presence presence) {
    shm::Presence here = shm::Presence::kHere;
    if (slot(rank).presence.compare_exchange_strong(here, presence)) {
        ++header_->departures;
    }
}

// The kernel closes a dead rank's doorbell. Unlike a process id, that holds across PID namespaces,
// and for a process that nobody has reaped.
bool Shm::is_closed(uint64_t doorbell) {
    const Fd probe(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const LocalName name(doorbell);
    return probe && ::connect(probe.get(), name.get(), name.size()) != 0 && errno == ECONNREFUSED;
}

void Shm::check_peer(int rank) {
    const size_t index = local(rank);
    const shm::Process* other = process_of(index);
    if (other != nullptr && is_closed(other->id)) depart(index, shm::Presence::kDead);
}

void Shm::notice_departures() {
    if (!has_mail()) skip_orphan();
    if (own_ != nullptr) look_at_neighbours();
    const uint32_t departures = header_->departures;
    if (departures == departures_seen_) return;
    std::vector<shm::Presence> presences(ranks().size());
    for (size_t index = 0; index < ranks().size(); ++index) presences[index] = slot(index).presence;
    // Their last messages must be delivered first.
    if (has_gap()) return;
    departures_seen_ = departures;
    for (size_t index = 0; index < ranks().size(); ++index) {
        const shm::Presence presence = index == me_ ? shm::Presence::kHere : presences[index];
        if (presence == shm::Presence::kClosed) wiring_.peers.report_closed(ranks()[index]);
        if (presence == shm::Presence::kDead) {
            const std::string& loss = neighbours_[index].loss;
            wiring_.peers.report_dead(
                ranks()[index], loss.empty() ? "it has ended, or abandoned its endpoint" : loss);
        }
    }
}

}  // namespace berth::transport

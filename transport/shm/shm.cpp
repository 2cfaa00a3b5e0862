// Opening and closing, and the path of small messages.
#include "transport/shm/shm.hpp"

#include <algorithm>

#include "common/local_socket.hpp"
#include "transport/random.hpp"

namespace berth::transport {

using shm::Position;
using shm::Record;

FaultOr<std::unique_ptr<Shm>> Shm::open(const Wiring& wiring, ShmOptions options) {
    if (options.ranks.size() > shm::kMaxLocalRanks) {
        return fault(Code::kInvalid, "{} ranks on one node is above the limit of {}",
                     options.ranks.size(), shm::kMaxLocalRanks);
    }
    const auto id = random_value<uint64_t>();
    if (!id) return pass_on(id);
    Fd doorbell(::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const LocalName name(*id);
    if (!doorbell || ::bind(doorbell.get(), name.get(), name.size()) != 0) {
        return fault_errno("cannot open a socket for shared memory");
    }
    return std::unique_ptr<Shm>(new Shm(wiring, std::move(options), std::move(doorbell), *id));
}

Shm::Shm(const Wiring& wiring, ShmOptions options, Fd doorbell, uint64_t id)
    : wiring_(wiring), options_(std::move(options)), doorbell_(std::move(doorbell)), id_(id) {
    consecutive_ = static_cast<size_t>(ranks().back() - ranks().front()) + 1 == ranks().size();
    me_ = local(wiring.rank);
}

FaultOr<> Shm::attach(int fd) {
    auto mapping =
        map_shared(fd, 0, shm::Segment::bytes_for(ranks().size()), PROT_READ | PROT_WRITE);
    if (!mapping) return pass_on(mapping);
    mapping_ = std::move(*mapping);
    const shm::Segment segment(mapping_.get(), ranks().size());
    header_ = &segment.header();
    neighbours_.reserve(ranks().size());
    for (size_t index = 0; index < ranks().size(); ++index) {
        neighbours_.push_back({segment.mailbox(index), segment.seat(me_, index), true});
        senders_.push_back(static_cast<uint32_t>(index));
    }
    start_reading();
    return {};
}

void Shm::start_reading() {
    mailbox_ = neighbours_[me_].mailbox;
    next_ = &mailbox_.cell(0);
    wiring_.inbox.show_fullness_in(&mailbox_.slot->inbox_full);
}

Shm::~Shm() {
    if (next_ == nullptr) return;
    wiring_.inbox.show_fullness_in(nullptr);
    leave(shm::Presence::kClosed);
}

shm::Process Shm::process() const {
    return {id_, reinterpret_cast<uint64_t>(&id_), ::getpid()};
}

std::string Shm::address() const {
    return own_ != nullptr ? encode(name_) : encode(process());
}

size_t Shm::local(int rank) const {
    if (consecutive_) [[likely]] {
        return static_cast<size_t>(rank - ranks().front());
    }
    return static_cast<size_t>(std::lower_bound(ranks().begin(), ranks().end(), rank) -
                               ranks().begin());
}

const shm::Process* Shm::process_of(size_t index) {
    std::optional<shm::Process>& known = neighbours_[index].process;
    if (!known && own_ != nullptr) {
        attach_neighbour(index);
    } else if (!known) {
        const auto address = wiring_.peers.address_of(ranks()[index], Kind::kShm);
        if (const auto read = decode<shm::Process>(address.value_or(""))) known = *read;
    }
    return known ? &*known : nullptr;
}

[[gnu::always_inline]] inline bool Shm::push(size_t to, Record record, uint64_t word,
                                             const Extras& extras,
                                             std::span<const std::byte> bytes) {
    const Neighbour& other = neighbours_[to];
    if (!other.greeted && !greet(to)) [[unlikely]] {
        return false;
    }
    shm::Asleep asleep = shm::Asleep::kNo;
    if (!other.mailbox.push(other.seat, record, word, extras, bytes, asleep)) return false;
    if (asleep != shm::Asleep::kNo) wake(to, asleep);
    return true;
}

[[gnu::always_inline]] inline bool Shm::start_send(size_t to, MessageRequest& request) {
    if (!goes_whole(to, request.size) || request.extras.synchronous()) return announce(to, request);
    if (!push(to, Record::kMessage, request.tag, request.extras, {request.data, request.size}))
        return false;
    request.finish_send();
    return true;
}

void Shm::send(MessageRequest& request) {
    const size_t to = local(request.peer);
    if (!has_backlog(to) && start_send(to, request)) [[likely]] {
        return;
    }
    backlogs_[to].sends.push(request);
}

bool Shm::try_send(int peer, uint64_t tag, const Extras& extras, std::span<const std::byte> bytes) {
    const size_t to = local(peer);
    // An MPI would try again for ever, where send() would announce the message.
    const bool may_go = goes_whole(to, bytes.size()) ||
                        (wiring_.inbox.keeps_all() && bytes.size() <= kMaxImmediateBytes);
    return may_go && !has_backlog(to) && push(to, Record::kMessage, tag, extras, bytes);
}

bool Shm::push_record(size_t to, Record record, uint64_t word, const Extras& extras,
                      std::span<const std::byte> bytes) {
    return push(to, record, word, extras, bytes);
}

void Shm::send_control(size_t to, const Control& control) {
    if (!push_control(to, control)) backlogs_[to].controls.push_back(control);
}

bool Shm::push_control(size_t to, const Control& control) {
    const auto body = std::as_bytes(std::span(&control.transfer, 1));
    if (!push_record(to, control.record, control.word, control.extras, body)) return false;
    if (control.concluded != nullptr) control.concluded->finish_receive();
    return true;
}

bool Shm::flush(size_t to, Backlog& backlog) {
    bool moved = false;
    while (!backlog.controls.empty() && push_control(to, backlog.controls.front())) {
        backlog.controls.pop_front();
        moved = true;
    }
    while (!backlog.sends.empty() &&
           neighbours_[to].mailbox.has_room(record_bytes(*backlog.sends.front()))) {
        MessageRequest& request = *backlog.sends.pop();
        if (!start_send(to, request)) {
            backlog.sends.push_front(request);
            break;
        }
        moved = true;
    }
    return stream(to, backlog.streams) || moved;
}

bool Shm::flush_backlogs() {
    bool moved = false;
    for (auto entry = backlogs_.begin(); entry != backlogs_.end();) {
        moved |= flush(entry->first, entry->second);
        entry = entry->second.empty() ? backlogs_.erase(entry) : std::next(entry);
    }
    return moved;
}

inline void Shm::advance(Position to) {
    tail_ = to;
    next_ = &mailbox_.cell(to.cell);
    if (to.cell - published_tail_.cell < shm::kCells * Position::kStep / 4 &&
        to.payload - published_tail_.payload < shm::kPayloadBytes / 8) {
        return;
    }
    published_tail_ = to;
    slot(me_).tail = to.word();
    if (slot(me_).crowded != 0) wake_senders();
}

bool Shm::drain() {
    // A lap at most, so that a flood cannot keep the caller from its deadline.
    for (uint32_t taken = 0; taken < shm::kCells; ++taken) {
        const shm::Cell& cell = *next_;
        const auto bytes = mailbox_.body(cell);
        const uint32_t from = cell.sender < senders_.size() ? senders_[cell.sender] : kNobody;
        bool accepted = true;
        if (cell.record == Record::kMessage && from != kNobody) [[likely]] {
            accepted = wiring_.inbox.deliver(
                {ranks()[from], cell.word, bytes.size(), {cell.lane, cell.immediate}}, bytes.data(),
                Inbox::WhenFull::kKeep);
        } else if (cell.record == Record::kGreeting) {
            take_greeting(cell.sender, bytes);
        } else if (from != kNobody) {
            accepted = handle_large(from, cell, bytes);
        }
        if (!accepted) return taken != 0;
        advance({tail_.cell + Position::kStep, cell.payload_end});
        // What no receive waits for is cheaper to leave here than to copy twice.
        if (wiring_.inbox.posted().empty() || !has_mail()) break;
    }
    return true;
}

// Whether a sender that is alive has reserved the next cell.
bool Shm::is_being_written() {
    const uint64_t claim = shm::Seat::claim_of(me_, tail_.cell);
    if (own_ != nullptr) return sender_is_writing(claim);
    for (size_t rank = 0; rank < ranks().size(); ++rank) {
        if (slot(rank).writing != claim) continue;
        check_peer(ranks()[rank]);
        if (slot(rank).presence == shm::Presence::kHere) return true;
    }
    return false;
}

void Shm::skip_orphan() {
    if (Position::of(slot(me_).head).cell == tail_.cell || is_being_written()) return;
    // A sender that finished this cell did so before it noted another claim.
    if (!has_mail()) advance({tail_.cell + Position::kStep, tail_.payload});
}

// Whether a cell is reserved and not yet written, so that those behind it cannot be read.
bool Shm::has_gap() const {
    const uint32_t head = Position::of(slot(me_).head).cell;
    for (uint32_t at = tail_.cell; at != head; at += Position::kStep) {
        if (mailbox_.cell(at).stamp != at + Position::kStep) return true;
    }
    return false;
}

void Shm::abandon(int rank) {
    const auto theirs = [rank](const MessageRequest& request) { return request.peer == rank; };
    const auto fail = [](MessageRequest& request) { request.fail(Code::kPeerDead); };
    const size_t index = local(rank);
    if (own_ != nullptr) {
        let_go(index);
    } else {
        depart(index, shm::Presence::kDead);
    }
    if (auto backlog = backlogs_.extract(index)) {
        for (const Control& control : backlog.mapped().controls) {
            if (control.concluded != nullptr) control.concluded->finish_receive();
        }
        backlog.mapped().sends.take_all(theirs, fail);
        backlog.mapped().streams.take_all(theirs, fail);
    }
    for (auto* queue : {&unfetched_, &assisted_, &streaming_}) queue->take_all(theirs, fail);
    std::erase_if(announced_, [&](const auto& entry) { return entry.second.sender == index; });
}

bool Shm::settled() const {
    return assisted_.empty() &&
           std::all_of(backlogs_.begin(), backlogs_.end(),
                       [](const auto& entry) { return entry.second.controls.empty(); });
}

void Shm::add_usage(Usage& usage) const {
    usage.buffer_bytes +=
        own_ != nullptr ? sizeof *own_ : shm::Segment::bytes_for(ranks().size()) / ranks().size();
}

}  // namespace berth::transport

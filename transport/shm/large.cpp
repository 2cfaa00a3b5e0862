// Large messages. They wait at the sender until a receive matches, and are then copied once, from
// process to process. A sender that is awake copies half, so both cores work. Where the kernel
// forbids that, as Yama and some containers do, they stream through the mailbox.
#include <sys/uio.h>

#include "transport/shm/shm.hpp"

namespace berth::transport {
namespace {

// Below this, a second system call costs more than the help saves.
constexpr size_t kSharedCopyBytes = 128 << 10;

// MessageRequest::scratch, for a stream.
enum : size_t { kStreamed, kStreamLength, kOtherRequest };

uint64_t id_of(const MessageRequest& request) {
    return reinterpret_cast<uint64_t>(&request);
}

// Null if it has been given up meanwhile.
MessageRequest* take_by_id(Queue<MessageRequest>& queue, uint64_t id, int peer) {
    return queue.take_first(
        [&](const MessageRequest& each) { return id_of(each) == id && each.peer == peer; });
}

}  // namespace

bool Shm::announce(size_t to, MessageRequest& request) {
    const Transfer transfer{id_of(request), 0, reinterpret_cast<uint64_t>(request.data), 0,
                            request.size};
    if (!push_control(to, {shm::Record::kAnnounce, request.tag, transfer, nullptr, request.extras}))
        return false;
    unfetched_.push(request);
    return true;
}

bool Shm::handle_large(size_t from, const shm::Cell& cell, std::span<const std::byte> bytes) {
    const int peer = ranks()[from];
    if (cell.record == shm::Record::kPiece) {
        take_piece(peer, cell.word, bytes);
        return true;
    }
    Transfer transfer{};
    std::memcpy(&transfer, bytes.data(), sizeof transfer);
    switch (cell.record) {
        case shm::Record::kAnnounce: {
            if (slot(from).presence != shm::Presence::kHere) break;
            const uint64_t cookie = ++serial_;
            announced_.emplace(cookie, Announced{from, transfer});
            if (wiring_.inbox.announce(
                    {peer, cell.word, transfer.length, {cell.lane, cell.immediate}}, *this, cookie,
                    Inbox::WhenFull::kKeep))
                break;
            announced_.erase(cookie);
            return false;
        }
        case shm::Record::kFetched:
            if (MessageRequest* send = take_by_id(unfetched_, transfer.send, peer))
                send->finish_send();
            break;
        case shm::Record::kHelp:
            help(from, cell.word, transfer);
            break;
        case shm::Record::kHelped:
            if (MessageRequest* receive = take_by_id(assisted_, transfer.receive, peer)) {
                conclude(*receive, from, transfer.send, cell.word != 0 && receive->scratch[0] != 0);
            }
            break;
        case shm::Record::kStream:
            if (MessageRequest* send = take_by_id(unfetched_, transfer.send, peer)) {
                send->scratch = {0, transfer.length, transfer.receive};
                backlogs_[from].streams.push(*send);
            }
            break;
        default:
            break;
    }
    return true;
}

void Shm::fetch(MessageRequest& receive, uint64_t cookie) {
    const Announced message = announced_.extract(cookie).mapped();
    if (receive.wanted() != 0 && can_read(message.sender)) {
        read_directly(receive, message);
    } else {
        conclude(receive, message.sender, message.transfer.send, receive.wanted() == 0);
    }
}

bool Shm::can_read(size_t sender) {
    const shm::Process* process = options_.single_copy ? process_of(sender) : nullptr;
    if (process == nullptr) return false;
    std::optional<bool>& readable = neighbours_[sender].readable;
    if (!readable) {
        uint64_t id = 0;
        readable = copy_remote(sender, false, reinterpret_cast<std::byte*>(&id),
                               process->id_address, sizeof id) &&
                   id == process->id;
    }
    return *readable;
}

bool Shm::copy_remote(size_t other, bool write, std::byte* here, uint64_t there, size_t length) {
    const auto pid = static_cast<pid_t>(process_of(other)->pid);
    // One call moves 2 GiB at most.
    for (size_t done = 0; done < length;) {
        const iovec mine{here + done, length - done};
        const iovec theirs{reinterpret_cast<void*>(there + done), length - done};
        const ssize_t moved = write ? ::process_vm_writev(pid, &mine, 1, &theirs, 1, 0)
                                    : ::process_vm_readv(pid, &mine, 1, &theirs, 1, 0);
        if (moved <= 0) return false;
        done += static_cast<size_t>(moved);
    }
    return true;
}

void Shm::read_directly(MessageRequest& receive, const Announced& message) {
    const auto& [sender, transfer] = message;
    const size_t wanted = receive.wanted();
    const auto read = [&](size_t from, size_t to) {
        return copy_remote(message.sender, false, receive.data + from,
                           message.transfer.address + from, to - from);
    };
    const bool awake = (slot(sender).head & shm::Position::kAsleepBits) == 0;
    if (wanted < kSharedCopyBytes || !awake) {
        conclude(receive, sender, transfer.send, read(0, wanted));
        return;
    }
    const size_t half = wanted / 2 & ~size_t{4095};
    std::atomic<uint64_t>& offer = slot(me_).offer;
    offer = ++serial_;
    // If the mailbox is full, the offer is simply not taken up.
    push_control(sender, {shm::Record::kHelp,
                          serial_,
                          {transfer.send, id_of(receive), reinterpret_cast<uint64_t>(receive.data),
                           half, wanted - half}});
    const bool copied = read(0, half);
    if (offer.exchange(0) != 0) {
        conclude(receive, sender, transfer.send, copied && read(half, wanted));
        return;
    }
    receive.scratch[0] = copied ? 1 : 0;
    assisted_.push(receive);
}

void Shm::help(size_t receiver, uint64_t offer, const Transfer& transfer) {
    if (!can_read(receiver) || !slot(receiver).offer.compare_exchange_strong(offer, 0)) return;
    // The offer stood, so the receiver has not answered and the request is still in flight.
    const MessageRequest& send = *reinterpret_cast<const MessageRequest*>(transfer.send);
    const bool copied = copy_remote(receiver, true, send.data + transfer.offset,
                                    transfer.address + transfer.offset, transfer.length);
    send_control(receiver, {shm::Record::kHelped, copied ? 1U : 0U, transfer});
}

// Finishes a receive whose bytes were copied, or else asks for them as a stream.
void Shm::conclude(MessageRequest& receive, size_t sender, uint64_t send, bool copied) {
    // A sender that has gone may have reused the buffer while it was being read.
    if (slot(sender).presence != shm::Presence::kHere) {
        receive.fail(Code::kPeerDead);
    } else if (copied) {
        // A rank with nothing left to wait for may not call again, so the answer leaves first.
        send_control(sender, {shm::Record::kFetched, 0, {send, 0, 0, 0, 0}, &receive});
    } else {
        receive.scratch[kStreamed] = 0;
        streaming_.push(receive);
        send_control(sender,
                     {shm::Record::kStream, 0, {send, id_of(receive), 0, 0, receive.wanted()}});
    }
}

bool Shm::stream(size_t to, Queue<MessageRequest>& sends) {
    MessageRequest* send = sends.front();
    if (send == nullptr) return false;
    uint64_t& streamed = send->scratch[kStreamed];
    const size_t length =
        std::min<size_t>(shm::kMaxRecordBytes, send->scratch[kStreamLength] - streamed);
    if (!push_record(to, shm::Record::kPiece, send->scratch[kOtherRequest], {},
                     {send->data + streamed, length})) {
        return false;
    }
    streamed += length;
    if (streamed == send->scratch[kStreamLength]) sends.pop()->finish_send();
    return true;
}

void Shm::take_piece(int peer, uint64_t id, std::span<const std::byte> bytes) {
    MessageRequest* receive = take_by_id(streaming_, id, peer);
    if (receive == nullptr) return;
    uint64_t& streamed = receive->scratch[kStreamed];
    std::memcpy(receive->data + streamed, bytes.data(), bytes.size());
    streamed += bytes.size();
    if (streamed == receive->wanted()) {
        receive->finish_receive();
    } else {
        streaming_.push_front(*receive);
    }
}

}  // namespace berth::transport

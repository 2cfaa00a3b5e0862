#include "transport/inbox.hpp"

#include <bit>
#include <new>

namespace berth::transport {
namespace {

// Blocks are powers of two, from this size up.
constexpr size_t kSmallestBlock = 128;
// Free blocks kept for reuse, so that steady traffic allocates nothing and a burst is given back.
constexpr size_t kMaxSpareBytes = size_t{512} << 10;

}  // namespace

Inbox::~Inbox() {
    for (Queue<Waiting>* queue : {&waiting_, &commands_, &set_aside_}) {
        while (Waiting* message = queue->pop()) ::operator delete(message);
    }
    for (Waiting* block : spare_) {
        while (block != nullptr) ::operator delete(std::exchange(block, block->next));
    }
}

bool Inbox::announce(const Envelope& envelope, Transport& carrier, uint64_t cookie,
                     WhenFull when_full) {
    MessageRequest* receive = claim(envelope);
    if (receive == nullptr) return keep(envelope, {}, &carrier, cookie, when_full);
    carrier.fetch(*receive, cookie);
    return true;
}

bool Inbox::match_waiting(MessageRequest& receive) {
    Waiting* message =
        waiting_.take_first([&](const Waiting& each) { return matches(receive, each.envelope); });
    if (message == nullptr) return false;
    hand_over(*message, receive);
    return true;
}

void Inbox::hand_over(Waiting& message, MessageRequest& receive) {
    bind(receive, message.envelope);
    if (message.lost) {
        receive.fail(Code::kPeerDead);
    } else if (message.carrier == nullptr) {
        fill(receive, message.bytes());
    } else {
        message.carrier->fetch(receive, message.cookie);
    }
    recycle(message);
}

Inbox::Waiting* Inbox::find(const MessageRequest& receive) const {
    Waiting* message = waiting_.front();
    while (message != nullptr && !matches(receive, message->envelope)) message = message->next;
    return message;
}

void Inbox::set_aside(Waiting& message) {
    set_aside_.push(*waiting_.take_first([&](const Waiting& each) { return &each == &message; }));
}

bool Inbox::is_set_aside(const Waiting* message) const {
    const Waiting* each = set_aside_.front();
    while (each != nullptr && each != message) each = each->next;
    return each != nullptr;
}

void Inbox::receive_set_aside(const Waiting* message, MessageRequest& receive) {
    hand_over(*set_aside_.take_first([&](const Waiting& each) { return &each == message; }),
              receive);
}

bool Inbox::withdraw(MessageRequest& receive) {
    return posted_.take_first([&](const MessageRequest& each) { return &each == &receive; }) !=
           nullptr;
}

void Inbox::abandon(int rank) {
    posted_.take_all([&](const MessageRequest& receive) { return receive.peer == rank; },
                     [](MessageRequest& receive) { receive.fail(Code::kPeerDead); });
    const auto unfetched = [&](const Waiting& each) {
        return each.envelope.source == rank && each.carrier != nullptr;
    };
    for (Queue<Waiting>* queue : {&waiting_, &commands_})
        queue->take_all(unfetched, [&](Waiting& message) { recycle(message); });
    for (Waiting* each = set_aside_.front(); each != nullptr; each = each->next)
        each->lost |= unfetched(*each);
}

bool Inbox::keep(const Envelope& envelope, std::span<const std::byte> bytes, Transport* carrier,
                 uint64_t cookie, WhenFull when_full) {
    if (full() && when_full == WhenFull::kRefuse && !keeps_all_) return false;
    const auto size_class = static_cast<uint32_t>(
        std::bit_width((sizeof(Waiting) + bytes.size() - 1) / kSmallestBlock));
    const size_t block_bytes = kSmallestBlock << size_class;
    void* block = spare_.at(size_class);
    if (block != nullptr) {
        spare_[size_class] = spare_[size_class]->next;
        spare_bytes_ -= block_bytes;
    } else {
        block = ::operator new(block_bytes, std::nothrow);
        if (block == nullptr) return false;
    }
    auto* message = new (block) Waiting{nullptr, envelope, carrier, cookie, size_class, false};
    if (!bytes.empty()) std::memcpy(message->bytes(), bytes.data(), bytes.size());
    (envelope.extras.lane == lanes::kCommand ? commands_ : waiting_).push(*message);
    set_waiting_bytes(waiting_bytes_ + block_bytes);
    ++waiting_messages_;
    return true;
}

void Inbox::set_waiting_bytes(size_t bytes) {
    const bool was_full = full();
    waiting_bytes_ = bytes;
    if (full() != was_full && fullness_ != nullptr) *fullness_ = full();
}

void Inbox::recycle(Waiting& message) {
    const size_t block_bytes = kSmallestBlock << message.size_class;
    set_waiting_bytes(waiting_bytes_ - block_bytes);
    --waiting_messages_;
    if (spare_bytes_ + block_bytes > kMaxSpareBytes) {
        ::operator delete(&message);
        return;
    }
    message.next = std::exchange(spare_[message.size_class], &message);
    spare_bytes_ += block_bytes;
}

}  // namespace berth::transport

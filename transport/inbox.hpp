// Tag matching for one endpoint, across all of its transports. It does no I/O.
//
// A message goes to the oldest posted receive that it matches, and a receive takes the oldest
// waiting message that it matches. Transports hand each peer's messages over in the order sent.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstring>
#include <span>

#include "transport/copy.hpp"
#include "transport/request.hpp"
#include "transport/transport.hpp"

namespace berth::transport {

class Inbox {
  public:
    // The most that deliver() takes at once.
    static constexpr size_t kMaxEagerBytes = size_t{64} << 10;
    // Memory for messages that no receive has asked for: two million small ones. At the limit,
    // senders are held back and nothing is lost.
    static constexpr size_t kMaxWaitingBytes = size_t{256} << 20;

    // A message that came before its receive. Its bytes, if they came too, follow it in memory.
    struct Waiting {
        Waiting* next;
        Envelope envelope;
        Transport* carrier;  // Null when the bytes are here.
        uint64_t cookie;
        uint32_t size_class;
        bool lost;  // It is set aside, and its bytes have gone with their sender.

        std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }
    };

    explicit Inbox(size_t max_waiting_bytes = kMaxWaitingBytes) : limit_(max_waiting_bytes) {}
    Inbox(const Inbox&) = delete;
    Inbox& operator=(const Inbox&) = delete;
    ~Inbox();

    // A transport whose peers all share one queue must not leave a message at its head, where it
    // would hold up the others. It passes the limit, and holds senders back in another way.
    enum class WhenFull { kRefuse, kKeep };

    // A whole message has arrived, and is copied. False if no receive wants it and the inbox is
    // full: the transport offers it again later, before any other from that peer.
    [[nodiscard]] bool deliver(const Envelope& envelope, const std::byte* bytes,
                               WhenFull when_full = WhenFull::kRefuse) {
        MessageRequest* receive = claim(envelope);
        if (receive == nullptr)
            return keep(envelope, {bytes, envelope.length}, nullptr, 0, when_full);
        fill(*receive, bytes);
        return true;
    }

    // A message is ready at its sender. Once a receive matches it, now or later,
    // `carrier.fetch(receive, cookie)` is called. False as for deliver().
    [[nodiscard]] bool announce(const Envelope& envelope, Transport& carrier, uint64_t cookie,
                                WhenFull when_full = WhenFull::kRefuse);

    // For a caller such as an MPI, which may need a message that is behind those that fill the
    // inbox. From now on nothing is refused for the limit.
    void keep_all() { keeps_all_ = true; }
    bool keeps_all() const { return keeps_all_; }

    // From now on, `flag` is set while the inbox is full. Null: no flag.
    void show_fullness_in(std::atomic<bool>* flag) { fullness_ = flag; }

    // Matches a receive with a waiting message, or keeps it until one arrives.
    void post(MessageRequest& receive) {
        if (waiting_.empty() || !match_waiting(receive)) posted_.push(receive);
    }

    // Matches a receive with a waiting message, if there is one.
    bool match_waiting(MessageRequest& receive);

    // For a receive that is older than all that are posted, and that no waiting message matches.
    void post_first(MessageRequest& receive) { posted_.push_front(receive); }

    // The message that match_waiting() would take, or null.
    Waiting* find(const MessageRequest& receive) const;
    // Hides that message from all receives, until one takes it with receive_set_aside().
    void set_aside(Waiting& message);
    bool is_set_aside(const Waiting* message) const;
    void receive_set_aside(const Waiting* message, MessageRequest& receive);

    // Messages of the lane kCommand match no receive. This sets aside the oldest whose source
    // `wanted` accepts, or returns null.
    template <class Predicate>
    Waiting* take_command(Predicate wanted) {
        Waiting* command =
            commands_.take_first([&](const Waiting& each) { return wanted(each.envelope.source); });
        if (command != nullptr) set_aside_.push_front(*command);
        return command;
    }
    bool has_commands() const { return !commands_.empty(); }

    // Takes back a receive that has not been matched. False if it has.
    bool withdraw(MessageRequest& receive);

    // Fails the receives that name a dead peer, and forgets what it announced. Whole messages from
    // it can still be received.
    void abandon(int rank);

    const Queue<MessageRequest>& posted() const { return posted_; }
    bool has_waiting() const { return !waiting_.empty(); }
    bool full() const { return waiting_bytes_ >= limit_; }
    size_t waiting_messages() const { return waiting_messages_; }
    size_t memory_bytes() const { return waiting_bytes_ + spare_bytes_; }

  private:
    static bool matches(const MessageRequest& receive, const Envelope& envelope) {
        return ((receive.tag ^ envelope.tag) & receive.mask) == 0 &&
               ((receive.extras.lane ^ envelope.extras.lane) & receive.lane_mask) == 0 &&
               (receive.peer == envelope.source || receive.peer == kAnySource);
    }

    static void bind(MessageRequest& receive, const Envelope& envelope) {
        receive.peer = envelope.source;
        receive.tag = envelope.tag;
        receive.length = envelope.length;
        receive.extras = envelope.extras;
    }

    static void fill(MessageRequest& receive, const std::byte* bytes) {
        copy_bytes(receive.data, bytes, receive.wanted());
        receive.finish_receive();
    }

    MessageRequest* claim(const Envelope& envelope) {
        MessageRequest* receive = posted_.take_first(
            [&](const MessageRequest& posted) { return matches(posted, envelope); });
        if (receive != nullptr) bind(*receive, envelope);
        return receive;
    }

    bool keep(const Envelope& envelope, std::span<const std::byte> bytes, Transport* carrier,
              uint64_t cookie, WhenFull when_full);
    void hand_over(Waiting& message, MessageRequest& receive);
    void recycle(Waiting& message);
    void set_waiting_bytes(size_t bytes);

    Queue<MessageRequest> posted_;
    Queue<Waiting> waiting_;
    Queue<Waiting> commands_;
    Queue<Waiting> set_aside_;
    std::array<Waiting*, 12> spare_{};  // A stack of free blocks for each size class.
    std::atomic<bool>* fullness_ = nullptr;
    size_t limit_;
    bool keeps_all_ = false;
    size_t waiting_messages_ = 0;
    size_t waiting_bytes_ = 0;
    size_t spare_bytes_ = 0;
};

}  // namespace berth::transport

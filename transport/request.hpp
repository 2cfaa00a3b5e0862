// One send or receive in flight. Its endpoint owns it, and keeps it at the same address until it
// has finished.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "transport/fault.hpp"

namespace berth::transport {

inline constexpr int kAnySource = -1;

// The top bit marks a barrier's messages, so the top bit of a user's tag travels in its lane. To a
// transport, a tag is 64 opaque bits.
inline constexpr uint64_t kInternalTag = uint64_t{1} << 63;

// The parts of Extras::lane, which has 16 bits.
namespace lanes {
inline constexpr uint64_t kUsers = (1U << 12) - 1;
inline constexpr uint64_t kHighTag = 1U << 12;
inline constexpr uint64_t kLibrary = 1U << 13;
// The send may not finish until a receive has matched it. No receive compares this bit.
inline constexpr uint64_t kSynchronous = 1U << 14;
inline constexpr uint64_t kCompared = kSynchronous - 1;

inline constexpr uint64_t kCommand = kLibrary | 0;  // These three are OneSided's.
inline constexpr uint64_t kWritten = kLibrary | 1;
inline constexpr uint64_t kReply = kLibrary | 2;
inline constexpr uint64_t kGreeting = kLibrary | 3;
}  // namespace lanes

// What a message carries beside its tag. One with neither is *bare*, and crosses a network in the
// form that every release knows.
struct Extras {
    uint64_t lane = 0;       // Matched, as a second tag.
    uint64_t immediate = 0;  // Handed to the receiver.

    bool bare() const { return (lane | immediate) == 0; }
    bool synchronous() const { return (lane & lanes::kSynchronous) != 0; }
};

struct Envelope {
    int source = 0;
    uint64_t tag = 0;
    size_t length = 0;
    Extras extras;
};

struct MessageRequest;

// Requests that have finished and have not been collected, oldest first.
class FinishedList {
  public:
    MessageRequest* front() const { return first_; }
    inline void push(MessageRequest& request);
    inline void remove(MessageRequest& request);

  private:
    MessageRequest* first_ = nullptr;
    MessageRequest* last_ = nullptr;
};

struct MessageRequest {
    Code code = Code::kPending;
    int peer = 0;               // A receive's becomes the real source when it is matched.
    uint64_t tag = 0;           // A receive's becomes the message's.
    uint64_t mask = 0;          // The bits of the tag that a receive compares.
    std::byte* data = nullptr;  // A send's is only read.
    size_t size = 0;            // Of `data`.
    size_t length = 0;          // Of the message that a receive matched. It may exceed `size`.
    Extras extras;              // A receive's become the message's.

    // For whoever has the request now. Neither is initialized when it is handed over.
    MessageRequest* next = nullptr;
    std::array<uint64_t, 3> scratch{};

    // The rest keep these values unless the request has a `list`.
    uint16_t lane_mask = lanes::kCompared;
    bool staged = false;           // `data` is a copy, in Staging.
    bool one_sided = false;        // It stands for several requests, and no transport has it.
    FinishedList* list = nullptr;  // Where it goes when it finishes.
    void* user = nullptr;
    MessageRequest* earlier = nullptr;
    MessageRequest* later = nullptr;

    // The bytes to move for a matched receive.
    size_t wanted() const { return std::min(size, length); }
    // For a send, as the receiver will see it.
    Envelope envelope(int source) const { return {source, tag, size, extras}; }
    // Whether a send may leave before its receive has started, on a transport with this limit.
    bool is_eager(size_t limit) const { return size <= limit && !extras.synchronous(); }

    // After any of these, the request and its buffer must not be touched again.
    void finish(Code how) {
        code = how;
        if (list != nullptr) list->push(*this);
    }
    void finish_send() { finish(Code::kOk); }
    void finish_receive() { finish(length > size ? Code::kTruncated : Code::kOk); }
    void fail(Code why) { finish(why); }
};

void FinishedList::push(MessageRequest& request) {
    request.earlier = last_;
    request.later = nullptr;
    (last_ != nullptr ? last_->later : first_) = &request;
    last_ = &request;
}

void FinishedList::remove(MessageRequest& request) {
    (request.earlier != nullptr ? request.earlier->later : first_) = request.later;
    (request.later != nullptr ? request.later->earlier : last_) = request.earlier;
}

// A first-in, first-out list, linked through the items' `next`. It never allocates.
template <class T>
class Queue {
  public:
    Queue() = default;
    Queue(const Queue&) = delete;
    Queue& operator=(const Queue&) = delete;

    bool empty() const { return head_ == nullptr; }
    T* front() const { return head_; }

    void push(T& item) {
        item.next = nullptr;
        *end_ = &item;
        end_ = &item.next;
    }

    void push_front(T& item) {
        if (empty()) end_ = &item.next;
        item.next = head_;
        head_ = &item;
    }

    T* pop() { return empty() ? nullptr : unlink(&head_); }

    // Removes and returns the oldest item that `wanted` accepts, or null.
    template <class Predicate>
    T* take_first(Predicate wanted) {
        for (T** link = &head_; *link != nullptr; link = &(*link)->next) {
            if (wanted(**link)) return unlink(link);
        }
        return nullptr;
    }

    // Removes every item that `wanted` accepts, oldest first, and passes it to `taken`.
    template <class Predicate, class Action>
    void take_all(Predicate wanted, Action taken) {
        for (T** link = &head_; *link != nullptr;) {
            if (wanted(**link)) {
                taken(*unlink(link));
            } else {
                link = &(*link)->next;
            }
        }
    }

  private:
    T* unlink(T** link) {
        T* item = *link;
        *link = item->next;
        if (*link == nullptr) end_ = link;
        return item;
    }

    T* head_ = nullptr;
    T** end_ = &head_;
};

}  // namespace berth::transport

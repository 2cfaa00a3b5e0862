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

// Users' tags are below 2^63. The top bit marks the library's own messages, such as a barrier's.
// To a transport, a tag is 64 opaque bits.
inline constexpr uint64_t kInternalTag = uint64_t{1} << 63;

struct Envelope {
    int source = 0;
    uint64_t tag = 0;
    size_t length = 0;
};

struct MessageRequest {
    Code code = Code::kPending;
    int peer = 0;               // A receive's becomes the real source when it is matched.
    uint64_t tag = 0;           // A receive's becomes the message's.
    uint64_t mask = 0;          // The bits of the tag that a receive compares.
    std::byte* data = nullptr;  // A send's is only read.
    size_t size = 0;            // Of `data`.
    size_t length = 0;          // Of the message that a receive matched. It may exceed `size`.

    // For whoever has the request now. Neither is initialized when it is handed over.
    MessageRequest* next = nullptr;
    std::array<uint64_t, 3> scratch{};

    // The bytes to move for a matched receive.
    size_t wanted() const { return std::min(size, length); }

    // After any of these, the request and its buffer must not be touched again.
    void finish_send() { code = Code::kOk; }
    void finish_receive() { code = length > size ? Code::kTruncated : Code::kOk; }
    void fail(Code why) { code = why; }
};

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

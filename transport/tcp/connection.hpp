// The two ends of a one-way TCP connection, and the frames on it.
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "common/fd.hpp"
#include "transport/request.hpp"

namespace berth::transport::tcp {

// Up to here a message is sent without waiting for its receive.
inline constexpr size_t kEagerBytes = 16 << 10;

enum class Type : uint64_t {
    kHello = 0x31'68'74'72'65'62,  // "berth1", the protocol's version. `word` is the sender's rank.
    kMessage = 1,                  // `word` is the tag, and `length` bytes follow.
    kAnnounce,                     // The same, but the bytes wait at the sender under `id`.
    kFetch,                        // Asks for the first `length` bytes of `id`.
    kData,                         // They follow.
    kGreeting,                     // In place of kHello. `length` bytes follow.
    kMessageWith,                  // kMessage and kAnnounce, with Extras after the frame.
    kAnnounceWith,
};

struct Frame {
    Type type;
    uint64_t word;
    uint64_t length;
    uint64_t id;
};

// All that comes before a message's bytes.
struct Head {
    Frame frame;
    Extras extras;

    size_t size() const {
        const bool with = frame.type == Type::kMessageWith || frame.type == Type::kAnnounceWith;
        return with ? sizeof(Head) : sizeof(Frame);
    }
    bool has_body() const {
        return frame.type == Type::kMessage || frame.type == Type::kMessageWith ||
               frame.type == Type::kGreeting;
    }
};

class Writer {
  public:
    explicit Writer(Fd socket) : socket_(std::move(socket)) {}

    int fd() const { return socket_.get(); }
    bool idle() const { return queue_.empty(); }

    // `send`, if given, is finished when the kernel has all of `body`. Returns an errno, or 0.
    // Without it, what is left of `body` is copied.
    int write(const Head& head, std::span<const std::byte> body, MessageRequest* send) {
        Item item{head, body, send};
        const int error = idle() ? write_some(item) : EAGAIN;
        if (error != 0) keep(std::move(item));
        return error == EAGAIN ? 0 : error;
    }

    // The same, but nothing is kept, and EAGAIN returned, if the kernel takes none of it.
    int write_at_once(const Head& head, std::span<const std::byte> body) {
        Item item{head, body, nullptr};
        const int error = idle() ? write_some(item) : EAGAIN;
        if (error != EAGAIN || item.written == 0) return error;
        keep(std::move(item));
        return 0;
    }

    int flush() {
        for (; !idle(); queue_.pop_front()) {
            if (const int error = write_some(queue_.front())) return error == EAGAIN ? 0 : error;
        }
        return 0;
    }

    void fail_all(Code why) {
        for (const Item& item : queue_) {
            if (item.send != nullptr) item.send->fail(why);
        }
        queue_.clear();
    }

  private:
    struct Item {
        Head head;
        std::span<const std::byte> body;
        MessageRequest* send;
        size_t written = 0;
        std::vector<std::byte> copy;
    };

    void keep(Item item) {
        if (item.send == nullptr) {
            item.copy.assign(item.body.begin(), item.body.end());
            item.body = item.copy;
        }
        queue_.push_back(std::move(item));
    }

    int write_some(Item& item) const {
        const size_t head_size = item.head.size();
        while (item.written < head_size + item.body.size()) {
            const size_t of_head = std::min(item.written, head_size);
            const auto body = item.body.subspan(item.written - of_head);
            std::array<iovec, 2> parts{
                {{reinterpret_cast<char*>(&item.head) + of_head, head_size - of_head},
                 {const_cast<std::byte*>(body.data()), body.size()}}};
            const msghdr message{nullptr, 0, parts.data(), parts.size()};
            const ssize_t count = ::sendmsg(fd(), &message, MSG_NOSIGNAL);
            if (count < 0) return errno;
            item.written += static_cast<size_t>(count);
        }
        if (item.send != nullptr) item.send->finish_send();
        return 0;
    }

    Fd socket_;
    std::deque<Item> queue_;
};

class Reader {
  public:
    static constexpr size_t kBufferBytes = sizeof(Head) + kEagerBytes;

    explicit Reader(Fd socket) : socket_(std::move(socket)) {}

    int rank = -1;                      // Until it has shown the token.
    MessageRequest* filling = nullptr;  // The receive that the next bytes belong to.
    size_t filled = 0;

    std::span<const std::byte> buffered() const { return {buffer_.get() + begin_, end_ - begin_}; }
    void consume(size_t count) { begin_ += count; }

    // As recv(), into `filling` or else the buffer, which must have room.
    ssize_t read() {
        if (filling != nullptr) return receive(filling->data, filled, filling->wanted());
        std::memmove(buffer_.get(), buffer_.get() + begin_, end_ - begin_);
        end_ -= std::exchange(begin_, 0);
        return receive(buffer_.get(), end_, kBufferBytes);
    }

  private:
    ssize_t receive(std::byte* into, size_t& used, size_t size) const {
        const ssize_t count = ::recv(socket_.get(), into + used, size - used, 0);
        if (count > 0) used += static_cast<size_t>(count);
        return count;
    }

    Fd socket_;
    // Left uninitialized, so that a quiet connection touches one page of it.
    std::unique_ptr<std::byte[]> buffer_ =
        std::make_unique_for_overwrite<std::byte[]>(kBufferBytes);
    size_t begin_ = 0;
    size_t end_ = 0;
};

}  // namespace berth::transport::tcp

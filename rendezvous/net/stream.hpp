// A stream socket on the loop. Writing never blocks and never raises SIGPIPE.
#pragma once

#include <deque>
#include <string>
#include <string_view>

#include "common/fd.hpp"
#include "rendezvous/net/loop.hpp"

namespace berth {

class Stream {
  public:
    // Either may destroy the stream. Neither is ever called from inside write().
    struct Handlers {
        std::function<void(std::string_view bytes)> on_bytes;
        std::function<void(const Error& why)> on_end;  // Once. A code of 0 is an orderly end.
    };

    // The stream ends when more than `queue_limit` bytes wait for the peer to read them. The
    // socket may still be connecting.
    static Result<std::unique_ptr<Stream>> open(Loop& loop, Fd socket, size_t queue_limit,
                                                Handlers handlers);

    void write(std::string bytes);

    // Sends what is queued, then the end of the stream. Reading goes on until the peer's end.
    void finish_writing();

    int fd() const { return socket_.get(); }

    // Gives up the socket. The stream may then only be destroyed.
    Fd release() {
        watch_.cancel();
        return std::move(socket_);
    }

  private:
    Stream(Fd socket, size_t queue_limit, Handlers handlers);
    void read();
    void flush();
    void abandon(int code);

    Fd socket_;
    Watch watch_;
    Handlers handlers_;
    std::deque<std::string> queue_;
    size_t queue_limit_;
    size_t queued_ = 0;
    size_t sent_of_first_ = 0;
    bool finishing_ = false;
    int write_error_ = 0;
};

}  // namespace berth

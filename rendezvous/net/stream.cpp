#include "rendezvous/net/stream.hpp"

#include <sys/socket.h>

#include <array>

namespace berth {

Stream::Stream(Fd socket, size_t queue_limit, Handlers handlers)
    : socket_(std::move(socket)), handlers_(std::move(handlers)), queue_limit_(queue_limit) {}

Result<std::unique_ptr<Stream>> Stream::open(Loop& loop, Fd socket, size_t queue_limit,
                                             Handlers handlers) {
    std::unique_ptr<Stream> stream(new Stream(std::move(socket), queue_limit, std::move(handlers)));
    auto watch = Watch::start(loop, stream->fd(), [self = stream.get()] { self->read(); });
    if (!watch) return pass_on(watch);
    stream->watch_ = std::move(*watch);
    return stream;
}

void Stream::read() {
    std::array<char, 65536> buffer;
    const ssize_t size = ::recv(fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size > 0) {
        const auto on_bytes = handlers_.on_bytes;
        return on_bytes({buffer.data(), static_cast<size_t>(size)});
    }
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;

    const int code = size < 0 && write_error_ == 0 ? errno : write_error_;
    watch_.cancel();
    const auto on_end = std::move(handlers_.on_end);
    on_end({code == 0 ? "the peer closed the connection" : std::generic_category().message(code),
            code});
}

void Stream::write(std::string bytes) {
    if (bytes.empty() || finishing_ || write_error_ != 0) return;
    queued_ += bytes.size();
    if (queued_ > queue_limit_) return abandon(ENOBUFS);
    queue_.push_back(std::move(bytes));
    if (queue_.size() == 1) flush();
}

void Stream::finish_writing() {
    finishing_ = true;
    if (queue_.empty()) flush();
}

void Stream::flush() {
    while (!queue_.empty()) {
        const std::string_view rest = std::string_view(queue_.front()).substr(sent_of_first_);
        const ssize_t sent = ::send(fd(), rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0) {
            if (errno != EAGAIN && errno != EINTR) return abandon(errno);
            return watch_.when_writable([this] { flush(); });
        }
        queued_ -= sent;
        sent_of_first_ += sent;
        if (sent_of_first_ == queue_.front().size()) {
            queue_.pop_front();
            sent_of_first_ = 0;
        }
    }
    if (finishing_) ::shutdown(fd(), SHUT_WR);
}

// The reading side reports the failure, after it has delivered what the peer sent.
void Stream::abandon(int code) {
    write_error_ = code;
    queue_.clear();
    ::shutdown(fd(), SHUT_RDWR);
}

}  // namespace berth

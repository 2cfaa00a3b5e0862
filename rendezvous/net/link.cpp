#include "rendezvous/net/link.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// A few of the largest messages.
constexpr size_t kLinkQueueBytes = 4 * kMaxMessageBytes;
constexpr auto kIdleProbeInterval = 30s;
constexpr auto kLivenessInterval = 250ms;
constexpr auto kNoticeableSilence = 3500ms;
// A listener whose table is full drops the callers that have not spoken, every few seconds.
constexpr int kRedials = 8;

}  // namespace

Link::Link(Loop& loop, Channel::Role role, const Secret& secret)
    : loop_(loop), secret_(secret), channel_(role, secret) {}

LinkPtr Link::connect(Loop& loop, const std::string& host, uint16_t port, const Secret& secret) {
    LinkPtr link(new Link(loop, Channel::Role::caller, secret));
    link->redials_left_ = kRedials;
    const auto addresses = resolve_host(host);
    if (addresses) {
        for (const auto& address : *addresses) link->untried_.push_back({address, port});
    }
    link->call_next_address(addresses ? Error{} : addresses.error());
    return link;
}

LinkPtr Link::answer(Loop& loop, Fd socket, const Secret& secret) {
    LinkPtr link(new Link(loop, Channel::Role::answerer, secret));
    link->start(std::move(socket));
    return link;
}

Link::Parked Link::park() {
    ended_ = true;
    return {stream_->release(), std::move(channel_), std::exchange(unheard_, {})};
}

void Link::unpark(Loop& loop, const Secret& secret, Parked parked,
                  const std::function<void(LinkPtr)>& on_link) {
    const LinkPtr link(new Link(loop, Channel::Role::answerer, secret));
    link->channel_ = std::move(parked.channel);
    link->open_stream(std::move(parked.socket));
    link->unheard_ = std::move(parked.unheard);
    on_link(link);
    link->deliver();
}

void Link::call_next_address(const Error& last_failure) {
    if (untried_.empty()) return end_soon(last_failure);
    called_ = untried_.front();
    auto socket = start_connecting(called_);
    untried_.erase(untried_.begin());
    if (!socket) return call_next_address(socket.error());
    channel_ = Channel(Channel::Role::caller, secret_);
    start(std::move(*socket));
}

void Link::open_stream(Fd socket) {
    auto stream = Stream::open(loop_, std::move(socket), kLinkQueueBytes,
                               {.on_bytes = [this](std::string_view bytes) { receive(bytes); },
                                .on_end = [this](const Error& why) { hear_end(why); }});
    if (!stream) return end_soon(stream.error());
    stream_ = std::move(*stream);
}

void Link::start(Fd socket) {
    open_stream(std::move(socket));
    if (!stream_) return;
    tune();
    stream_->write(channel_.take_output());
    deadline_ = Timer(loop_, kHandshakeDeadline, [this] {
        end({fmt::format("no handshake within {} s", kHandshakeDeadline.count()), ETIMEDOUT});
    });
}

void Link::receive(std::string_view bytes) {
    const LinkPtr self = shared_from_this();
    const bool was_ready = channel_.authenticated();
    auto messages = channel_.receive(bytes);
    if (!messages) return end(messages.error());
    stream_->write(channel_.take_output());
    unheard_ = std::move(*messages);
    if (!was_ready && channel_.authenticated()) become_ready();
    deliver();
}

// The caller holds a pointer to the link.
void Link::deliver() {
    for (Message& message : std::exchange(unheard_, {})) {
        const bool dropped = weak_from_this().use_count() == 1;
        if (dropped || !is_open()) return;
        if (const auto handler = on_message_) handler(std::move(message));
    }
}

void Link::become_ready() {
    deadline_.cancel();
    untried_.clear();
    for (const Message& message : std::exchange(unsent_, {})) {
        stream_->write(channel_.seal(message.type, message.body));
    }
    if (closing_) return stream_->finish_writing();
    if (const Task handler = std::exchange(on_ready_, nullptr)) handler();
}

void Link::send(uint16_t type, std::string_view body) {
    if (!is_open()) return;
    if (body.size() > kMaxMessageBytes) {
        return end_soon({fmt::format("a message of {} bytes passes the limit of {}", body.size(),
                                     kMaxMessageBytes),
                         EMSGSIZE});
    }
    if (stream_ && channel_.authenticated()) return stream_->write(channel_.seal(type, body));
    unsent_.push_back({type, std::string(body)});
}

// Waits for the peer's own close, because closing a socket with unread input resets the
// connection and may discard what we sent.
void Link::close(Task done, std::chrono::milliseconds timeout) {
    closing_ = true;
    on_closed_ = std::move(done);
    if (stream_ && channel_.authenticated()) stream_->finish_writing();
    close_timer_ = Timer(loop_, ended_ ? 0ms : timeout, [this] {
        untried_.clear();
        end({});
    });
}

void Link::tolerate_silence(std::chrono::seconds limit) {
    silence_limit_ = limit;
    tune();
}

void Link::watch_closely(bool closely) {
    closely_ = closely;
    if (!stream_ || silent_since_ || closely == liveness_timer_.pending()) return;
    tune();
    liveness_timer_.cancel();
    if (closely) check_liveness();
}

void Link::tune() {
    if (stream_) probe_when_idle(stream_->fd(), closely_ ? 1s : kIdleProbeInterval, silence_limit_);
}

// A silence that has been noticed is watched to its end.
void Link::check_liveness() {
    liveness_timer_ = Timer(loop_, kLivenessInterval, [this] {
        if (!stream_) return;
        const auto now = std::chrono::steady_clock::now();
        const bool silent = unanswered_for(stream_->fd()) >= kNoticeableSilence;
        if (silent && silent_since_ && now - *silent_since_ >= silence_limit_)
            return end({"the host no longer answers", ETIMEDOUT});
        check_liveness();
        if (silent == silent_since_.has_value()) return;
        silent_since_ = silent ? std::optional(now - kNoticeableSilence) : std::nullopt;
        watch_closely(closely_);
        if (const auto handler = on_silence_) handler(silent);
    });
}

// No message is sent before the listener has answered, so none can arrive twice.
void Link::hear_end(const Error& why) {
    const bool hung_up = why.code == 0 || why.code == ECONNRESET || why.code == EPIPE;
    if (hung_up && !channel_.authenticated() && redials_left_-- > 0)
        untried_.insert(untried_.begin(), called_);
    end(why);
}

void Link::end(const Error& why) {
    stream_.reset();
    if (!untried_.empty()) return call_next_address(why);
    ended_ = true;
    deadline_.cancel();
    close_timer_.cancel();
    liveness_timer_.cancel();
    // The handlers may hold the last pointers to this link.
    const LinkPtr self = shared_from_this();
    on_ready_ = nullptr;
    on_message_ = nullptr;
    on_silence_ = nullptr;
    const auto on_lost = std::exchange(on_lost_, nullptr);
    const Task on_closed = std::exchange(on_closed_, nullptr);
    if (on_closed) on_closed();
    if (on_lost && !closing_) on_lost(why);
}

void Link::end_soon(const Error& why) {
    stream_.reset();
    untried_.clear();
    deadline_ = Timer(loop_, 0ms, [this, why] { end(why); });
}

std::string Link::local_address() const {
    return stream_ ? local_host_port(stream_->fd()).address : "";
}

}  // namespace berth

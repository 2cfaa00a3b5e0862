// An authenticated, encrypted connection that carries typed messages, in order.
//
// Handlers are only ever called from the loop, never from inside a method, and may drop the link
// or replace themselves. Dropping the last pointer closes the connection at once, with no call.
#pragma once

#include "rendezvous/net/channel.hpp"
#include "rendezvous/net/stream.hpp"
#include "rendezvous/net/tcp.hpp"

namespace berth {

// Long enough for a node that is starting hundreds of tasks.
inline constexpr std::chrono::seconds kHandshakeDeadline{30};

class Link;
using LinkPtr = std::shared_ptr<Link>;

class Link : public std::enable_shared_from_this<Link> {
  public:
    // Tries each address of `host` in turn. The link can be used at once: messages wait for the
    // handshake, and a failure to connect reaches on_lost. Resolving a name blocks.
    static LinkPtr connect(Loop& loop, const std::string& host, uint16_t port,
                           const Secret& secret);

    // The answering end of a connection that was just accepted.
    static LinkPtr answer(Loop& loop, Fd socket, const Secret& secret);

    // The peer has proved that it knows the secret.
    void on_ready(Task handler) { on_ready_ = std::move(handler); }
    void on_message(std::function<void(Message)> handler) { on_message_ = std::move(handler); }
    // Once, when the link fails or the peer closes it, after the last message. Not after close().
    void on_lost(std::function<void(const Error&)> handler) { on_lost_ = std::move(handler); }

    // Does nothing once the link is lost or closing. A body above kMaxMessageBytes loses the link.
    void send(uint16_t type, std::string_view body);

    // Delivers what was sent, then closes, and then calls `done`, within `timeout` whatever the
    // peer does. The link must be kept until then. No more messages are received.
    void close(Task done = {}, std::chrono::milliseconds timeout = std::chrono::seconds(10));

    // A host that vanishes is normally noticed after minutes, so a brief outage costs no job.
    // While somebody is waiting for the peer, this makes it less than four seconds.
    void watch_closely(bool closely);

    bool is_open() const { return !ended_ && !closing_; }
    std::string local_address() const;

  private:
    Link(Loop& loop, Channel::Role role, const Secret& secret);
    void call_next_address(const Error& last_failure);
    void start(Fd socket);
    void receive(std::string_view bytes);
    void become_ready();
    void check_liveness();
    void end(const Error& why);
    void end_soon(const Error& why);

    Loop& loop_;
    Secret secret_;
    Channel channel_;
    std::unique_ptr<Stream> stream_;
    std::vector<HostPort> untried_;
    std::vector<Message> unsent_;  // Until the handshake is over.
    Timer deadline_, close_timer_, liveness_timer_;
    bool closing_ = false;
    bool ended_ = false;
    Task on_ready_, on_closed_;
    std::function<void(Message)> on_message_;
    std::function<void(const Error&)> on_lost_;
};

}  // namespace berth

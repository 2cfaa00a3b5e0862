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
    // handshake, and a failure to connect reaches on_lost. A listener that hangs up before it has
    // answered is called again. Resolving a name blocks.
    static LinkPtr connect(Loop& loop, const std::string& host, uint16_t port,
                           const Secret& secret);

    // The answering end of a connection that was just accepted.
    static LinkPtr answer(Loop& loop, Fd socket, const Secret& secret);

    // A link on its way from one loop to another. Only an answering end can move, from within
    // its on_ready handler.
    struct Parked {
        Fd socket;
        Channel channel;
        std::vector<Message> unheard;
    };
    // The link may then only be dropped.
    Parked park();
    // Calls `on_link`, which must keep the link and set its handlers, and then gives them the
    // unheard messages.
    static void unpark(Loop& loop, const Secret& secret, Parked parked,
                       const std::function<void(LinkPtr)>& on_link);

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

    // The link is lost once the peer's host has been silent for this long: within seconds while it
    // is watched closely, and otherwise up to a minute and a half later.
    void tolerate_silence(std::chrono::seconds limit);

    // While somebody is waiting for the peer, this has on_silence hear within seconds when its host
    // stops answering, and when it answers again.
    void watch_closely(bool closely);
    void on_silence(std::function<void(bool silent)> handler) { on_silence_ = std::move(handler); }

    bool greeted() const { return channel_.greeted(); }
    bool is_open() const { return !ended_ && !closing_; }
    std::string local_address() const;

  private:
    Link(Loop& loop, Channel::Role role, const Secret& secret);
    void call_next_address(const Error& last_failure);
    void start(Fd socket);
    void receive(std::string_view bytes);
    void open_stream(Fd socket);
    void deliver();
    void become_ready();
    void hear_end(const Error& why);
    void tune();
    void check_liveness();
    void end(const Error& why);
    void end_soon(const Error& why);

    Loop& loop_;
    Secret secret_;
    Channel channel_;
    std::unique_ptr<Stream> stream_;
    std::vector<HostPort> untried_;
    HostPort called_;
    int redials_left_ = 0;
    std::chrono::seconds silence_limit_ = kDefaultSilenceLimit;
    std::optional<std::chrono::steady_clock::time_point> silent_since_;
    std::function<void(bool)> on_silence_;
    std::vector<Message> unsent_;   // Until the handshake is over.
    std::vector<Message> unheard_;  // Only while on_ready runs.
    Timer deadline_, close_timer_, liveness_timer_;
    bool closely_ = false;
    bool closing_ = false;
    bool ended_ = false;
    Task on_ready_, on_closed_;
    std::function<void(Message)> on_message_;
    std::function<void(const Error&)> on_lost_;
};

}  // namespace berth

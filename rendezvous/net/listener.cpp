#include "rendezvous/net/listener.hpp"

#include <sys/socket.h>

namespace berth {
namespace {

// When no handshake at all ends in this time, those that fill the table are not the step's.
constexpr std::chrono::seconds kFullTableTimeout{2};

}  // namespace

Listener::Listener(Loop& loop, const Secret& secret, Fd socket, OnLink on_link)
    : loop_(loop), secret_(secret), socket_(std::move(socket)), on_link_(std::move(on_link)) {}

Result<std::unique_ptr<Listener>> Listener::open(Loop& loop, const Secret& secret, PortRange ports,
                                                 OnLink on_link, const std::string& address) {
    auto socket = listen_on(address, ports);
    if (!socket) return pass_on(socket);
    std::unique_ptr<Listener> listener(
        new Listener(loop, secret, std::move(*socket), std::move(on_link)));
    if (auto resumed = listener->resume(); !resumed) return pass_on(resumed);
    return listener;
}

Result<> Listener::resume() {
    pause_.cancel();
    auto watch = Watch::start(loop_, socket_.get(), [this] { accept(); });
    if (!watch) {
        pause();
        return pass_on(watch);
    }
    watch_ = std::move(*watch);
    return {};
}

void Listener::pause() {
    watch_.cancel();
    pause_ = Timer(loop_, kFullTableTimeout, [this] {
        pending_.clear();
        (void)resume();  // If it fails, it pauses again.
    });
}

void Listener::accept() {
    if (pending_.size() >= kMaxPendingHandshakes) return pause();
    Fd socket(::accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
        if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) pause();
        return;
    }
    const uint64_t number = arrivals_++;
    const LinkPtr link = pending_[number] = Link::answer(loop_, std::move(socket), secret_);
    link->on_lost([this, number](const Error&) { settle(number); });
    link->on_ready([this, number] {
        const OnLink on_link = on_link_;
        on_link(settle(number));
    });
}

LinkPtr Listener::settle(uint64_t number) {
    LinkPtr link = std::move(pending_.extract(number).mapped());
    link->on_lost(nullptr);
    if (pause_.pending()) (void)resume();  // If it fails, it pauses again.
    return link;
}

}  // namespace berth

#include "rendezvous/net/listener.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <thread>

namespace berth {
namespace {

// When no handshake at all ends in this time, the callers that have said nothing are dropped. One
// that is the step's calls again. The others have until their own deadline.
constexpr std::chrono::seconds kFullTableTimeout{2};

}  // namespace

// A thread with a loop and a listener of its own, on the owner's socket.
class Listener::Worker {
  public:
    // Null if the system has no thread or descriptor to spare.
    static std::unique_ptr<Worker> start(Listener& owner) {
        auto loop = Loop::create();
        Fd socket(::fcntl(owner.socket_.get(), F_DUPFD_CLOEXEC, 0));
        if (!loop || !socket) return nullptr;
        std::unique_ptr<Worker> worker(new Worker(owner, std::move(*loop), std::move(socket)));
        if (!worker->listener_.resume()) return nullptr;
        try {
            // If its loop fails, its callers pass their deadline and the other workers go on.
            worker->thread_ = std::thread([&own = *worker->loop_] { (void)own.run(); });
        } catch (const std::system_error&) {
            return nullptr;
        }
        return worker;
    }

    ~Worker() {
        loop_->stop();
        if (thread_.joinable()) thread_.join();
    }

  private:
    Worker(Listener& owner, std::unique_ptr<Loop> loop, Fd socket)
        : owner_(owner),
          loop_(std::move(loop)),
          listener_(
              *loop_, owner.secret_, std::move(socket),
              [this](const LinkPtr& link) { hand_over(link->park()); },
              kMaxPendingHandshakes / kHandshakeThreads) {}

    void hand_over(Link::Parked link) {
        const auto parked = std::make_shared<Link::Parked>(std::move(link));
        owner_.loop_.post([&owner = owner_, alive = std::weak_ptr(alive_), parked] {
            if (!alive.expired())
                Link::unpark(owner.loop_, owner.secret_, std::move(*parked),
                             OnLink(owner.on_link_));
        });
    }

    Listener& owner_;
    std::shared_ptr<bool> alive_ = std::make_shared<bool>();
    std::unique_ptr<Loop> loop_;
    Listener listener_;
    std::thread thread_;
};

Listener::Listener(Loop& loop, const Secret& secret, Fd socket, OnLink on_link, size_t most_pending)
    : loop_(loop),
      secret_(secret),
      socket_(std::move(socket)),
      on_link_(std::move(on_link)),
      most_pending_(most_pending) {}

Listener::~Listener() = default;

Result<std::unique_ptr<Listener>> Listener::open(Loop& loop, const Secret& secret, PortRange ports,
                                                 OnLink on_link, const std::string& address) {
    auto socket = listen_on(address, ports);
    if (!socket) return pass_on(socket);
    std::unique_ptr<Listener> listener(
        new Listener(loop, secret, std::move(*socket), std::move(on_link), kMaxPendingHandshakes));
    listener->may_start_workers_ = true;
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
        std::erase_if(pending_, [](const auto& entry) { return !entry.second->greeted(); });
        (void)resume();  // If it fails, it pauses again.
    });
}

void Listener::start_workers() {
    for (size_t i = 0; i < kHandshakeThreads; ++i) {
        if (auto worker = Worker::start(*this)) workers_.push_back(std::move(worker));
    }
    if (!workers_.empty()) watch_.cancel();
}

void Listener::accept() {
    if (arrivals_ >= kCallersBeforeThreads && std::exchange(may_start_workers_, false))
        return start_workers();
    if (pending_.size() >= most_pending_) return pause();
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

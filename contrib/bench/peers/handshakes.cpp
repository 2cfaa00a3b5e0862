// Prints, as JSON, the milliseconds of CPU time that srun spends to take one link over loopback and
// pass a message each way: on its loop, and on the listener's threads together. Another process
// plays the nodes.

#include <ctime>

#include "common/subprocess.hpp"
#include "rendezvous/net/listener.hpp"

// Any failure throws.
namespace berth {
namespace {

constexpr int kLinks = 4000;

double milliseconds_on(clockid_t clock) {
    timespec time{};
    clock_gettime(clock, &time);
    return 1e3 * static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_nsec);
}

void run(Loop& loop) {
    if (const auto ran = loop.run(); !ran) throw std::runtime_error(ran.error().message);
}

int call(uint16_t port, const Secret& secret) {
    const auto loop = Loop::create().value();
    std::vector<LinkPtr> links;
    int answered = 0;
    for (int i = 0; i < kLinks; ++i) {
        const LinkPtr& link = links.emplace_back(Link::connect(*loop, "127.0.0.1", port, secret));
        link->on_lost([&](const Error& why) {
            if (answered < kLinks) throw std::runtime_error(why.message);
        });
        link->on_message([&](const Message&) {
            if (++answered == kLinks) loop->stop();
        });
        link->send(1, "ballot");
    }
    run(*loop);
    return 0;
}

void measure() {
    berth::raise_descriptor_limit();

    const auto loop = Loop::create().value();
    const Secret secret = Secret::generate().value();
    std::vector<LinkPtr> links;
    int heard = 0;
    const auto keep = [&](const LinkPtr& link) {
        links.push_back(link);
        link->on_message([&](const Message&) {
            if (++heard == kLinks) loop->stop();
        });
    };
    const auto listener = Listener::open(*loop, secret, {}, keep, "127.0.0.1").value();
    const pid_t nodes = start_copy([&] { return call(listener->port(), secret); }).value();
    const Timer timeout(*loop, 2 * kHandshakeDeadline,
                        [] { throw std::runtime_error("the nodes did not call"); });

    const double own_before = milliseconds_on(CLOCK_THREAD_CPUTIME_ID);
    const double all_before = milliseconds_on(CLOCK_PROCESS_CPUTIME_ID);
    run(*loop);
    for (const LinkPtr& link : links) link->send(1, "order");
    const double own = milliseconds_on(CLOCK_THREAD_CPUTIME_ID) - own_before;
    const double all = milliseconds_on(CLOCK_PROCESS_CPUTIME_ID) - all_before;
    reap(nodes, std::chrono::seconds(10));
    fmt::print(R"({{"loop_ms": {:.4f}, "threads_ms": {:.4f}, "threads": {}}})"
               "\n",
               own / kLinks, (all - own) / kLinks, kHandshakeThreads);
}

}  // namespace
}  // namespace berth

int main() {
    berth::measure();
}

// Prints the milliseconds that it takes to open one link over loopback and pass a message each way,
// as srun does with every node. One thread plays both ends, so srun's own part is less.
#include "rendezvous/net/listener.hpp"

// Any failure throws.
int main() {
    using namespace berth;
    constexpr int kLinks = 400;  // Both ends fit in the usual limit on descriptors.
    const auto loop = Loop::create().value();
    const Secret secret = Secret::generate().value();
    std::vector<LinkPtr> links;
    const auto echo = [&](const LinkPtr& link) {
        links.push_back(link);
        link->on_message([raw = link.get()](const Message& m) { raw->send(m.type, m.body); });
    };
    const auto listener = Listener::open(*loop, secret, {}, echo, "127.0.0.1").value();

    int answered = 0;
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kLinks; ++i) {
        const LinkPtr link = Link::connect(*loop, "127.0.0.1", listener->port(), secret);
        links.push_back(link);
        link->on_lost([](const Error& why) { throw std::runtime_error(why.message); });
        link->on_message([&](const Message&) {
            if (++answered == kLinks) loop->stop();
        });
        link->send(1, "ballot");
    }
    if (const auto ran = loop->run(); !ran) throw std::runtime_error(ran.error().message);
    const std::chrono::duration<double, std::milli> all = std::chrono::steady_clock::now() - start;
    fmt::print("{:.4f}\n", all.count() / kLinks);
}

// The method of berth-bench, apart from the library that it times, so that a peer is timed by the
// very same code. A `Link` has rank(), size(), barrier(), blocking send() and receive(), and
// start_send(), start_receive() and finish_all() for a window of requests.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace berth::bench {

struct Plan {
    std::string test;
    size_t size = 8;
    int64_t iterations = 0;
};

// Messages in flight at once in `rate` and `bandwidth`, as in the OSU benchmarks.
inline constexpr int64_t kWindow = 64;

// The median time of one iteration, in seconds. `run(count)` does that many. They are timed in up
// to 100 batches, since reading the clock takes a fair part of one, after a tenth as many to warm
// up.
template <class Run>
double median_seconds(int64_t iterations, int64_t least_batch, Run run) {
    const int64_t batch = std::min(iterations, std::max(least_batch, iterations / 100));
    run(std::max<int64_t>(iterations / 10, 1));
    std::vector<double> times;
    for (int64_t left = iterations; left > 0; left -= batch) {
        const int64_t count = std::min(batch, left);
        const auto start = std::chrono::steady_clock::now();
        run(count);
        const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        times.push_back(taken.count() / static_cast<double>(count));
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
}

template <class Link>
void ping_pong(Link& link, int peer, std::span<std::byte> buffer, int64_t count) {
    const bool serves = link.rank() == 0;
    for (int64_t i = 0; i < count; ++i) {
        if (serves) link.send(peer, buffer);
        link.receive(peer, buffer);
        if (!serves) link.send(peer, buffer);
    }
}

template <class Link>
void stream(Link& link, int peer, std::span<std::byte> buffer, int64_t count) {
    const bool sends = link.rank() == 0;
    for (int64_t left = count; left > 0; left -= kWindow) {
        for (int64_t i = std::min(left, kWindow); i > 0; --i) {
            if (sends) {
                link.start_send(peer, buffer);
            } else {
                link.start_receive(peer, buffer);
            }
        }
        link.finish_all();
    }
    // The clock stops only when the last message has arrived.
    if (sends) {
        link.receive(peer, {});
    } else {
        link.send(peer, {});
    }
}

struct Figure {
    const char* key;
    const char* unit;
    double value;
};

// Every rank calls it, and rank 0's figure counts. Messages pass between the first rank and the
// last.
template <class Link>
Figure measure(Link& link, const Plan& plan) {
    if (plan.test == "barrier") {
        const auto run = [&](int64_t count) {
            for (; count > 0; --count) link.barrier();
        };
        return {"median_us", "us", 1e6 * median_seconds(plan.iterations, 10, run)};
    }
    const int peer = link.size() - 1 - link.rank();
    const bool timed = link.rank() == 0 || peer == 0;
    std::vector<std::byte> buffer(timed ? plan.size : 0, std::byte{1});
    const bool latency = plan.test == "latency";
    const auto run = [&](int64_t count) {
        latency ? ping_pong(link, peer, buffer, count) : stream(link, peer, buffer, count);
    };
    link.barrier();
    const double seconds = timed ? median_seconds(plan.iterations, latency ? 1 : kWindow, run) : 1;
    link.barrier();
    if (latency) return {"median_us", "us one way", 1e6 * seconds / 2};
    if (plan.test == "rate") return {"messages_per_s", "messages/s", 1 / seconds};
    return {"mb_per_s", "MB/s", static_cast<double>(plan.size) / seconds / 1e6};
}

inline std::string json_member(const Figure& figure) {
    return fmt::format("\"{}\": {:.6g}", figure.key, figure.value);
}

}  // namespace berth::bench

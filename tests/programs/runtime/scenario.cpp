// Situations for the cluster tests to put libberth in: scenario NAME [FILE]. Each is described at
// its function. A rank that waits for FILE to exist stands for one that is computing.
#include <malloc.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <map>
#include <thread>

#include "tests/programs/runtime/address_files.hpp"
#include "tests/programs/runtime/slow_driver.hpp"
#include "tests/programs/runtime/world.hpp"

using namespace berth;
using namespace berth::testing;
using namespace std::chrono_literals;

namespace {

std::string release_file;

void await_file() {
    await_path(release_file);
}

void pass_round_the_ring(const Job& job, Endpoint& endpoint, size_t size) {
    const int previous = (job.rank() + job.size() - 1) % job.size();
    Bytes in(size);
    Request receive = endpoint.irecv(Match::exactly(previous, 0), in);
    endpoint.send((job.rank() + 1) % job.size(), 0, pattern(size, job.rank()));
    receive.wait();
    EXPECT(starts_with(in, pattern(size, previous)));
}

void greet_everyone(const Job& job, Endpoint& endpoint) {
    std::vector<Request> requests;
    for (int peer = 0; peer < job.size(); ++peer) {
        requests.push_back(endpoint.irecv(Match::exactly(peer, 9), {}));
        requests.push_back(endpoint.isend(peer, 9, {}));
    }
    for (Request& request : requests) request.wait();
    endpoint.barrier();
}

// Prints each rank's grant.
void show_grant(const Job& job) {
    const berth_grant& grant = job.grant();
    say(fmt::format("rank={} reserved={} endpoints={} rails={} sharers={} cpus={} path={}",
                    job.rank(), grant.reserved, grant.psm2_endpoints, grant.hfi_rails,
                    grant.context_sharers, grant.cpu_count, grant.path));
}

// Opens endpoints until one is refused, uses them all at once from a thread each, holds them until
// FILE exists, closes them, and opens one again.
void open_all_endpoints(const Job& job) {
    std::vector<Endpoint> endpoints;
    try {
        while (endpoints.size() < 4) endpoints.emplace_back(job);
    } catch (const Failure& failure) {
        EXPECT(failure.status() == BERTH_ERR_OVER_GRANT &&
               failure.resource() == BERTH_RESOURCE_PSM2_ENDPOINTS);
        say(fmt::format("refused {} more at {} of {}: {}", failure.requested(), failure.in_use(),
                        failure.granted(), failure.what()));
    }
    {
        std::vector<std::jthread> threads;
        threads.reserve(endpoints.size());
        for (Endpoint& endpoint : endpoints) {
            threads.emplace_back([&] {
                for (const size_t size : {8, 20'000, 300'000})
                    pass_round_the_ring(job, endpoint, size);
                endpoint.barrier();
            });
        }
    }
    say(fmt::format("holding {}", endpoints.size()));
    if (!release_file.empty()) await_file();
    while (!endpoints.empty()) endpoints.pop_back();
    Endpoint again(job);
    pass_round_the_ring(job, again, 8);
    say("reopened");
}

void expect_death(berth_status status, int victim) {
    EXPECT(status == BERTH_ERR_PEER_DEAD);
    EXPECT(std::strstr(berth_last_error()->message, fmt::format("rank {} on ", victim).c_str()) !=
           nullptr);
}

// The last rank is killed. Every kind of wait for it fails, and the others can still talk.
void lose_a_rank(const Job& job) {
    Endpoint endpoint(job);
    berth_endpoint* handle = endpoint.get();
    const int victim = job.size() - 1;
    const Bytes large = pattern(300'000, 0);
    std::array<berth_request*, 3> requests{};
    greet_everyone(job, endpoint);
    if (job.rank() != victim) {
        check(berth_irecv(handle, victim, 1, BERTH_EXACT_TAG, nullptr, 0, &requests[0]));
        check(berth_isend(handle, victim, 2, large.data(), large.size(), &requests[1]));
        check(berth_irecv(handle, BERTH_ANY_SOURCE, 3, BERTH_EXACT_TAG, nullptr, 0, &requests[2]));
        endpoint.send(victim, 4, {});
    } else {
        for (int peer = 0; peer < victim; ++peer) endpoint.recv(Match::exactly(peer, 4), {});
        ::raise(SIGKILL);
    }
    expect_death(berth_barrier(handle, BERTH_FOREVER), victim);
    for (berth_request*& request : requests)
        expect_death(berth_wait(handle, &request, BERTH_FOREVER, nullptr), victim);
    expect_death(berth_send(handle, victim, 0, nullptr, 0), victim);
    expect_death(berth_barrier(handle, BERTH_FOREVER), victim);
    for (int peer = 0; peer < victim; ++peer) endpoint.send(peer, 5, {});
    for (int peer = 0; peer < victim; ++peer) endpoint.recv(Match::exactly(peer, 5), {});
    say("survived");
}

// The last rank is killed once FILE.die exists, before anyone has connected to it. The first, which
// has made no call that would tell it so, then sends to it.
void lose_a_stranger(const Job& job) {
    Endpoint endpoint(job);
    const int victim = job.size() - 1;
    say("opened");
    if (job.rank() == victim) {
        await_path(release_file + ".die");
        ::raise(SIGKILL);
    }
    await_file();
    if (job.rank() != 0) return;
    Bytes large(300'000);
    berth_request* send = nullptr;
    berth_request* receive = nullptr;
    check(berth_irecv(endpoint.get(), victim - 1, 0, 0, nullptr, 0, &receive));
    check(berth_isend(endpoint.get(), victim, 0, large.data(), large.size(), &send));
    expect_death(berth_wait(endpoint.get(), &send, BERTH_FOREVER, nullptr), victim);
    // Its neighbour lives, but libpsm2 is lost to this rank.
    expect_death(berth_wait(endpoint.get(), &receive, BERTH_FOREVER, nullptr), victim - 1);
    say("survived");
}

// The last rank is killed before it opens its endpoint.
void lose_a_rank_early(const Job& job) {
    if (job.rank() == job.size() - 1) ::raise(SIGKILL);
    const Endpoint endpoint(job);
}

// The last rank throws, with a send in flight that nobody takes, while the others wait for anyone.
void give_up_alone(const Job& job) {
    Endpoint endpoint(job);
    if (job.rank() == job.size() - 1) {
        const Bytes large(300'000);
        const Request untaken = endpoint.isend(0, 1, large);
        endpoint.send(job.size(), 0, {});
    }
    endpoint.recv(Match::exactly(BERTH_ANY_SOURCE, 0), {});
}

// Rank 1 closes while rank 0, on its node, waits for it.
void close_too_soon(const Job& job) {
    Endpoint endpoint(job);
    if (job.rank() != 0) return;
    expect_death(berth_recv(endpoint.get(), 1, 0, 0, nullptr, 0, nullptr), 1);
    say("told");
}

// The last rank computes while its neighbour waits for any source. All others close at once.
void close_unevenly(const Job& job) {
    Endpoint endpoint(job);
    const int last = job.size() - 1;
    greet_everyone(job, endpoint);
    if (job.rank() == last) {
        await_file();
        endpoint.send(last - 1, 0, {});
    }
    if (job.rank() == last - 1) endpoint.recv(Match::exactly(BERTH_ANY_SOURCE, 0), {});
    endpoint.close();
    say("closed");
}

// Two ranks close while the first has a full inbox, and one more message on its way.
void close_with_unread(const Job& job) {
    Endpoint endpoint(job);
    const Bytes message(8000);
    if (job.rank() == 0) {
        berth_status status = BERTH_OK;
        while (status == BERTH_OK)
            status = berth_send(endpoint.get(), 0, 0, message.data(), message.size());
        EXPECT(status == BERTH_ERR_EXHAUSTED);
        endpoint.send(1, 0, {});
    } else {
        endpoint.recv(Match::exactly(0, 0), {});
        endpoint.send(0, 0, message);
    }
    endpoint.close();
    say("closed");
}

// The last rank computes. The first waits for a message from it, and the others in a barrier.
void stall_a_wait(const Job& job) {
    Endpoint endpoint(job);
    if (job.rank() == job.size() - 1) {
        await_file();
        endpoint.send(0, 0, {});
    }
    if (job.rank() == 0) endpoint.recv(Match::exactly(job.size() - 1, 0), {});
    endpoint.barrier();
}

// The last rank computes before it opens its endpoint.
void stall_an_open(const Job& job) {
    if (job.rank() == job.size() - 1) await_file();
    const Endpoint endpoint(job);
}

// The first rank's first message is for one that is computing, and must not block it.
void send_to_a_busy_rank(const Job& job) {
    Endpoint endpoint(job);
    const int busy = job.size() - 1;
    Bytes message(300'000);
    if (job.rank() == 0) {
        Request send = endpoint.isend(busy, 0, message);
        EXPECT(!send.wait_for(100ms));
        say("not blocked");
        send.wait();
    } else if (job.rank() == busy) {
        await_file();
        EXPECT(endpoint.recv({}, message).length == message.size());
    }
}

// Opens and uses an endpoint under a storm of signals, as from a profiler.
void open_under_signals(const Job& job) {
    struct sigaction action {};
    action.sa_handler = [](int) {};
    const itimerval often{{0, 200}, {0, 200}};
    for (const auto& [number, timer] : {std::pair{SIGPROF, ITIMER_PROF}, {SIGALRM, ITIMER_REAL}}) {
        ::sigaction(number, &action, nullptr);
        ::setitimer(timer, &often, nullptr);
    }
    Endpoint endpoint(job);
    pass_round_the_ring(job, endpoint, 100'000);
    endpoint.close();
    say(fmt::format("opened at attempt {}", contexts_asked_for));
}

// Rank 0 waits a tenth of a second, and prints how it did so.
void wait_idly(const Job& job) {
    Endpoint endpoint(job);
    if (job.rank() == 0) {
        Request never = endpoint.irecv({1}, {});
        rusage before{};
        rusage after{};
        ::getrusage(RUSAGE_THREAD, &before);
        EXPECT(!never.wait_for(100ms));
        ::getrusage(RUSAGE_THREAD, &after);
        say(fmt::format("sleeps={} slept={}", endpoint.counters().sleeps_when_idle,
                        after.ru_nvcsw > before.ru_nvcsw));
    }
    endpoint.barrier();
}

size_t heap_bytes() {
    const struct mallinfo2 heap = ::mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

// Each rank prints its proportional share of libberth's mappings plus what its heap has gained
// since it joined the job. The heap before that is nearly all the PMIx library's table of the job.
void weigh_memory(const Job& job) {
    const size_t joined = heap_bytes();
    Endpoint endpoint(job);
    greet_everyone(job, endpoint);
    std::ifstream maps("/proc/self/smaps");
    size_t kib = 0;
    bool ours = false;
    for (std::string line; std::getline(maps, line);) {
        if (line.find('-') < line.find(' '))
            ours = line.find("memfd:berth") != line.npos || line.find("libberth.so") != line.npos;
        if (ours && line.starts_with("Pss:")) kib += std::stoul(line.substr(4));
    }
    say(fmt::format("measured={} counted={} joined={}", kib * 1024 + heap_bytes() - joined,
                    endpoint.counters().memory_bytes, joined));
    endpoint.barrier();
}

thread_local size_t allocations = 0;

// Prints how often a thousand small messages allocated, once the path was warm.
void count_allocations(const Job& job) {
    Endpoint endpoint(job);
    uint64_t word = 0;
    const auto exchange = [&](int count) {
        for (; count > 0; --count) {
            Request receive = endpoint.irecv(Match::exactly(1 - job.rank(), 0), into(word));
            endpoint.send(1 - job.rank(), 0, bytes_of(count));
            receive.wait();
        }
    };
    // A message that comes before its receive takes a block, which is then kept.
    endpoint.send(job.rank(), 1, {});
    endpoint.recv(Match::exactly(job.rank(), 1), {});
    exchange(10);
    const size_t before = allocations;
    exchange(1000);
    const size_t during = allocations - before;
    say(fmt::format("allocations={}", during));
}

}  // namespace

// Sanitizers bring their own.
#ifndef BERTH_SANITIZED
[[gnu::visibility("default"), gnu::noinline]] void* operator new(size_t size) {
    ++allocations;
    void* block = std::malloc(size);
    if (block == nullptr) throw std::bad_alloc();
    return block;
}
[[gnu::visibility("default"), gnu::noinline]] void operator delete(void* block) noexcept {
    std::free(block);
}
[[gnu::visibility("default"), gnu::noinline]] void operator delete(void* block, size_t) noexcept {
    std::free(block);
}
#endif

int main(int argc, char** argv) try {
    const std::map<std::string, void (*)(const Job&)> scenarios{
        {"grant", show_grant},           {"endpoints", open_all_endpoints},
        {"death", lose_a_rank},          {"stranger", lose_a_stranger},
        {"early", lose_a_rank_early},    {"throw", give_up_alone},
        {"closed", close_too_soon},      {"stall", stall_a_wait},
        {"late", stall_an_open},         {"busy", send_to_a_busy_rank},
        {"signals", open_under_signals}, {"idle", wait_idly},
        {"memory", weigh_memory},        {"allocations", count_allocations},
        {"uneven", close_unevenly},      {"unread", close_with_unread}};
    EXPECT(argc >= 2 && scenarios.contains(argv[1]));
    if (argc > 2) release_file = argv[2];
    const Job job;
    scenarios.at(argv[1])(job);
    return 0;
} catch (const Failure& failure) {
    // Ranks that fail together end in good order, so that Slurm lets each of them speak.
    fmt::print(stderr, "{}: {}\n", berth_status_name(failure.status()), failure.what());
    return 1;
}

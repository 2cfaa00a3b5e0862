// fabric_threads FOLDER: the threads of each rank use the provider at once, with no lock of their
// own, and check every byte.
//
// Run it under srun. The ranks swap their names through files in FOLDER. A rank's workers share an
// endpoint, so each reads the others' completions. Meanwhile one more thread opens and closes a
// second domain. Each rank prints "ok" at the end.
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "tests/programs/fabric/rig.hpp"

#define CHECK(condition) rig::must((condition) ? 0 : -FI_EOTHER, #condition)

namespace {

using Bytes = std::vector<unsigned char>;

constexpr int kWorkers = 4;
constexpr int kRounds = 20;
// One for each way in which a message travels.
constexpr std::array<size_t, 5> kSizes{0, 8, 3000, 20000, 150000};
constexpr uint64_t kCounterKey = 1;
constexpr uint64_t kWindowKey = 2;
constexpr uint64_t kPassingKey = 3;
constexpr uint64_t kNeverSent = uint64_t{1} << 62;
constexpr uint64_t kFarewell = uint64_t{1} << 63;

Bytes pattern(size_t size, uint64_t serial) {
    Bytes bytes(size);
    for (size_t i = 0; i < size; ++i)
        bytes[i] = static_cast<unsigned char>((i + serial * 7919) * 2654435761U >> 24);
    return bytes;
}

int from_slurm(const char* name) {
    const char* value = std::getenv(name);
    CHECK(value != nullptr);
    return std::stoi(value);
}

// The context of an operation. Any thread may read its completion.
struct Ticket {
    rig::Completion result;
    std::atomic<bool> is_done = false;
};

class Rank {
  public:
    explicit Rank(const std::filesystem::path& folder) {
        const auto draft = folder / ("draft-" + std::to_string(rank_));
        std::ofstream(draft).write(reinterpret_cast<const char*>(port_.name.data()), FI_NAME_MAX);
        std::filesystem::rename(draft, folder / std::to_string(rank_));
        for (int peer = 0; peer < ranks_; ++peer) {
            const auto path = folder / std::to_string(peer);
            while (!std::filesystem::exists(path)) ::usleep(10'000);
            rig::Name name{};
            std::ifstream(path).read(reinterpret_cast<char*>(name.data()), FI_NAME_MAX);
            CHECK(domain_.insert(name) == static_cast<fi_addr_t>(peer));
        }
    }

    void run() {
        std::vector<std::thread> threads;
        threads.reserve(kWorkers + 1);
        for (int worker = 0; worker < kWorkers; ++worker)
            threads.emplace_back([this, worker] { work(worker); });
        threads.emplace_back([this] { come_and_go(); });
        for (std::thread& each : threads) each.join();
        meet();
        CHECK(counter_ == uint64_t{kWorkers} * kRounds);
    }

  private:
    // Odd workers block in the provider, and even ones poll.
    rig::Completion await(const Ticket& ticket, int worker) const {
        while (!ticket.is_done) {
            const auto done = port_.poll(worker % 2);
            if (!done) continue;
            auto& owner = *static_cast<Ticket*>(done->op_context);
            owner.result = *done;
            owner.is_done = true;
        }
        return ticket.result;
    }

    rig::Completion finish(int worker, auto post) const {
        Ticket ticket;
        MUST(post(&ticket));
        return await(ticket, worker);
    }

    void work(int worker) {
        for (int round = 0; round < kRounds; ++round) {
            const int distance = 1 + round % (ranks_ - 1);
            const auto to = static_cast<fi_addr_t>((rank_ + distance) % ranks_);
            const auto from = static_cast<fi_addr_t>((rank_ + ranks_ - distance) % ranks_);
            const size_t size = kSizes[static_cast<size_t>(round + worker) % kSizes.size()];
            const auto tag =
                static_cast<uint64_t>(round) * kWorkers + static_cast<uint64_t>(worker);
            exchange(worker, to, from, size, tag, round % 3 == 0);
            cancel(worker);
            reach(worker, to, size, tag);
        }
    }

    void exchange(int worker, fi_addr_t to, fi_addr_t from, size_t size, uint64_t tag,
                  bool claims) const {
        const Bytes out = pattern(size, tag + to);
        Bytes in(size);
        Ticket sent, received;
        MUST(fi_tsend(port_.ep(), out.data(), size, nullptr, to, tag, &sent));
        const iovec part{in.data(), size};
        const fi_msg_tagged wanted{&part, nullptr, 1, from, tag, 0, &received};
        for (bool is_missing = claims; is_missing; received.is_done = false) {
            MUST(fi_trecvmsg(port_.ep(), &wanted, FI_PEEK | FI_CLAIM));
            is_missing = await(received, worker).err == FI_ENOMSG;
        }
        MUST(fi_trecvmsg(port_.ep(), &wanted, claims ? FI_CLAIM : 0));
        const rig::Completion done = await(received, worker);
        CHECK(done.err == 0 && done.len == size && done.tag == tag && done.source == from);
        CHECK(in == pattern(size, tag + static_cast<uint64_t>(rank_)));
        CHECK(await(sent, worker).err == 0);
    }

    void cancel(int worker) const {
        Ticket ticket;
        MUST(fi_trecv(port_.ep(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, kNeverSent, 0, &ticket));
        MUST(fi_cancel(&port_.endpoint->fid, &ticket));
        CHECK(await(ticket, worker).err == FI_ECANCELED);
    }

    // Each worker of each rank has its own part of every window.
    void reach(int worker, fi_addr_t to, size_t size, uint64_t serial) const {
        const Bytes out = pattern(size, serial);
        Bytes in(size);
        const size_t at = static_cast<size_t>(rank_ * kWorkers + worker) * kSizes.back();
        const uint64_t one = 1;
        const auto write = [&](Ticket* ticket) {
            return fi_write(port_.ep(), out.data(), size, nullptr, to, at, kWindowKey, ticket);
        };
        const auto read = [&](Ticket* ticket) {
            return fi_read(port_.ep(), in.data(), size, nullptr, to, at, kWindowKey, ticket);
        };
        const auto add = [&](Ticket* ticket) {
            return fi_atomic(port_.ep(), &one, 1, nullptr, to, 0, kCounterKey, FI_UINT64, FI_SUM,
                             ticket);
        };
        CHECK(finish(worker, write).err == 0);
        CHECK(finish(worker, read).err == 0 && in == out);
        CHECK(finish(worker, add).err == 0);
    }

    void come_and_go() const {
        for (int round = 0; round < kRounds; ++round) {
            uint64_t word = 0;
            const uint64_t value = 42;
            const rig::Domain other;
            const auto region = other.expose(&word, sizeof word, kPassingKey);
            const rig::Port port(other);
            MUST(fi_inject_write(port.ep(), &value, sizeof value, other.insert(port.name), 0,
                                 kPassingKey));
            MUST(fi_cntr_wait(port.counter.get(), 1, -1));
            CHECK(word == value);
            MUST(fi_recv(port.ep(), &word, sizeof word, nullptr, FI_ADDR_UNSPEC, nullptr));
        }
    }

    // A barrier.
    void meet() const {
        std::vector<Ticket> tickets(2 * static_cast<size_t>(ranks_));
        for (fi_addr_t peer = 0; peer < static_cast<fi_addr_t>(ranks_); ++peer) {
            MUST(fi_trecv(port_.ep(), nullptr, 0, nullptr, peer, kFarewell, 0, &tickets[2 * peer]));
            MUST(
                fi_tsend(port_.ep(), nullptr, 0, nullptr, peer, kFarewell, &tickets[2 * peer + 1]));
        }
        for (const Ticket& each : tickets) CHECK(await(each, 1).err == 0);
    }

    int rank_ = from_slurm("SLURM_PROCID");
    int ranks_ = from_slurm("SLURM_STEP_NUM_TASKS");
    uint64_t counter_ = 0;
    Bytes window_ = Bytes(static_cast<size_t>(ranks_) * kWorkers * kSizes.back());
    rig::Domain domain_;
    rig::Owner<fid_mr> counter_region_ = domain_.expose(&counter_, sizeof counter_, kCounterKey);
    rig::Owner<fid_mr> window_region_ = domain_.expose(window_.data(), window_.size(), kWindowKey);
    rig::Port port_{domain_};
};

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): in any thread, a failed check aborts with its text.
int main(int argc, char** argv) {
    CHECK(argc == 2 && from_slurm("SLURM_STEP_NUM_TASKS") >= 2);
    Rank(argv[1]).run();
    std::puts("ok");
}

// A job inside one process: real endpoints, with shared memory within each pretended node and TCP
// on the loopback between them.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <functional>
#include <thread>

#include "transport/endpoint.hpp"
#include "transport/tcp/tcp.hpp"

namespace berth::transport {

// Only a failing test waits this long.
inline constexpr Timeout kTestTimeout = std::chrono::seconds(60);

class SmallJob {
  public:
    // `nodes` gives each rank's node.
    explicit SmallJob(std::vector<int> nodes, bool single_copy = true) : nodes_(std::move(nodes)) {
        std::vector<Transports> opened(nodes_.size());
        for (int rank = 0; rank < size(); ++rank) {
            const Wiring& wiring =
                endpoints_.emplace_back(std::make_unique<RankEndpoint>(rank, size(), 1, budget_))
                    ->wiring();
            opened[rank].shm = Shm::open(wiring, {ranks_beside(rank), single_copy}).value();
            opened[rank].tcp = open_tcp(wiring, tcp::listen_on("lo").value()).value();
            addresses_.push_back(
                {opened[rank].shm->address(), "", "", opened[rank].tcp->address()});
            Fd& file = files_[nodes_[rank]];
            if (!file) file.reset(::memfd_create("test", MFD_CLOEXEC));
            if (::ftruncate(file.get(), static_cast<off_t>(shm::Segment::bytes_for(
                                            ranks_beside(rank).size()))) != 0)
                std::abort();
            if (!opened[rank].shm->attach(file.get())) std::abort();
        }
        for (int rank = 0; rank < size(); ++rank) {
            endpoints_[rank]->start(std::move(opened[rank]), std::make_unique<View>(*this, rank),
                                    {Idling::kSleep});
        }
    }

    int size() const { return static_cast<int>(nodes_.size()); }
    RankEndpoint& operator[](int rank) { return *endpoints_[rank]; }
    void close(int rank) { endpoints_[rank].reset(); }
    const std::string& address_of(int rank, Kind kind) const {
        return addresses_[rank][static_cast<size_t>(kind)];
    }
    int file_of(int node) { return files_[node].get(); }

    // Runs `body(rank)` in a thread for each rank that is not closed.
    void run(const std::function<void(int)>& body) {
        std::vector<std::jthread> threads;
        for (int rank = 0; rank < size(); ++rank) {
            if (endpoints_[rank]) threads.emplace_back(body, rank);
        }
    }

  private:
    struct View final : Directory {
        View(const SmallJob& whole, int own) : job(whole), me(own) {}

        Kind route(int rank) const override {
            return job.nodes_[rank] == job.nodes_[me] ? Kind::kShm : Kind::kTcp;
        }
        std::string address_of(int rank, Kind kind) const override {
            return job.address_of(rank, kind);
        }
        std::string node_of(int rank) const override {
            return "n" + std::to_string(job.nodes_[rank]);
        }
        std::vector<int> dead_ranks() const override { return {}; }
        std::vector<int> leaders() const override {
            std::vector<int> ranks;
            for (int rank = 0; rank < job.size(); ++rank) {
                if (job.ranks_beside(rank).front() == rank) ranks.push_back(rank);
            }
            return ranks;
        }

        const SmallJob& job;
        int me;
    };

    std::vector<int> ranks_beside(int rank) const {
        std::vector<int> ranks;
        for (int other = 0; other < size(); ++other) {
            if (nodes_[other] == nodes_[rank]) ranks.push_back(other);
        }
        return ranks;
    }

    std::vector<int> nodes_;
    Budget budget_{{}};
    std::map<int, Fd> files_;
    std::vector<std::array<std::string, 4>> addresses_;
    std::vector<std::unique_ptr<RankEndpoint>> endpoints_;
};

// Waits for a request, and frees it.
inline Code finish(RankEndpoint& endpoint, MessageRequest* request) {
    if (!endpoint.wait(*request, kTestTimeout)) return Code::kTimeout;
    endpoint.release(*request);
    return request->code;
}

}  // namespace berth::transport

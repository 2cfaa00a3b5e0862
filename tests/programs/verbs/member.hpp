// One rank of verbs_job: the verbs transport with no runtime and no PMIx, so that a test sees what
// the transport does by itself. Any failure ends the process with a message.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "transport/inbox.hpp"
#include "transport/verbs.hpp"

namespace verbs_job {

using namespace berth::transport;

struct Job {
    int ranks = 2;
    int qps = 1;
    int objects = 0;  // 0: no limit.
    int rounds = 1;
    int spin = 0;                              // 1: a wait only polls, and never prepares to sleep.
    std::vector<std::string> devices{"rxe0"};  // Ranks take them in turn.
    std::vector<size_t> sizes{8};
    std::string hold;  // The ranks keep all that they have until this file exists.
    std::string down;  // The test makes this file when it has taken the link down,
    std::string up;    // and this one when the link is back.
};

// Memory that all ranks share.
struct Board {
    static constexpr int kMostRanks = 512;
    static constexpr int kMostBarriers = 8;

    struct Published {
        std::array<char, 64> bytes;
        size_t size;
    };

    std::array<Published, kMostRanks> addresses;
    std::array<std::atomic<int>, kMostBarriers> arrived;
    std::array<int, kMostBarriers> passed;  // An eventfd for each barrier.
};

class Member final : private Peers {
  public:
    Member(const Job& its_job, int its_rank, Board& board);

    // Opens the transport, and waits until every rank has.
    void open();
    // Waits until no rank has anything in flight.
    void settle();
    // Settles, holds if asked to, and prints this rank's line of JSON.
    void finish();

    void send(MessageRequest& request, int to, uint64_t tag, std::span<const std::byte> bytes);
    void receive(MessageRequest& request, int from, std::span<std::byte> bytes);
    Code wait(const MessageRequest& request);
    void barrier();
    // Makes no call of the transport meanwhile, like a barrier of another library.
    void foreign_barrier();
    // Until the file exists. The second makes no call of the transport.
    void wait_for_file(const std::string& path);
    void foreign_wait_for_file(const std::string& path);

    [[noreturn]] void quit(const std::string& why) const;
    const std::string& device() const { return job.devices[rank % job.devices.size()]; }

    const Job& job;
    const int rank;
    Budget budget;
    std::string findings;  // Further members of the line of JSON, each after a comma.
    bool expects_death = false;

  private:
    FaultOr<std::string> address_of(int peer, Kind kind) override;
    void report_dead(int peer, std::string reason) override;
    bool progress();
    void sleep(int also_fd);

    Board& board_;
    Inbox inbox_;
    std::unique_ptr<Transport> transport_;
    std::vector<int> dead_;
    int barriers_ = 0;
    Usage peak_;
};

using Scenario = void (*)(Member&);
// Null if there is none of that name.
Scenario find_scenario(std::string_view name);

// Calls of operator new so far.
uint64_t allocations();

}  // namespace verbs_job

// The job's PMIx server, as libberth uses it. PMIx counts its users, so an MPI library in the same
// process may start or finish before or after this.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "common/fd.hpp"
#include "runtime/allowance.hpp"

namespace berth::runtime {

// A fence in progress.
struct Fence {
    Fd event;  // Readable once it has ended.
    std::atomic<bool> ended = false;
    int status = 0;

    // Only when it has ended.
    FaultOr<> outcome() const;
};

class Launcher {
  public:
    // With no PMIx server, a process is a job of its own, unless a launcher says that it is not.
    static FaultOr<std::unique_ptr<Launcher>> connect(const Environment& environment);
    Launcher(const Launcher&) = delete;
    Launcher& operator=(const Launcher&) = delete;
    ~Launcher();

    const Identity& identity() const { return identity_; }

    FaultOr<> publish(const std::string& key, std::string_view value);
    FaultOr<std::string> fetch(int rank, const std::string& key) const;
    // Across all ranks. With `collect`, what they have published can be fetched afterwards.
    FaultOr<std::shared_ptr<Fence>> start_fence(bool collect);
    // Whether a fence without `collect` may end when only this node's ranks have reached it.
    bool may_fence_by_node() const;

    // Keeps this rank from signing off, so that its exit counts as a death and the others are told.
    void give_up() { given_up_ = true; }
    // Asks the server to tell of deaths.
    void watch_for_deaths();
    // Every rank that the server has said is dead. Safe from any thread.
    std::vector<int> dead_ranks() const;

  private:
    Launcher() = default;
    FaultOr<> join();

    Identity identity_;
    bool connected_ = false;
    bool watching_ = false;
    std::atomic<bool> given_up_ = false;
    std::optional<size_t> handler_;
};

}  // namespace berth::runtime

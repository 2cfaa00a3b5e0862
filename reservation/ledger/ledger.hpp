// The ledger: a node's promises, grants and claims, as one small JSON file each.
//
//     FOLDER/lock                                    only root can open it
//     FOLDER/ledger/JOB.job
//     FOLDER/ledger/JOB.STEP.GROUP.UID.CONTEXTS.step
//     FOLDER/grants/JOB.STEP.GROUP.json              what BERTH_GRANT names
//
// A file is replaced whole or not at all, so a crash leaves no half entry. Nobody has to release
// anything: every reader leaves out the steps whose processes have ended. A step's file name
// repeats what is needed to honour it, so damaged contents cannot lead to a second grant of the
// same contexts. A damaged promise is dropped, and the job's next step computes it again.
#pragma once

#include <chrono>
#include <string>

#include "common/fd.hpp"
#include "common/result.hpp"
#include "reservation/inventory/inventory.hpp"
#include "reservation/ledger/holdings.hpp"
#include "reservation/planner/policy.hpp"

namespace berth {

inline constexpr int kLedgerVersion = 1;

// What `observe` would have granted is kept apart, where it holds nobody up.
std::string ledger_folder(const Policy& policy);

std::string grant_path(const std::string& folder, const StepEntry& step);

// Makes `folder` if need be, and checks that nobody but this user can change it.
Result<> prepare_state_folder(const std::string& folder);

// For any user. It takes no lock and changes nothing. A missing folder is an empty ledger.
Result<Holdings> read_ledger(const std::string& folder, const std::vector<Device>& devices);

// The ledger, locked for as long as this lives.
class Ledger {
  public:
    static constexpr std::chrono::seconds kLockTimeout{10};

    // Removes the entries of ended steps.
    static Result<Ledger> open(const std::string& folder, const std::vector<Device>& devices);

    const Holdings& holdings() const { return holdings_; }

    Result<> store(const JobEntry& job);
    // Replaces the step's earlier entry. `grant_json`, unless it is empty, goes to its
    // grant_path().
    Result<> store(const StepEntry& step, std::string_view grant_json = {});
    void drop(const StepEntry& step);
    void drop_job(uint32_t job);

  private:
    Ledger(std::string folder, Fd lock) : folder_(std::move(folder)), lock_(std::move(lock)) {}

    std::string folder_;
    Fd lock_;
    Holdings holdings_;
};

}  // namespace berth

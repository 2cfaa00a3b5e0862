// The ledger: a node's promises, grants and claims, as one small JSON file each.
//
//     FOLDER/lock                                    only root can open it
//     FOLDER/ledger/JOB.job
//     FOLDER/ledger/JOB.STEP.GROUP.UID.CONTEXTS.step
//     FOLDER/promises/JOB.job                        a link to UID.CONTEXTS
//     FOLDER/grants/JOB.STEP.GROUP.json              what BERTH_GRANT names
//
// A file is replaced whole or not at all, so a crash leaves no half entry. Nobody has to release
// anything: every reader leaves out the entries that have ended. A step's file name, and a
// promise's link, repeat what is needed to honour it, so contents that are damaged or cannot be
// read do not lead to a second grant of the same contexts.
//
// Any call may block for ever, on the folder or on its lock.
#pragma once

#include <string>

#include "common/fd.hpp"
#include "reservation/ledger/ledger_reader.hpp"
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

class Ledger {
  public:
    Ledger(const std::string& folder, std::vector<Device> devices)
        : folder_(folder), reader_(folder, std::move(devices)) {}
    Ledger(Ledger&&) = default;
    Ledger& operator=(Ledger&&) = default;
    ~Ledger() { unlock(); }

    // As read_ledger().
    Result<Reading> read();

    // Reads, takes the lock, catches up with what has changed since, and removes what has ended.
    Result<Reading> lock();
    void unlock();

    // These need the lock.
    Result<> store(const JobEntry& job);
    // Replaces the step's earlier entry. `grant_json`, unless it is empty, goes to its
    // grant_path().
    Result<> store(const StepEntry& step, std::string_view grant_json = {});
    void drop(const StepEntry& step);
    // The job is over. Those of its steps that are seen to live stay.
    void drop_job(uint32_t job);

    // Whether an entry has been removed since this was last asked.
    bool has_removed() { return std::exchange(has_removed_, false); }

  private:
    void remove(const std::string& name);
    void sweep(const char* part);

    std::string folder_;
    LedgerReader reader_;
    Fd lock_;
    bool has_written_ = false;  // Since the reader last caught up.
    bool has_removed_ = false;
};

}  // namespace berth

// Reads the ledger's files, and remembers them, so that reading again costs only what has changed.
#pragma once

#include <set>
#include <string>
#include <variant>

#include "common/result.hpp"
#include "reservation/inventory/inventory.hpp"
#include "reservation/ledger/lifetime.hpp"

namespace berth {

struct Reading {
    Holdings holdings;
    bool has_obsolete_files = false;
    std::set<uint32_t> suspended_jobs;
    // Those that may be over for all that the node can tell, such as one between its steps.
    std::set<uint32_t> doubtful_jobs;
    std::set<uint32_t> damaged_jobs;                // Their promises count on every HFI.
    std::set<std::pair<pid_t, uint64_t>> departed;  // Of the processes that promises name.
};

class LedgerReader {
  public:
    LedgerReader(std::string folder, std::vector<Device> devices)
        : folder_(std::move(folder)), devices_(std::move(devices)) {}

    // Catches up with the folder. An entry that is new or has changed is taken to be running.
    Result<> refresh();
    // Finds out which entries have ended. This is the slow part.
    void check_lifetimes();

    Reading reading() const;
    // The names of files that have ended, or are no entry at all, such as an unfinished draft.
    std::vector<std::string> obsolete() const;
    // The names of the files of a step or a launch. The count in a name may be stale.
    std::vector<std::string> files_of(const StepEntry& step) const;
    // The names of the job's files that only its end can make obsolete.
    std::vector<std::string> doubtful_files_of(uint32_t job) const;

  private:
    struct Stamp {
        uint64_t inode = 0;
        int64_t changed_ns = 0;

        bool operator==(const Stamp&) const = default;
    };
    struct File {
        std::optional<Stamp> stamp;  // Nothing if it could change and keep its stamp.
        std::optional<size_t> text_hash;
        std::variant<std::monostate, JobEntry, StepEntry> entry;
        bool damaged = false;
        Life life = Life::running;
    };

    void parse(File& file, const std::string& name, std::string_view text) const;

    std::string folder_;
    std::vector<Device> devices_;
    std::map<std::string, File> files_;
    decltype(Reading::departed) departed_;
};

// The kernel's. Entries carry it, as those from before a reboot mean nothing.
const std::string& boot_id();

std::string promise_note_path(const std::string& folder, const std::string& name);

}  // namespace berth

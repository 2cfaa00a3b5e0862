// `berth report`: a summary of many decisions. It keeps a few numbers for each step and device.
#pragma once

#include <climits>
#include <map>
#include <string>

#include "reservation/ledger/decision.hpp"

namespace berth::cli {

class Report {
  public:
    // Decisions may come in any order, and more than once.
    void add(const Decision& decision);

    // Lists at most `most` steps of each sort, the latest, and as many devices, the fullest.
    std::string text(size_t most) const;
    std::string json() const;

  private:
    struct Step {
        int64_t time = 0;
        uid_t uid = 0;
        Mode mode = Mode::manage;
        StepOutcome outcome = StepOutcome::bad_policy;
        int sharers = 0;
        int waited_ms = 0;
        bool gated = false;
        std::string tightest;  // The node with the most ranks on a context.
        std::string reason;    // Only for a refusal, a fault, or a launcher whose tasks cannot fit.
    };
    using Steps = std::map<std::tuple<uint32_t, uint32_t, int>, Step>;  // By job, step and run.

    // Steps of one mode.
    struct Tally {
        std::map<StepOutcome, long long> outcomes;
        long long waited = 0;
        long long gated = 0;
        int longest_wait_ms = 0;
        std::vector<const Steps::value_type*> refused;  // Latest first, as are the others.
        std::vector<const Steps::value_type*> unmanaged;
        std::vector<const Steps::value_type*> cramped;  // Launchers whose tasks cannot fit.
        std::vector<const Steps::value_type*> shared;
    };
    std::map<Mode, Tally> tallies() const;
    static std::string tally_text(Mode mode, const Tally& tally, size_t most);
    std::string peaks_text(size_t most) const;

    Steps steps_;
    std::map<std::string, std::map<std::string, DeviceUse>> peaks_;  // By node, then device.
    std::map<std::string, std::string> bad_keys_;                    // The complaint, and a node.
    int64_t first_ = INT64_MAX;
    int64_t last_ = INT64_MIN;
};

}  // namespace berth::cli

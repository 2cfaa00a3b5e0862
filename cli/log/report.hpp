// `berth report`: a summary of many decisions. It keeps a few numbers for each step, launch and
// device.
#pragma once

#include <climits>
#include <map>
#include <string>

#include "cli/log/peaks.hpp"

namespace berth::cli {

// A step, or one of its launches. Each node numbers a step's launches itself, and those that have
// the same number are taken for one.
struct Subject {
    uint32_t job = 0;
    uint32_t step = 0;
    int run = 0;
    int launch = 0;

    auto operator<=>(const Subject&) const = default;  // NOLINT(modernize-use-nullptr)
};

// What became of a subject, on all its nodes together.
struct Summary {
    int64_t time = 0;
    uid_t uid = 0;
    Mode mode = Mode::manage;
    StepOutcome outcome = StepOutcome::bad_policy;
    int sharers = 0;
    int waited_ms = 0;
    bool gated = false;
    bool lapsed = false;
    bool was_short = false;  // A node named a limit.
    std::string tightest;    // The node with the most ranks on a context.
    std::string reason;      // Only for a shortage or a fault.
};
using Summaries = std::map<Subject, Summary>;

class Report {
  public:
    // Decisions may come in any order, and more than once.
    void add(const Decision& decision);

    // Lists at most `most` steps or launches of each sort, the latest, and as many devices, the
    // fullest.
    std::string text(size_t most) const;
    std::string json() const;

  private:
    Summaries steps_;
    Summaries launches_;
    Peaks peaks_;
    std::map<std::string, std::string> bad_keys_;  // The complaint, and a node.
    int64_t first_ = INT64_MAX;
    int64_t last_ = INT64_MIN;
};

}  // namespace berth::cli

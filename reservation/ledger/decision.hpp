// The decision log: one JSON line for each step and each launch on each node, to syslog or to a
// file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/result.hpp"
#include "reservation/inventory/inventory.hpp"
#include "reservation/ledger/holdings.hpp"
#include "reservation/planner/policy.hpp"

namespace berth {

enum class StepOutcome {
    granted,
    launcher,   // It was not declared, and started at once under variables sized to its share.
    busy,       // Refused: others held the capacity.
    never,      // Refused: it could never fit.
    unmanaged,  // It ran without a grant, after a fault.
    fault,      // Refused after a fault: on_fault=closed, or Berth's PMI.
    cancelled,  // Its tasks ended before the verdict.
    off,        // --berth=off
    gate,       // Under `enforce`, a process was refused a context.
    bad_policy,
    claimed,  // A launch opened PSM2 or libberth, and got its claim.
    lapsed,   // A grant's contexts went back unopened.
};
inline constexpr StepOutcome kLastOutcome = StepOutcome::lapsed;
const char* name_of(StepOutcome outcome);

// A device's contexts and queue pairs, for all jobs together.
struct DeviceUse {
    std::string name;
    bool active = true;
    int contexts = 0;
    int usable = 0;
    int quotas = 0;  // All that jobs keep from each other.
    int granted = 0;
    int open = 0;  // As the driver counts them.
    int qps = 0;
    int qps_granted = 0;
    int promised = 0;
    int claimed = 0;
    int qps_claimed = 0;

    bool operator==(const DeviceUse&) const = default;
};
std::vector<DeviceUse> device_use(const std::vector<Device>& devices, const Policy& policy,
                                  const Holdings& holdings);

struct Decision {
    int64_t time = 0;  // Unix time.
    std::string node;
    uint32_t job = 0;
    uint32_t step = 0;
    int run = 0;             // How often the job has been requeued. Each run numbers steps anew.
    std::string array_task;  // Such as "812_3", for a task of an array.
    uid_t uid = 0;
    std::string partition;  // Known only when the policy depends on it.
    Mode mode = Mode::manage;
    StepOutcome outcome = StepOutcome::granted;  // Under `observe`, what would have happened.
    int nodes = 0;
    int ranks = 0;
    int quota = 0;
    Resources grant;
    int sharers = 0;
    int waited_ms = 0;
    std::string limit;                 // What was short here, if anything was.
    std::string reason;                // This node's own account.
    std::vector<std::string> options;  // That would have fitted here.
    std::string verdict;               // What srun told the user. It is the user's word.
    std::vector<DeviceUse> devices;    // Just after the decision.
    int launch = 0;        // For a launch that claims, its number within the step on this node.
    std::string launcher;  // And the program that started its ranks, such as "orted".

    bool operator==(const Decision&) const = default;
};

inline constexpr int kDecisionVersion = 1;
inline constexpr const char* kSyslogTag = "berth";

std::string to_json(const Decision& decision);
Result<Decision> parse_decision(std::string_view json_line);

// `log` is the policy's. If the file cannot be written, the line goes to syslog with the reason.
void log_decision(const std::string& log, const Decision& decision);

}  // namespace berth

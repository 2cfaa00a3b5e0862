// Reads decisions out of log files, syslog's files and the journal, from one node or many.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "reservation/ledger/decision.hpp"

namespace berth::cli {

// The JSON of a decision in `line`, after whatever syslog, journalctl or pdsh put in front of it.
std::optional<std::string_view> decision_text_in(std::string_view line);

struct LogReading {
    std::vector<std::string> sources;
    long long damaged = 0;  // Lines that look like decisions and cannot be read.
    std::string first_damage;
};

// Reads `files`, or without any, where `policy` sends this machine's decisions. Lines that do not
// hold `wanted` are passed over unparsed.
Result<LogReading> read_decisions(std::vector<std::string> files, const Policy& policy,
                                  std::string_view wanted,
                                  const std::function<void(Decision)>& on_decision);

// "2026-03-01", "2026-03-01 23:10[:05]" in local time, or an age such as "90m", "12h" or "7d".
Result<int64_t> parse_time(const std::string& text, int64_t now);

// A step's or a launch's outcome is the gravest of its nodes'.
bool is_graver(StepOutcome outcome, StepOutcome than);

bool is_refusal(StepOutcome outcome);

// What became of it, or under `observe` what would have: "was refused, as it can never fit".
const char* phrase_for(StepOutcome outcome, Mode mode);

}  // namespace berth::cli

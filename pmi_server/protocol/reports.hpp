// How the user is told about ranks that are missing or dead.
#pragma once

#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

// Enough to act on, and few enough to read.
inline constexpr size_t kMaxReportLines = 20;

// "never connected", "running", "died of signal 9 (Killed)".
std::string describe(const RankReport& rank);

// "rank 3 on n1: running", "ranks 4-7 on n2: never connected": one for each state.
std::vector<std::string> describe_ranks(const std::vector<RankReport>& ranks,
                                        std::string_view node);

// A headline and then `lines`, of which those past kMaxReportLines are only counted.
std::string report(std::string headline, const std::vector<std::string>& lines);

// "a fence has waited 60 s, and goes on waiting, for".
std::string stall_headline(std::string_view waiter, const StepSettings& settings);
bool is_stall_report(std::string_view text);

// That an operation has failed for want of the ranks in `lines`.
std::string report_failure(Operation operation, const std::vector<std::string>& lines);

// That a get from another node fails, since the rank's data of `bytes` is too large to send or
// keep.
Notice refuse_get(const Query& query, size_t bytes);

// "rank 3", "ranks 4-7".
std::string name_ranks(const std::vector<int>& ranks);

// What a shell would give for this wait status.
int exit_code_of(int wait_status);

}  // namespace berth::pmi

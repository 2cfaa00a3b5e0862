// The names and contents of the ledger's files.
#pragma once

#include <optional>
#include <string>

#include "common/result.hpp"
#include "reservation/inventory/inventory.hpp"
#include "reservation/ledger/holdings.hpp"

namespace berth {

std::string file_name(const JobEntry& job);
std::string file_name(const StepEntry& step);

// `boot` is the kernel's boot id. An entry from another boot reads as nothing.
std::string entry_text(const JobEntry& job, const std::string& boot);
std::string entry_text(const StepEntry& step, const std::string& boot);
Result<std::optional<JobEntry>> parse_job(std::string_view text, const std::string& boot);
Result<std::optional<StepEntry>> parse_step(std::string_view text, const std::string& boot);

// All that a step's file name says. Not knowing where its contexts are, it counts them on each HFI.
std::optional<StepEntry> step_from_name(std::string_view name, const std::vector<Device>& devices);

// A promise's file has no such name, so the same is kept beside it, as the target of a link.
std::string promise_note(const JobEntry& job);
std::optional<JobEntry> job_from_note(std::string_view name, std::string_view note,
                                      const std::vector<Device>& devices);

}  // namespace berth

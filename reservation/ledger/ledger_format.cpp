#include "reservation/ledger/ledger_format.hpp"

#include "common/text.hpp"
#include "reservation/ledger/json.hpp"
#include "reservation/ledger/ledger.hpp"

namespace berth {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Process, pid, started)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Opening, process, fd, unit, group)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobEntry, job, uid, quota)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepEntry, job, step, uid, group, tasks, since, ranks, waiting,
                                   grant, cpus)

namespace {

// The fields of a step that its entry may lack.
template <class Step, class Visit>
void visit_optional_fields(Step& step, Visit visit) {
    visit("launch", step.launch);
    visit("promised", step.promised);
    visit("opened", step.opened);
    visit("lapsed", step.lapsed);
    visit("queued_ms", step.queued_ms);
    visit("wants", step.wants);
    visit("key_hash", step.key_hash);
    visit("sharing_groups", step.sharing_groups);
}

std::string stamped(Json entry, const std::string& boot) {
    entry["version"] = kLedgerVersion;
    entry["boot"] = boot;
    return to_text(entry);
}

}  // namespace

std::string file_name(const JobEntry& job) {
    return fmt::format("{}.job", job.job);
}

std::string file_name(const StepEntry& step) {
    return fmt::format("{}.{}.{}.{}.{}.step", step.job, step.step, step.group, step.uid,
                       total_of(step.grant.contexts));
}

std::string entry_text(const JobEntry& job, const std::string& boot) {
    Json entry = job;
    entry["claims"] = job.openings;
    entry["processes"] = job.processes;
    if (job.asked) entry["asked"] = *job.asked;
    return stamped(std::move(entry), boot);
}

std::string entry_text(const StepEntry& step, const std::string& boot) {
    Json entry = step;
    visit_optional_fields(step, [&](const char* name, const auto& field) { entry[name] = field; });
    return stamped(std::move(entry), boot);
}

Result<std::optional<JobEntry>> parse_job(std::string_view text, const std::string& boot) {
    return from_text(text, kLedgerVersion, [&](const Json& json) -> std::optional<JobEntry> {
        if (json.at("boot") != boot) return std::nullopt;
        auto job = json.get<JobEntry>();
        json.at("claims").get_to(job.openings);
        read_if_present(json, "processes", job.processes);
        if (json.contains("asked")) job.asked = json["asked"].get<int>();
        return job;
    });
}

Result<std::optional<StepEntry>> parse_step(std::string_view text, const std::string& boot) {
    return from_text(text, kLedgerVersion, [&](const Json& json) -> std::optional<StepEntry> {
        if (json.at("boot") != boot) return std::nullopt;
        auto step = json.get<StepEntry>();
        visit_optional_fields(
            step, [&](const char* name, auto& field) { read_if_present(json, name, field); });
        return step;
    });
}

std::optional<StepEntry> step_from_name(std::string_view name, const std::vector<Device>& devices) {
    const auto parts = split(name, ".");
    if (parts.size() != 6 || parts[5] != "step") return std::nullopt;
    std::vector<uint32_t> numbers;
    for (size_t i = 0; i < 5; ++i) {
        const auto number = parse_number<uint32_t>(parts[i]);
        if (!number) return std::nullopt;
        numbers.push_back(*number);
    }
    StepEntry step{.job = numbers[0],
                   .step = numbers[1],
                   .uid = numbers[3],
                   .group = static_cast<pid_t>(numbers[2])};
    for (const Device& device : devices) {
        const int contexts = static_cast<int>(std::min<uint32_t>(numbers[4], device.contexts));
        if (contexts > 0) step.grant.contexts[device.name] = contexts;
    }
    return step;
}

}  // namespace berth

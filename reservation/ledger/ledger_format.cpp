#include "reservation/ledger/ledger_format.hpp"

#include "common/text.hpp"
#include "reservation/ledger/json.hpp"
#include "reservation/ledger/ledger.hpp"

namespace berth {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Process, pid, started)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Scope, cgroup, cgroup_id, pid_namespace)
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
    visit("scope", step.scope);
}

// None, unless the text is numbers with dots between them.
std::vector<uint32_t> numbers_in(std::string_view text) {
    std::vector<uint32_t> numbers;
    for (const std::string_view part : split(text, ".")) {
        const auto number = parse_number<uint32_t>(part);
        if (!number) return {};
        numbers.push_back(*number);
    }
    return numbers;
}

Amounts on_each(const std::vector<Device>& devices, uint32_t contexts) {
    Amounts amounts;
    for (const Device& device : devices) {
        const int count = static_cast<int>(std::min<uint32_t>(contexts, device.contexts));
        if (count > 0) amounts[device.name] = count;
    }
    return amounts;
}

std::string stamped(Json entry, const std::string& boot) {
    entry["version"] = kLedgerVersion;
    entry["boot"] = boot;
    return to_text(entry);
}

// An entry of a later version counts as far as it has this version's fields.
template <class Read>
auto from_entry(std::string_view text, Read read) {
    return from_text(text, kLedgerVersion, read, Later::accepted);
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
    entry["scope"] = job.scope;
    if (job.asked) entry["asked"] = *job.asked;
    return stamped(std::move(entry), boot);
}

std::string entry_text(const StepEntry& step, const std::string& boot) {
    Json entry = step;
    visit_optional_fields(step, [&](const char* name, const auto& field) { entry[name] = field; });
    return stamped(std::move(entry), boot);
}

Result<std::optional<JobEntry>> parse_job(std::string_view text, const std::string& boot) {
    return from_entry(text, [&](const Json& json) -> std::optional<JobEntry> {
        if (json.at("boot") != boot) return std::nullopt;
        auto job = json.get<JobEntry>();
        json.at("claims").get_to(job.openings);
        read_if_present(json, "processes", job.processes);
        read_if_present(json, "scope", job.scope);
        if (json.contains("asked")) job.asked = json["asked"].get<int>();
        return job;
    });
}

Result<std::optional<StepEntry>> parse_step(std::string_view text, const std::string& boot) {
    return from_entry(text, [&](const Json& json) -> std::optional<StepEntry> {
        if (json.at("boot") != boot) return std::nullopt;
        auto step = json.get<StepEntry>();
        visit_optional_fields(
            step, [&](const char* name, auto& field) { read_if_present(json, name, field); });
        return step;
    });
}

std::string promise_note(const JobEntry& job) {
    return fmt::format("{}.{}", job.uid, total_of(job.quota.contexts));
}

std::optional<JobEntry> job_from_note(std::string_view name, std::string_view note,
                                      const std::vector<Device>& devices) {
    const auto job = parse_number<uint32_t>(name.substr(0, name.find('.')));
    if (!job || file_name(JobEntry{.job = *job}) != name) return std::nullopt;
    const auto numbers = numbers_in(note);
    if (numbers.size() != 2) return JobEntry{.job = *job};
    return JobEntry{*job, numbers[0], {on_each(devices, numbers[1])}};
}

std::optional<StepEntry> step_from_name(std::string_view name, const std::vector<Device>& devices) {
    const auto numbers = numbers_in(name.substr(0, name.rfind('.')));
    if (numbers.size() != 5 || !name.ends_with(".step")) return std::nullopt;
    return StepEntry{.job = numbers[0],
                     .step = numbers[1],
                     .uid = numbers[3],
                     .group = static_cast<pid_t>(numbers[2]),
                     .grant = {on_each(devices, numbers[4])}};
}

}  // namespace berth

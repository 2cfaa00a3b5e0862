#include "cli/status/status.hpp"

#include "cli/output.hpp"
#include "common/text.hpp"
#include "reservation/inventory/verbs_limits.hpp"
#include "reservation/ledger/json.hpp"
#include "reservation/ledger/ledger.hpp"

namespace berth::cli {
namespace {

std::vector<DeviceUse> uses_in(const Status& status) {
    return device_use(status.devices, status.policy, status.holdings);
}

// What a new step could still be granted.
int free_of(const DeviceUse& use) {
    return std::max(0, std::min(use.usable - use.granted, use.contexts - use.open));
}

// Granted contexts that are not open yet can hide some of these, so it is a lower bound.
int outside_of(const DeviceUse& use) {
    return std::max(0, use.open - use.granted);
}

Json steps_json(const Holdings& holdings, bool waiting) {
    Json list = Json::array();
    for (const StepEntry& step : holdings.steps) {
        if (step.waiting != waiting) continue;
        list.push_back({{"job", step.job},
                        {"step", step.step},
                        {"uid", step.uid},
                        {"ranks", step.ranks},
                        {"since", step.since},
                        {"contexts", total_of(step.grant.contexts)},
                        {"qps", total_of(step.grant.qps)},
                        {"grant", step.grant},
                        {"cpus", step.cpus}});
    }
    return list;
}

Json holdings_json(const Holdings& holdings) {
    Json quotas = Json::array();
    for (const JobEntry& job : holdings.jobs) {
        quotas.push_back({{"job", job.job},
                          {"uid", job.uid},
                          {"contexts", total_of(job.quota.contexts)},
                          {"qps", total_of(job.quota.qps)},
                          {"quota", job.quota}});
    }
    return {{"quotas", quotas},
            {"steps", steps_json(holdings, false)},
            {"waiters", steps_json(holdings, true)}};
}

std::string devices_text(const Status& status) {
    if (status.devices.empty()) return "\nThis node has no fabric device.\n";
    std::vector<Row> rows{{"DEVICE", "PORT", "CONTEXTS", "USABLE", "IN QUOTAS", "GRANTED", "OPEN",
                           "OUTSIDE", "FREE", "QPS GRANTED"}};
    for (const DeviceUse& use : uses_in(status)) {
        Row row{use.name, use.active ? "up" : "down"};
        for (const int count : {use.contexts, use.usable, use.quotas, use.granted, use.open,
                                outside_of(use), free_of(use)}) {
            row.push_back(use.contexts > 0 ? std::to_string(count) : "-");
        }
        row.push_back(use.qps > 0 ? fmt::format("{} of {}", use.qps_granted, use.qps) : "-");
        rows.push_back(std::move(row));
    }
    return "\n" + table(rows);
}

std::string titled(std::string_view title, const std::vector<Row>& rows) {
    return rows.size() < 2 ? "" : fmt::format("\n{}:\n{}", title, table(rows));
}

std::string holdings_text(const Holdings& holdings, std::string_view remark) {
    std::vector<Row> quotas{{"JOB", "USER", "CONTEXTS", "QPS"}};
    for (const JobEntry& job : holdings.jobs) {
        quotas.push_back({std::to_string(job.job), user_name(job.uid),
                          amounts_text(job.quota.contexts), amounts_text(job.quota.qps)});
    }
    std::vector<Row> grants{{"STEP", "USER", "RANKS", "SINCE", "CONTEXTS", "QPS", "CPUS"}};
    std::vector<Row> waiters{{"STEP", "USER", "RANKS", "SINCE"}};
    for (const StepEntry& step : holdings.steps) {
        Row row{step_name(step.job, step.step), user_name(step.uid), std::to_string(step.ranks),
                local_time(step.since)};
        if (!step.waiting) {
            row.insert(row.end(), {amounts_text(step.grant.contexts), amounts_text(step.grant.qps),
                                   format_ranges(step.cpus)});
        }
        (step.waiting ? waiters : grants).push_back(std::move(row));
    }
    return titled(fmt::format("Quotas{}", remark), quotas) +
           titled(fmt::format("Grants{}", remark), grants) +
           titled(fmt::format("Waiting{}", remark), waiters);
}

std::string openers_text(const std::vector<Opener>& openers) {
    std::vector<Row> rows{{"PID", "USER", "JOB", "COMMAND"}};
    for (const Opener& opener : openers) {
        rows.push_back({std::to_string(opener.pid), user_name(opener.uid),
                        opener.job ? std::to_string(*opener.job) : "-", opener.command});
    }
    return titled("Processes with an HFI open and no grant (mpirun's use their job's quota)", rows);
}

}  // namespace

Result<Status> read_status(const Site& site) {
    Status status{site.node, site.plugstack.berth.has_value(), site.policy.in("")};
    auto devices = read_devices();
    if (!devices) return pass_on(devices);
    const auto facts = stored_facts(status.policy, *devices);
    const Amounts qps = facts ? facts->qps : query_qp_limits();
    status.devices = make_inventory(status.node, std::move(*devices), {.qps = qps}).devices;

    // Partitions can differ in mode, so both ledgers may be in use.
    for (const Mode mode : {Mode::manage, Mode::observe}) {
        Policy policy = status.policy;
        policy.mode = mode;
        auto holdings = read_ledger(ledger_folder(policy), status.devices);
        if (!holdings) return pass_on(holdings);
        (mode == Mode::observe ? status.observed : status.holdings) = std::move(*holdings);
    }
    const auto uses = uses_in(status);
    if (std::any_of(uses.begin(), uses.end(), [](const DeviceUse& use) { return use.open > 0; })) {
        status.openers = openers_without_grant();
    }
    return status;
}

std::string status_text(const Status& status) {
    const std::string state = status.loaded ? fmt::format("mode={}", name_of(status.policy.mode))
                                            : "plugstack.conf does not load Berth";
    return fmt::format("{}: {}\n", printable(status.node), state) + devices_text(status) +
           holdings_text(status.holdings, "") + holdings_text(status.observed, " (observed only)") +
           openers_text(status.openers);
}

std::string status_brief(const Status& status) {
    const auto& steps = status.holdings.steps;
    const auto waiting =
        std::count_if(steps.begin(), steps.end(), [](const auto& step) { return step.waiting; });
    std::string text;
    for (const DeviceUse& use : uses_in(status)) {
        text += fmt::format(
            "{} {} {} contexts={} quotas={} granted={} outside={} free={} qps={}/{} steps={} "
            "waiting={}\n",
            printable(status.node), printable(use.name), use.active ? "up" : "down", use.contexts,
            use.quotas, use.granted, outside_of(use), free_of(use), use.qps_granted, use.qps,
            std::ssize(steps) - waiting, waiting);
    }
    return text.empty() ? printable(status.node) + " has no fabric device\n" : text;
}

std::string status_json(const Status& status) {
    Json json = holdings_json(status.holdings);
    json.update({{"version", kOutputVersion},
                 {"node", status.node},
                 {"mode", status.loaded ? name_of(status.policy.mode) : "off"},
                 {"observed", holdings_json(status.observed)},
                 {"devices", Json::array()},
                 {"outside", Json::array()}});
    for (const DeviceUse& use : uses_in(status)) {
        json["devices"].push_back({{"name", use.name},
                                   {"active", use.active},
                                   {"contexts", use.contexts},
                                   {"usable", use.usable},
                                   {"quotas", use.quotas},
                                   {"granted", use.granted},
                                   {"open", use.open},
                                   {"outside", outside_of(use)},
                                   {"free", free_of(use)},
                                   {"qps", use.qps},
                                   {"qps_granted", use.qps_granted}});
    }
    for (const Opener& opener : status.openers) {
        json["outside"].push_back({{"pid", opener.pid},
                                   {"uid", opener.uid},
                                   {"job", opener.job ? Json(*opener.job) : Json()},
                                   {"command", opener.command}});
    }
    return to_text(json);
}

}  // namespace berth::cli

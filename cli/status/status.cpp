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

// What is neither in a grant or a claim nor open. Some of it may be promised.
int free_of(const DeviceUse& use) {
    return std::max(0, std::min(use.usable - use.granted - use.claimed, use.contexts - use.open));
}

// Granted contexts that are not open yet can hide some of these, so it is a lower bound.
int outside_of(const DeviceUse& use) {
    return std::max(0, use.open - use.granted - use.claimed);
}

enum class State { granted, claimed, waiting };

State state_of(const StepEntry& entry) {
    if (entry.waiting) return State::waiting;
    return entry.is_claim() ? State::claimed : State::granted;
}

// In the order of their numbers, but waiters in the order in which they are served.
std::vector<StepEntry> entries_in(const Holdings& holdings, State state) {
    std::vector<StepEntry> entries;
    std::copy_if(holdings.steps.begin(), holdings.steps.end(), std::back_inserter(entries),
                 [&](const StepEntry& entry) { return state_of(entry) == state; });
    const auto key = [](const StepEntry& entry) {
        return std::tuple(entry.waiting ? entry.queued_ms : 0, entry.job, entry.step, entry.launch);
    };
    std::sort(entries.begin(), entries.end(),
              [&](const StepEntry& a, const StepEntry& b) { return key(a) < key(b); });
    return entries;
}

// A job behind the gate has an entry even if it was promised nothing.
bool has_promise(const JobEntry& job) {
    return job.asked || job.quota != Resources{};
}

Json entries_json(const Holdings& holdings, State state) {
    Json list = Json::array();
    for (const StepEntry& step : entries_in(holdings, state)) {
        list.push_back({{"job", step.job},
                        {"step", step.step},
                        {"launch", step.launch},
                        {"uid", step.uid},
                        {"ranks", step.ranks},
                        {"since", step.since},
                        {"contexts", total_of(step.grant.contexts)},
                        {"qps", total_of(step.grant.qps)},
                        {"grant", step.grant},
                        {"wants", step.waiting ? step.wants : Resources{}},
                        {"cpus", step.cpus},
                        {"promised", step.promised},
                        {"lapsed", step.lapsed}});
    }
    return list;
}

Json holdings_json(const Holdings& holdings) {
    Json quotas = Json::array();
    for (const JobEntry& job : holdings.jobs) {
        if (!has_promise(job)) continue;
        quotas.push_back({{"job", job.job},
                          {"uid", job.uid},
                          {"contexts", total_of(job.quota.contexts)},
                          {"qps", total_of(job.quota.qps)},
                          {"quota", job.quota}});
    }
    return {{"quotas", quotas},
            {"steps", entries_json(holdings, State::granted)},
            {"claims", entries_json(holdings, State::claimed)},
            {"waiters", entries_json(holdings, State::waiting)}};
}

std::string devices_text(const Status& status) {
    if (status.devices.empty()) return "\nThis node has no fabric device.\n";
    std::vector<Row> rows{{"DEVICE", "PORT", "CONTEXTS", "USABLE", "HELD", "PROMISED", "GRANTED",
                           "CLAIMED", "OPEN", "OUTSIDE", "FREE", "QPS", "QPS GRANTED",
                           "QPS CLAIMED"}};
    for (const DeviceUse& use : uses_in(status)) {
        Row row{use.name, use.active ? "up" : "down"};
        for (const int count : {use.contexts, use.usable, use.quotas, use.promised, use.granted,
                                use.claimed, use.open, outside_of(use), free_of(use)}) {
            row.push_back(use.contexts > 0 ? std::to_string(count) : "-");
        }
        for (const int count : {use.qps, use.qps_granted, use.qps_claimed})
            row.push_back(use.qps > 0 ? std::to_string(count) : "-");
        rows.push_back(std::move(row));
    }
    return "\n" + table(rows);
}

std::string titled(std::string_view title, const std::vector<Row>& rows) {
    return rows.size() < 2 ? "" : fmt::format("\n{}:\n{}", title, table(rows));
}

std::string promises_text(const Holdings& holdings, std::string_view remark) {
    std::vector<Row> rows{{"JOB", "USER", "CONTEXTS"}};
    for (const JobEntry& job : holdings.jobs) {
        if (has_promise(job)) {
            rows.push_back(
                {std::to_string(job.job), user_name(job.uid), amounts_text(job.quota.contexts)});
        }
    }
    return titled(fmt::format("Promises to jobs{}", remark), rows);
}

const char* standing_of(const StepEntry& grant) {
    if (grant.lapsed) return "lapsed";
    return grant.promised ? "promised" : "granted";
}

std::string holdings_text(const Holdings& holdings, std::string_view remark) {
    std::vector<Row> grants{{"STEP", "STATE", "USER", "RANKS", "SINCE", "CONTEXTS", "QPS", "CPUS"}};
    std::vector<Row> claims{{"STEP", "LAUNCH", "USER", "RANKS", "SINCE", "CONTEXTS", "QPS"}};
    std::vector<Row> waiters{{"STEP", "LAUNCH", "USER", "RANKS", "SINCE", "CONTEXTS", "QPS"}};
    const auto row_of = [](const StepEntry& entry, std::string second) {
        const Resources& amounts = entry.waiting ? entry.wants : entry.grant;
        return Row{step_name(entry.job, entry.step),
                   std::move(second),
                   user_name(entry.uid),
                   std::to_string(entry.ranks),
                   local_time(entry.since),
                   amounts_text(amounts.contexts),
                   amounts_text(amounts.qps)};
    };
    for (const StepEntry& grant : entries_in(holdings, State::granted)) {
        grants.push_back(row_of(grant, standing_of(grant)));
        grants.back().push_back(format_ranges(grant.cpus));
    }
    for (const StepEntry& claim : entries_in(holdings, State::claimed))
        claims.push_back(row_of(claim, std::to_string(claim.launch)));
    for (const StepEntry& waiter : entries_in(holdings, State::waiting))
        waiters.push_back(row_of(waiter, waiter.is_claim() ? std::to_string(waiter.launch) : "-"));
    return promises_text(holdings, remark) + titled(fmt::format("Grants{}", remark), grants) +
           titled(fmt::format("Claims{}", remark), claims) +
           titled(fmt::format("Waiting{}", remark), waiters);
}

std::string openers_text(const std::vector<Opener>& openers) {
    std::vector<Row> rows{{"PID", "USER", "JOB", "COMMAND"}};
    for (const Opener& opener : openers) {
        rows.push_back({std::to_string(opener.pid), user_name(opener.uid),
                        opener.job ? std::to_string(*opener.job) : "-", opener.command});
    }
    return titled("Processes with an HFI open and no grant or claim", rows);
}

// The next step that needs what these hold will have it, so they are not shown.
std::set<uint32_t> ended_jobs(const Reading& reading, const Site& site) {
    const bool sees_all = ::geteuid() == 0 || !lists(site.slurm.settings, "privatedata", "jobs");
    if (reading.doubtful_jobs.empty() || !site.slurm_conf_path || !sees_all) return {};
    const auto live = ask_for_jobs_on(site.node);
    std::set<uint32_t> ended;
    for (const uint32_t job : reading.doubtful_jobs) {
        if (live && !live->contains(job)) ended.insert(job);
    }
    return ended;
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
        auto reading = Ledger(ledger_folder(policy), status.devices).read();
        if (!reading) return pass_on(reading);
        const std::set<uint32_t> ended =
            mode == Mode::observe ? reading->doubtful_jobs : ended_jobs(*reading, site);
        const auto has_ended = [&](const auto& entry) { return ended.contains(entry.job); };
        std::erase_if(reading->holdings.jobs, has_ended);
        std::erase_if(reading->holdings.steps, has_ended);
        (mode == Mode::observe ? status.observed : status.holdings) = std::move(reading->holdings);
    }
    const auto uses = uses_in(status);
    if (std::any_of(uses.begin(), uses.end(), [](const DeviceUse& use) { return use.open > 0; })) {
        status.openers = outside_openers(status.holdings);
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
    const auto count = [&](State state) { return entries_in(status.holdings, state).size(); };
    std::string text;
    for (const DeviceUse& use : uses_in(status)) {
        text += fmt::format(
            "{} {} {} contexts={} quotas={} granted={} outside={} free={} qps={}/{} steps={} "
            "waiting={} promised={} claimed={} open={} qps_claimed={} launches={}\n",
            printable(status.node), printable(use.name), use.active ? "up" : "down", use.contexts,
            use.quotas, use.granted, outside_of(use), free_of(use), use.qps_granted, use.qps,
            count(State::granted), count(State::waiting), use.promised, use.claimed, use.open,
            use.qps_claimed, count(State::claimed));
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
                                   {"promised", use.promised},
                                   {"granted", use.granted},
                                   {"claimed", use.claimed},
                                   {"open", use.open},
                                   {"outside", outside_of(use)},
                                   {"free", free_of(use)},
                                   {"qps", use.qps},
                                   {"qps_granted", use.qps_granted},
                                   {"qps_claimed", use.qps_claimed}});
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

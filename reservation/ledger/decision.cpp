#include "reservation/ledger/decision.hpp"

#include <fcntl.h>
#include <syslog.h>

#include <array>

#include "common/fd.hpp"
#include "common/file.hpp"
#include "reservation/ledger/json.hpp"
#include "reservation/planner/quota.hpp"

namespace berth {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceUse, name, active, contexts, usable, quotas, granted, open,
                                   qps, qps_granted)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Decision, time, node, job, step, run, array_task, uid, partition,
                                   nodes, ranks, quota, grant, sharers, waited_ms, limit, reason,
                                   options, verdict, devices)

namespace {

constexpr std::array kOutcomeNames{"granted",   "launcher",   "busy",      "never",
                                   "unmanaged", "fault",      "cancelled", "off",
                                   "gate",      "bad_policy", "claimed",   "lapsed"};

// The fields that a line may lack.
template <class AnyDecision, class AnyJson, class Visit>
void visit_optional_fields(AnyDecision& decision, AnyJson& line, Visit visit) {
    visit(line, "launch", decision.launch);
    visit(line, "launcher", decision.launcher);
    for (size_t i = 0; i < decision.devices.size(); ++i) {
        visit(line["devices"][i], "promised", decision.devices[i].promised);
        visit(line["devices"][i], "claimed", decision.devices[i].claimed);
        visit(line["devices"][i], "qps_claimed", decision.devices[i].qps_claimed);
    }
}

template <class Enum>
std::optional<Enum> named(const Json& name, Enum last) {
    for (int value = 0; value <= static_cast<int>(last); ++value) {
        if (name == name_of(static_cast<Enum>(value))) return static_cast<Enum>(value);
    }
    return std::nullopt;
}

}  // namespace

const char* name_of(StepOutcome outcome) {
    return kOutcomeNames[static_cast<size_t>(outcome)];
}

std::vector<DeviceUse> device_use(const std::vector<Device>& devices, const Policy& policy,
                                  const Holdings& holdings) {
    const Resources granted = holdings.granted();
    const Resources claimed = holdings.claimed();
    const Amounts promised = holdings.promised();
    const auto held = holdings.held_by_job();
    std::vector<DeviceUse> uses;
    for (const Device& device : devices) {
        DeviceUse use{.name = device.name,
                      .active = device.active,
                      .contexts = device.contexts,
                      .usable = usable_contexts(device, policy),
                      .granted = amount_on(granted.contexts, device.name),
                      .open = device.contexts - device.free,
                      .qps = usable_qps(device, policy),
                      .qps_granted = amount_on(granted.qps, device.name),
                      .promised = amount_on(promised, device.name),
                      .claimed = amount_on(claimed.contexts, device.name),
                      .qps_claimed = amount_on(claimed.qps, device.name)};
        for (const auto& [job, its] : held)
            use.quotas += amount_on(its.resources.contexts, use.name);
        uses.push_back(std::move(use));
    }
    return uses;
}

std::string to_json(const Decision& decision) {
    Json line = decision;
    visit_optional_fields(decision, line, [](Json& json, const char* name, const auto& field) {
        json[name] = field;
    });
    line["version"] = kDecisionVersion;
    line["mode"] = name_of(decision.mode);
    line["outcome"] = name_of(decision.outcome);
    line["name"] = step_name(decision.job, decision.step);
    line["contexts"] = total_of(decision.grant.contexts);
    return to_text(line);
}

Result<Decision> parse_decision(std::string_view json_line) {
    const auto read = [](const Json& line) -> Result<Decision> {
        auto decision = line.get<Decision>();
        visit_optional_fields(decision, line, [](const Json& json, const char* name, auto& field) {
            read_if_present(json, name, field);
        });
        const auto mode = named(line.at("mode"), Mode::enforce);
        const auto outcome = named(line.at("outcome"), kLastOutcome);
        if (!mode || !outcome) return fail("its mode or outcome is unknown");
        decision.mode = *mode;
        decision.outcome = *outcome;
        return decision;
    };
    return from_text(json_line, kDecisionVersion, read).and_then([](auto inner) { return inner; });
}

void log_decision(const std::string& log, const Decision& decision) {
    const std::string line = to_json(decision);
    if (!log.empty()) {
        // One write to the end of the file, so the lines of concurrent steps never mix.
        const Fd file(::open(log.c_str(),
                             O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK,
                             0644));
        if (file && write_all(file.get(), line)) return;
        ::syslog(LOG_WARNING, "%s", fail_errno("cannot write {}", log).value().message.c_str());
    }
    const bool routine =
        decision.outcome == StepOutcome::granted || decision.outcome == StepOutcome::launcher ||
        decision.outcome == StepOutcome::claimed || decision.outcome == StepOutcome::lapsed;
    ::syslog(routine ? LOG_INFO : LOG_NOTICE, "%s", line.c_str());
}

}  // namespace berth

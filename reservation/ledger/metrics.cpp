#include "reservation/ledger/metrics.hpp"

#include <array>

#include "common/file.hpp"
#include "reservation/ledger/json.hpp"

namespace berth {
namespace {

constexpr int kCountersVersion = 1;

struct Counters {
    std::map<std::string, std::map<std::string, uint64_t>> decisions;  // By mode, then outcome.
    uint64_t waited_ms = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Counters, decisions, waited_ms)

struct DeviceGauge {
    const char* name;
    const char* help;
    int DeviceUse::*value;
    int DeviceUse::*only_with;
};

constexpr auto kDeviceGauges = std::to_array<DeviceGauge>({
    {"hfi_contexts", "Contexts that the HFI has.", &DeviceUse::contexts, &DeviceUse::contexts},
    {"hfi_contexts_usable", "Contexts that jobs may have.", &DeviceUse::usable,
     &DeviceUse::contexts},
    {"hfi_contexts_quota", "Contexts that jobs hold, by a promise, a grant or a claim.",
     &DeviceUse::quotas, &DeviceUse::contexts},
    {"hfi_contexts_promised", "Contexts promised to jobs and steps, open or not.",
     &DeviceUse::promised, &DeviceUse::contexts},
    {"hfi_contexts_granted", "Contexts in steps' grants.", &DeviceUse::granted,
     &DeviceUse::contexts},
    {"hfi_contexts_claimed", "Contexts in launches' claims.", &DeviceUse::claimed,
     &DeviceUse::contexts},
    {"hfi_contexts_open", "Contexts that the driver had handed out at the last update.",
     &DeviceUse::open, &DeviceUse::contexts},
    {"verbs_qps", "Queue pairs that jobs may have.", &DeviceUse::qps, &DeviceUse::qps},
    {"verbs_qps_granted", "Queue pairs in steps' grants.", &DeviceUse::qps_granted,
     &DeviceUse::qps},
    {"verbs_qps_claimed", "Queue pairs in launches' claims.", &DeviceUse::qps_claimed,
     &DeviceUse::qps},
});

std::string heading(const char* name, const char* type, const char* help) {
    return fmt::format("# HELP berth_{0} {2}\n# TYPE berth_{0} {1}\n", name, type, help);
}

std::string device_sample(const char* name, const DeviceUse& device, int value) {
    // JSON's escapes for quotes and backslashes are Prometheus's too.
    std::string label = to_text(device.name);
    label.pop_back();
    return fmt::format("berth_{}{{device={}}} {}\n", name, label, value);
}

// How many steps, or launches, have been served, and how many wait.
std::string entry_samples(const char* name, const char* served, const Holdings& holdings,
                          bool claims) {
    std::string text;
    for (const bool waiting : {false, true}) {
        const auto count = std::count_if(
            holdings.steps.begin(), holdings.steps.end(), [&](const StepEntry& entry) {
                return entry.is_claim() == claims && entry.waiting == waiting;
            });
        text +=
            fmt::format("berth_{}{{state=\"{}\"}} {}\n", name, waiting ? "waiting" : served, count);
    }
    return text;
}

std::string metrics_text(const std::vector<DeviceUse>& devices, const Holdings& holdings,
                         Counters counters) {
    std::string text = heading("device_active", "gauge", "Whether the device has an active port.");
    for (const DeviceUse& use : devices)
        text += device_sample("device_active", use, use.active ? 1 : 0);
    for (const DeviceGauge& gauge : kDeviceGauges) {
        text += heading(gauge.name, "gauge", gauge.help);
        for (const DeviceUse& use : devices) {
            if (use.*gauge.only_with > 0) text += device_sample(gauge.name, use, use.*gauge.value);
        }
    }
    text += heading("steps", "gauge", "Steps that hold a grant, and steps that wait for one.");
    text += entry_samples("steps", "granted", holdings, false);
    text +=
        heading("launches", "gauge", "Launches that hold a claim, and those that wait for one.");
    text += entry_samples("launches", "claimed", holdings, true);
    text += heading("decisions_total", "counter", "Decisions, by mode and outcome.");
    for (const Mode mode : {Mode::observe, Mode::manage, Mode::enforce}) {
        // Every series starts at 0, or increase() would miss the first refusal.
        for (int i = 0; i <= static_cast<int>(kLastOutcome); ++i) {
            const char* outcome = name_of(static_cast<StepOutcome>(i));
            text += fmt::format("berth_decisions_total{{mode=\"{}\",outcome=\"{}\"}} {}\n",
                                name_of(mode), outcome, counters.decisions[name_of(mode)][outcome]);
        }
    }
    text += heading("wait_seconds_total", "counter", "Time that steps and launches have waited.");
    return text + fmt::format("berth_wait_seconds_total {}\n",
                              static_cast<double>(counters.waited_ms) / 1000);
}

}  // namespace

std::string metrics_lock_path(const Policy& policy) {
    return policy.state_dir + "/metrics.lock";
}

Result<> update_metrics(const Policy& policy, std::vector<Device> devices, const Decision* decision,
                        const std::function<void(std::vector<Device>&)>& refresh) {
    if (policy.metrics.empty()) return {};
    const auto lock = prepare_state_folder(policy.state_dir).and_then([&] {
        return lock_file(metrics_lock_path(policy));
    });
    if (!lock) return pass_on(lock);
    const auto holdings = read_ledger(policy.state_dir, devices);
    if (!holdings) return pass_on(holdings);
    if (refresh) refresh(devices);

    // Damaged counters start again at 0, which Prometheus takes as a reset.
    const std::string path = policy.state_dir + "/counters.json";
    Counters counters = from_text(read_regular_file(path, 1 << 20).value_or(""), kCountersVersion,
                                  [](const Json& json) { return json.get<Counters>(); })
                            .value_or(Counters{});
    Result<> counted;
    if (decision != nullptr) {
        ++counters.decisions[name_of(decision->mode)][name_of(decision->outcome)];
        counters.waited_ms += decision->waited_ms;
        Json json = counters;
        json["version"] = kCountersVersion;
        counted = replace_file(path, to_text(json), 0644);
    }
    const auto use = device_use(devices, policy, *holdings);
    const auto written = replace_file(policy.metrics, metrics_text(use, *holdings, counters), 0644);
    return written ? counted : written;
}

}  // namespace berth

#include "cli/log/report.hpp"

#include <algorithm>

#include "cli/log/decision_log.hpp"
#include "cli/output.hpp"
#include "common/text.hpp"
#include "reservation/ledger/json.hpp"

namespace berth::cli {
namespace {

// Shorter than this, it was the vote that took the time.
constexpr int kShortestWaitMs = 1000;

std::string listed(std::string_view title, std::vector<Row> rows, size_t most) {
    const size_t count = rows.size() - 1;
    if (count == 0) return "";
    rows.resize(std::min(count, most) + 1);
    return fmt::format(
        "\n{}{}:\n{}", title,
        count > most ? fmt::format(" ({} of {}; --all lists them all)", most, count) : "",
        table(rows));
}

}  // namespace

void Report::add(const Decision& decision) {
    first_ = std::min(first_, decision.time);
    last_ = std::max(last_, decision.time);
    auto& devices = peaks_[decision.node];
    for (const DeviceUse& use : decision.devices) {
        DeviceUse& peak = devices[use.name];
        peak.active = peak.active && use.active;
        for (const auto count :
             {&DeviceUse::contexts, &DeviceUse::usable, &DeviceUse::quotas, &DeviceUse::granted,
              &DeviceUse::open, &DeviceUse::qps, &DeviceUse::qps_granted}) {
            peak.*count = std::max(peak.*count, use.*count);
        }
    }
    if (decision.outcome == StepOutcome::bad_policy) {
        bad_keys_.emplace(decision.reason, decision.node);
        return;
    }
    Step& step = steps_[{decision.job, decision.step, decision.run}];
    if (is_graver(decision.outcome, step.outcome)) {
        step.time = decision.time;
        step.uid = decision.uid;
        step.mode = decision.mode;
        step.outcome = decision.outcome;
        step.reason.clear();
    }
    // A node that had room gives no reason, so the one that was short has the last word.
    if (decision.outcome == step.outcome &&
        (!decision.limit.empty() ||
         (step.reason.empty() && is_graver(step.outcome, StepOutcome::cancelled)))) {
        step.reason = decision.reason.empty() ? decision.verdict : decision.reason;
    }
    if (decision.sharers > std::max(step.sharers, 1)) step.tightest = decision.node;
    step.sharers = std::max(step.sharers, decision.sharers);
    step.waited_ms = std::max(step.waited_ms, decision.waited_ms);
    step.gated = step.gated || decision.outcome == StepOutcome::gate;
}

std::map<Mode, Report::Tally> Report::tallies() const {
    std::vector<const Steps::value_type*> latest_first;
    latest_first.reserve(steps_.size());
    for (const auto& entry : steps_) latest_first.push_back(&entry);
    std::sort(latest_first.begin(), latest_first.end(), [](const auto* a, const auto* b) {
        return std::pair(a->second.time, a->first) > std::pair(b->second.time, b->first);
    });
    std::map<Mode, Tally> tallies;
    for (const auto* entry : latest_first) {
        const Step& step = entry->second;
        Tally& tally = tallies[step.mode];
        ++tally.outcomes[step.outcome];
        tally.gated += step.gated ? 1 : 0;
        tally.waited += step.waited_ms >= kShortestWaitMs ? 1 : 0;
        tally.longest_wait_ms = std::max(tally.longest_wait_ms, step.waited_ms);
        if (is_refusal(step.outcome)) tally.refused.push_back(entry);
        if (step.outcome == StepOutcome::unmanaged) tally.unmanaged.push_back(entry);
        if (step.outcome == StepOutcome::launcher && !step.reason.empty()) {
            tally.cramped.push_back(entry);
        } else if (step.sharers > 1 && !is_graver(step.outcome, StepOutcome::granted)) {
            tally.shared.push_back(entry);
        }
    }
    return tallies;
}

std::string Report::tally_text(Mode mode, const Tally& tally, size_t most) {
    const bool observed = mode == Mode::observe;
    std::string text = fmt::format("\nSteps under mode={}{}:\n", name_of(mode),
                                   observed ? ", where Berth changed nothing" : "");
    const auto add_count = [&](long long count, std::string_view what) {
        if (count > 0) text += fmt::format("{:>8}  {}\n", count, what);
    };
    for (const auto& [outcome, count] : tally.outcomes) {
        add_count(count, phrase_for(outcome, mode));
        if (outcome == StepOutcome::launcher)
            add_count(std::ssize(tally.cramped), "  of those had more tasks than the quota holds");
    }
    add_count(std::ssize(tally.shared), observed ? "of all these would have shared contexts"
                                                 : "of all these shared contexts");
    add_count(tally.waited,
              fmt::format("of all these waited, for up to {} s", tally.longest_wait_ms / 1000));
    add_count(tally.gated, fmt::format("of all these {}", phrase_for(StepOutcome::gate, mode)));

    const auto list = [&](const char* title, const auto& steps, const char* heading, auto detail) {
        std::vector<Row> rows{{"TIME", "STEP", "USER", heading}};
        for (const auto* entry : steps) {
            const auto& [id, step] = *entry;
            // Rows that will be cut off only need to be counted.
            rows.push_back(rows.size() > most ? Row{}
                                              : Row{local_time(step.time),
                                                    step_name(std::get<0>(id), std::get<1>(id)),
                                                    user_name(step.uid), detail(step)});
        }
        text += listed(title, std::move(rows), most);
    };
    const auto why = [](const Step& step) {
        return fmt::format("{}: {}", name_of(step.outcome), step.reason);
    };
    list(observed ? "Would have been refused, or made to wait" : "Refused", tally.refused, "WHY",
         why);
    list("Without a grant", tally.unmanaged, "WHY", why);
    list("Too many tasks for the quota, so an mpirun there may fail", tally.cramped, "WHY",
         [](const Step& step) { return step.reason; });
    list(observed ? "Would have shared contexts" : "Shared contexts", tally.shared,
         "RANKS ON A CONTEXT", [](const Step& step) {
             return fmt::format("up to {}, on {}", step.sharers, step.tightest);
         });
    return text;
}

std::string Report::peaks_text(size_t most) const {
    const auto part = [](int count, int whole) { return whole > 0 ? 1.0 * count / whole : 0.0; };
    std::multimap<double, Row, std::greater<>> by_fullness;
    for (const auto& [node, devices] : peaks_) {
        for (const auto& [name, peak] : devices) {
            Row row{node, name};
            for (const int count : {peak.contexts, peak.quotas, peak.granted, peak.open}) {
                row.push_back(peak.contexts > 0 ? std::to_string(count) : "-");
            }
            row.push_back(peak.qps > 0 ? fmt::format("{} of {}", peak.qps_granted, peak.qps) : "-");
            if (!peak.active) row.emplace_back("was seen down");
            by_fullness.emplace(std::max(part(std::max(peak.granted, peak.open), peak.contexts),
                                         part(peak.qps_granted, peak.qps)),
                                std::move(row));
        }
    }
    std::vector<Row> rows{
        {"NODE", "DEVICE", "CONTEXTS", "IN QUOTAS", "GRANTED", "OPEN", "QPS GRANTED"}};
    for (auto& [fullness, row] : by_fullness) rows.push_back(std::move(row));
    return listed("Peaks, fullest device first", std::move(rows), most);
}

std::string Report::text(size_t most) const {
    if (peaks_.empty()) return "The log has no decisions.\n";
    std::string text =
        fmt::format("{} on {}, from {} to {}.\n", count_of(std::ssize(steps_), "step"),
                    count_of(std::ssize(peaks_), "node"), local_time(first_), local_time(last_));
    for (const auto& [complaint, node] : bad_keys_) {
        text += printable(fmt::format("{} complained: {}", node, complaint)) + "\n";
    }
    for (const auto& [mode, tally] : tallies()) text += tally_text(mode, tally, most);
    return text + peaks_text(most);
}

std::string Report::json() const {
    const auto list = [](const auto& steps) {
        Json json = Json::array();
        for (const auto* entry : steps) {
            const auto& [id, step] = *entry;
            json.push_back({{"job", std::get<0>(id)},
                            {"step", std::get<1>(id)},
                            {"run", std::get<2>(id)},
                            {"uid", step.uid},
                            {"time", step.time},
                            {"outcome", name_of(step.outcome)},
                            {"sharers", step.sharers},
                            {"reason", step.reason}});
        }
        return json;
    };
    Json json{{"version", kOutputVersion},
              {"steps", steps_.size()},
              {"nodes", peaks_.size()},
              {"from", peaks_.empty() ? Json() : Json(first_)},
              {"to", peaks_.empty() ? Json() : Json(last_)},
              {"bad_keys", Json::array()},
              {"modes", Json::object()},
              {"peaks", Json::array()}};
    for (const auto& [complaint, node] : bad_keys_) json["bad_keys"].push_back(complaint);
    for (const auto& [mode, tally] : tallies()) {
        Json& its = json["modes"][name_of(mode)] = {{"refused", list(tally.refused)},
                                                    {"unmanaged", list(tally.unmanaged)},
                                                    {"cramped", list(tally.cramped)},
                                                    {"shared", list(tally.shared)},
                                                    {"waited", tally.waited},
                                                    {"longest_wait_ms", tally.longest_wait_ms},
                                                    {"gated", tally.gated}};
        for (const auto& [outcome, count] : tally.outcomes)
            its["outcomes"][name_of(outcome)] = count;
    }
    for (const auto& [node, devices] : peaks_) {
        for (const auto& [name, peak] : devices) {
            json["peaks"].push_back({{"node", node},
                                     {"device", name},
                                     {"always_active", peak.active},
                                     {"contexts", peak.contexts},
                                     {"quotas", peak.quotas},
                                     {"granted", peak.granted},
                                     {"open", peak.open},
                                     {"qps", peak.qps},
                                     {"qps_granted", peak.qps_granted}});
        }
    }
    return to_text(json);
}

}  // namespace berth::cli

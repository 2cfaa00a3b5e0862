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

void merge(Summary& summary, const Decision& decision) {
    if (is_graver(decision.outcome, summary.outcome)) {
        summary.time = decision.time;
        summary.uid = decision.uid;
        summary.mode = decision.mode;
        summary.outcome = decision.outcome;
        summary.reason.clear();
    }
    const bool is_short = !decision.limit.empty();
    // A node that had room gives no reason, so the one that was short has the last word.
    if (decision.outcome == summary.outcome &&
        (is_short ||
         (summary.reason.empty() && is_graver(summary.outcome, StepOutcome::cancelled)))) {
        summary.reason = decision.reason.empty() ? decision.verdict : decision.reason;
    }
    if (decision.sharers > std::max(summary.sharers, 1)) summary.tightest = decision.node;
    summary.sharers = std::max(summary.sharers, decision.sharers);
    summary.waited_ms = std::max(summary.waited_ms, decision.waited_ms);
    summary.was_short |= is_short;
    summary.gated |= decision.outcome == StepOutcome::gate;
    summary.lapsed |= decision.outcome == StepOutcome::lapsed;
}

using Entries = std::vector<const Summaries::value_type*>;  // Latest first.

// The steps, or the launches, of one mode.
struct OutcomeCounts {
    std::map<StepOutcome, long long> outcomes;
    long long waited = 0;
    long long gated = 0;
    long long lapsed = 0;
    int longest_wait_ms = 0;
    Entries refused;
    Entries unmanaged;
    Entries cramped;  // Not declared, with more tasks than could open PSM2.
    Entries shared;   // For a step that is not declared, if each of its tasks opened PSM2.
};

std::map<Mode, OutcomeCounts> tallies_of(const Summaries& summaries) {
    Entries entries;
    entries.reserve(summaries.size());
    for (const auto& entry : summaries) entries.push_back(&entry);
    std::sort(entries.begin(), entries.end(), [](const auto* a, const auto* b) {
        return std::pair(a->second.time, a->first) > std::pair(b->second.time, b->first);
    });
    std::map<Mode, OutcomeCounts> tallies;
    for (const auto* entry : entries) {
        const Summary& summary = entry->second;
        OutcomeCounts& tally = tallies[summary.mode];
        ++tally.outcomes[summary.outcome];
        tally.gated += summary.gated ? 1 : 0;
        tally.lapsed += summary.lapsed ? 1 : 0;
        tally.waited += summary.waited_ms >= kShortestWaitMs ? 1 : 0;
        tally.longest_wait_ms = std::max(tally.longest_wait_ms, summary.waited_ms);
        if (is_refusal(summary.outcome)) tally.refused.push_back(entry);
        if (summary.outcome == StepOutcome::unmanaged) tally.unmanaged.push_back(entry);
        if (summary.outcome == StepOutcome::launcher && summary.was_short) {
            tally.cramped.push_back(entry);
        } else if (summary.sharers > 1 && !is_graver(summary.outcome, StepOutcome::granted)) {
            tally.shared.push_back(entry);
        }
    }
    return tallies;
}

std::string listed(std::string_view title, std::vector<Row> rows, size_t most) {
    const size_t count = rows.size() - 1;
    if (count == 0) return "";
    rows.resize(std::min(count, most) + 1);
    return fmt::format(
        "\n{}{}:\n{}", title,
        count > most ? fmt::format(" ({} of {}; --all lists them all)", most, count) : "",
        table(rows));
}

template <class Detail>
std::string entries_text(std::string_view title, const Entries& entries, const char* heading,
                         Detail detail, size_t most) {
    std::vector<Row> rows{{"TIME", "STEP", "USER", heading}};
    for (const auto* entry : entries) {
        const auto& [subject, summary] = *entry;
        Row& row = rows.emplace_back();
        if (rows.size() - 1 > most) continue;  // It will be cut off, and only needs to be counted.
        std::string name = step_name(subject.job, subject.step);
        if (subject.launch > 0) name += fmt::format(" launch {}", subject.launch);
        row = {local_time(summary.time), name, user_name(summary.uid), detail(summary)};
    }
    return listed(title, std::move(rows), most);
}

std::string tally_text(const char* subjects, Mode mode, const OutcomeCounts& tally, size_t most) {
    const bool observed = mode == Mode::observe;
    Entries may_share;
    Entries shared;
    for (const auto* entry : tally.shared)
        (entry->second.outcome == StepOutcome::launcher ? may_share : shared).push_back(entry);

    std::string text = fmt::format("\n{} under mode={}{}:\n", subjects, name_of(mode),
                                   observed ? ", where Berth changed nothing" : "");
    const auto add_count = [&](long long count, std::string_view what) {
        if (count > 0) text += fmt::format("{:>8}  {}\n", count, what);
    };
    for (const auto& [outcome, count] : tally.outcomes) {
        add_count(count, phrase_for(outcome, mode));
        if (outcome != StepOutcome::launcher) continue;
        add_count(std::ssize(tally.cramped), "  of those had more tasks than the contexts hold");
        add_count(std::ssize(may_share), "  of those had more tasks than contexts");
    }
    add_count(std::ssize(shared), observed ? "of all these would have shared contexts"
                                           : "of all these shared contexts");
    add_count(tally.waited,
              fmt::format("of all these waited, for up to {} s", tally.longest_wait_ms / 1000));
    add_count(tally.lapsed, fmt::format("of all these {}", phrase_for(StepOutcome::lapsed, mode)));
    add_count(tally.gated, fmt::format("of all these {}", phrase_for(StepOutcome::gate, mode)));

    const auto why = [](const Summary& summary) {
        return fmt::format("{}: {}", name_of(summary.outcome), summary.reason);
    };
    const auto shortage = [](const Summary& summary) { return summary.reason; };
    const auto sharers = [](const Summary& summary) {
        return fmt::format("up to {}, on {}", summary.sharers, summary.tightest);
    };
    text += entries_text(observed ? "Would have been refused, or made to wait" : "Refused",
                         tally.refused, "WHY", why, most);
    text += entries_text("Unmanaged", tally.unmanaged, "WHY", why, most);
    text += entries_text(observed ? "Would have shared contexts" : "Shared contexts", shared,
                         "RANKS ON A CONTEXT", sharers, most);
    text += entries_text("Too many tasks for the contexts, so an mpirun there may fail",
                         tally.cramped, "WHY", shortage, most);
    return text + entries_text("More tasks than contexts, so an mpirun there may share them",
                               may_share, "RANKS ON A CONTEXT", sharers, most);
}

Json subjects_json(const Entries& entries) {
    Json json = Json::array();
    for (const auto* entry : entries) {
        const auto& [subject, summary] = *entry;
        json.push_back({{"job", subject.job},
                        {"step", subject.step},
                        {"run", subject.run},
                        {"launch", subject.launch},
                        {"uid", summary.uid},
                        {"time", summary.time},
                        {"outcome", name_of(summary.outcome)},
                        {"sharers", summary.sharers},
                        {"reason", summary.reason}});
    }
    return json;
}

// The fields that steps and launches both have.
Json tally_json(const OutcomeCounts& tally) {
    Json json{{"outcomes", Json::object()},
              {"refused", subjects_json(tally.refused)},
              {"unmanaged", subjects_json(tally.unmanaged)},
              {"shared", subjects_json(tally.shared)},
              {"waited", tally.waited},
              {"longest_wait_ms", tally.longest_wait_ms}};
    for (const auto& [outcome, count] : tally.outcomes) json["outcomes"][name_of(outcome)] = count;
    return json;
}

}  // namespace

void Report::add(const Decision& decision) {
    first_ = std::min(first_, decision.time);
    last_ = std::max(last_, decision.time);
    peaks_.add(decision);
    if (decision.outcome == StepOutcome::bad_policy) {
        bad_keys_.emplace(decision.reason, decision.node);
        return;
    }
    Summaries& summaries = decision.launch > 0 ? launches_ : steps_;
    merge(summaries[{decision.job, decision.step, decision.run, decision.launch}], decision);
}

std::string Report::text(size_t most) const {
    if (peaks_.nodes() == 0) return "The log has no decisions.\n";
    std::string text = count_of(std::ssize(steps_), "step");
    if (!launches_.empty())
        text += fmt::format(" and {} launch{}", launches_.size(), launches_.size() > 1 ? "es" : "");
    text += fmt::format(" on {}, from {} to {}.\n",
                        count_of(static_cast<long long>(peaks_.nodes()), "node"),
                        local_time(first_), local_time(last_));
    for (const auto& [complaint, node] : bad_keys_) {
        text += printable(fmt::format("{} complained: {}", node, complaint)) + "\n";
    }
    for (const auto& [mode, tally] : tallies_of(steps_))
        text += tally_text("Steps", mode, tally, most);
    for (const auto& [mode, tally] : tallies_of(launches_))
        text += tally_text("Launches", mode, tally, most);
    return text + listed("Peaks, fullest device first", peaks_.rows(), most);
}

std::string Report::json() const {
    const bool is_empty = peaks_.nodes() == 0;
    Json json{{"version", kOutputVersion},
              {"steps", steps_.size()},
              {"launches", launches_.size()},
              {"nodes", peaks_.nodes()},
              {"from", is_empty ? Json() : Json(first_)},
              {"to", is_empty ? Json() : Json(last_)},
              {"bad_keys", Json::array()},
              {"modes", Json::object()},
              {"peaks", peaks_.json()}};
    for (const auto& [complaint, node] : bad_keys_) json["bad_keys"].push_back(complaint);
    auto steps = tallies_of(steps_);
    auto launches = tallies_of(launches_);
    for (const auto& [mode, tally] : launches) steps.try_emplace(mode);
    for (const auto& [mode, tally] : steps) {
        Json& its = json["modes"][name_of(mode)] = tally_json(tally);
        its.update({{"cramped", subjects_json(tally.cramped)},
                    {"gated", tally.gated},
                    {"lapsed", tally.lapsed},
                    {"launches", tally_json(launches[mode])}});
    }
    return to_text(json);
}

}  // namespace berth::cli

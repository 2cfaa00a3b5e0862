#include "pmi_server/node/node_values.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "pmi_server/protocol/reports.hpp"

namespace berth::pmi {

NodeValues::NodeValues(Scheduler& scheduler, Mailbox& mail, const LocalRanks& ranks,
                       std::string node, const StepSettings& settings)
    : scheduler_(scheduler),
      mail_(mail),
      ranks_(ranks),
      node_(std::move(node)),
      settings_(settings) {}

void NodeValues::put(const std::string& key, std::string value) {
    while (auto waiter = waiters_.extract(key)) waiter.mapped().done({Status::ok, value});
    values_[key] = std::move(value);
}

void NodeValues::get(int rank, const std::string& key, bool wait, OnReply done) {
    if (const auto value = lookup(values_, key)) return done({Status::ok, *value});
    if (!wait) return done({Status::not_found});
    const bool first = !waiters_.contains(key);
    Waiter& waiter = waiters_.emplace(key, Waiter{rank, std::move(done)})->second;
    if (first && settings_.stall_milliseconds > 0)
        waiter.stall =
            Alarm(scheduler_, settings_.stall_time(), [this, key] { report_stall(key); });
    if (!check_.pending()) schedule_check();
}

std::vector<RankReport> NodeValues::not_waiting() const {
    LocalRanks others = ranks_;
    for (const auto& [key, waiter] : waiters_) others.erase(waiter.rank);
    std::vector<RankReport> reports;
    for (const auto& [rank, report] : others) reports.push_back(report);
    return reports;
}

void NodeValues::schedule_check() {
    check_ = Alarm(scheduler_, kSlowWait, [this] {
        if (waiters_.empty()) return;
        const std::vector<RankReport> others = not_waiting();
        if (!std::all_of(others.begin(), others.end(), std::mem_fn(&RankReport::ended)))
            return schedule_check();
        mail_.send(mail_.hub(),
                   Notice{report(
                       fmt::format("no rank is left on {} to put the node attribute '{}'{}", node_,
                                   printable(waiters_.begin()->first), others.empty() ? "." : ":"),
                       describe_ranks(others, node_))});
        for (const auto& [key, waiter] : std::exchange(waiters_, {}))
            waiter.done({Status::peer_ended});
    });
}

void NodeValues::report_stall(const std::string& key) {
    const std::string waiter = fmt::format("a get of the node attribute '{}'", printable(key));
    mail_.send(mail_.hub(), Notice{report(stall_headline(waiter, settings_) + " one of:",
                                          describe_ranks(not_waiting(), node_))});
}

}  // namespace berth::pmi

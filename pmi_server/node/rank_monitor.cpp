#include "pmi_server/node/rank_monitor.hpp"

#include "common/text.hpp"

namespace berth::pmi {
namespace {

// After its connection has closed. A task that lasts longer is a wrapper around the rank.
constexpr std::chrono::seconds kTimeForTaskToEnd{1};

}  // namespace

RankMonitor::RankMonitor(Scheduler& scheduler, Mailbox& mail, std::string node,
                         const std::vector<int>& ranks)
    : scheduler_(scheduler), mail_(mail), node_(std::move(node)) {
    for (const int rank : ranks) ranks_[rank].rank = rank;
}

void RankMonitor::open_step(std::string name, std::optional<StepId> parent) {
    name_ = std::move(name);
    untold_parent_ = parent;
}

void RankMonitor::set_state(int rank, RankState state) {
    RankReport& report = ranks_.at(rank);
    report.state = state;
    dropouts_.erase(rank);
    if (state == RankState::dropped && !report.wait_status) {
        dropouts_[rank] =
            Alarm(scheduler_, kTimeForTaskToEnd, [this, rank] { report_death(rank); });
    }
    if (const auto parent = std::exchange(untold_parent_, std::nullopt))
        mail_.send({*parent, kHub}, ChildConnected{});
}

void RankMonitor::task_exited(int rank, int wait_status) {
    RankReport& report = ranks_.at(rank);
    if (report.wait_status) return;
    report.wait_status = wait_status;
    const bool clean = report.state == RankState::finalized ||
                       (report.state == RankState::absent && wait_status == 0);
    // One that dropped out long ago has been reported, and only a failure is news.
    const auto dropout = dropouts_.extract(rank);
    const bool known = dropout && !dropout.mapped().pending() && wait_status == 0;
    if (!clean && !known) report_death(rank);
}

void RankMonitor::end_all() {
    for (auto& [rank, report] : ranks_) report.wait_status = report.wait_status.value_or(0);
}

void RankMonitor::report_death(int rank) {
    if (name_) mail_.send(mail_.hub(), Death{*name_, node_, ranks_.at(rank)});
}

// Open MPI disconnects with a fence.
void RankMonitor::note_collective(const Group& group) {
    for (const auto& [step, ranks] : group.ranks) {
        if (group.operation == Operation::connect) connected_.insert(step);
        if (group.operation == Operation::disconnect || group.operation == Operation::fence)
            connected_.erase(step);
    }
}

// Its ranks may be awaited inside MPI, where no PMI server can end the wait.
void RankMonitor::step_gone(const StepGone& gone, bool survive) {
    if (connected_.erase(gone.step) == 0 || gone.failed_name.empty() || survive) return;
    mail_.send(mail_.hub(),
               Notice{fmt::format("ending the step, since it is connected to {}, which has failed.",
                                  printable(gone.failed_name)),
                      1});
}

}  // namespace berth::pmi

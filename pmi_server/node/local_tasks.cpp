#include "pmi_server/node/local_tasks.hpp"

#include <csignal>
#include <filesystem>

namespace berth::pmi {

LocalTasks::LocalTasks(Mailbox& mail, const LocalRanks& ranks) : ranks_(ranks) {
    mail.on<Signal>([this, &mail](const Header& header, const Signal& order) {
        mail.answer(header, {signal(order.ranks, order.number)});
    });
    mail.on<ListTasks>([this, &mail](const Header& header, ListTasks) {
        std::vector<TaskReport> tasks;
        tasks.reserve(ranks_.size());
        for (const auto& [rank, report] : ranks_)
            tasks.push_back({report, pid_of(rank), read_proc_link(rank, "exe")});
        mail.answer(header, {Status::ok, encode(tasks)});
    });
}

Status LocalTasks::signal(const RankSet& ranks, int number) const {
    Status status = Status::ok;
    for (const auto& [rank, report] : ranks_) {
        if (!ranks.contains(rank) || report.wait_status) continue;
        if (pid_of(rank) <= 0) {
            status = Status::not_found;
        } else if (::kill(pid_of(rank), number) != 0 && errno != ESRCH) {
            status = Status::invalid;
        }
    }
    return status;
}

std::string LocalTasks::read_proc_link(int rank, std::string_view name) const {
    if (pid_of(rank) <= 0 || ranks_.at(rank).wait_status) return "";
    std::error_code ignored;
    return std::filesystem::read_symlink(fmt::format("/proc/{}/{}", pid_of(rank), name), ignored);
}

}  // namespace berth::pmi

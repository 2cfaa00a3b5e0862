#include "pmi_server/hub/finished_members.hpp"

namespace berth::pmi {

FinishedMembers::FinishedMembers(Address hub, Mailbox::Transmit transmit)
    : mail_(hub, std::move(transmit)) {
    const auto reply = [this](const Header& header, const auto& request) {
        mail_.answer(header, answer(finished_.at(header.to.member), request));
    };
    mail_.on<Query>(reply);
    mail_.on<Probe>(reply);
}

void FinishedMembers::add(int member, Leave final_state) {
    for (auto& [rank, data] : final_state.data) {
        if (bytes_ + data.size() > kMaxRetainedBytes) std::string().swap(data);
        bytes_ += data.size();
    }
    finished_[member] = std::move(final_state);
}

void FinishedMembers::answer_undeliverable(const Header& header, const Message& message) {
    if (message.type == Reply::kType) return;
    const bool known = header.to.step == mail_.self().step && has(header.to.member);
    if (!known || !mail_.deliver(message)) mail_.answer(header, {Status::unreachable});
}

Reply FinishedMembers::answer(const Leave& final_state, const Query& query) const {
    const auto data = final_state.data.find(query.rank);
    if (query.subject != Query::Subject::data || data == final_state.data.end())
        return {Status::not_found};
    return {data->second.empty() ? Status::too_large : Status::ok, data->second};
}

Reply FinishedMembers::answer(const Leave& final_state, const Probe& probe) const {
    const auto completed = final_state.completed.find(probe.round.key);
    const auto needed = probe.group.ranks.find(mail_.self().step);
    std::vector<RankReport> missing;
    if (completed == final_state.completed.end() || completed->second <= probe.round.number) {
        for (const RankReport& rank : final_state.ranks) {
            if (needed != probe.group.ranks.end() && needed->second.contains(rank.rank))
                missing.push_back(rank);
        }
    }
    return {Status::ok, encode(missing)};
}

}  // namespace berth::pmi

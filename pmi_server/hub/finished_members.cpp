#include "pmi_server/hub/finished_members.hpp"

#include "pmi_server/protocol/reports.hpp"

namespace berth::pmi {

FinishedMembers::FinishedMembers(Address hub, Mailbox::Transmit transmit, size_t limit)
    : mail_(hub, std::move(transmit)), limit_(limit) {
    const auto reply = [this](const Header& header, const auto& request) {
        mail_.answer(header, answer(finished_.at(header.to.member), request));
    };
    mail_.on<Query>(reply);
    mail_.on<Probe>(reply);
    mail_.on<ListTasks>(reply);
    mail_.on<Signal>([this](const Header& header, const Signal&) { mail_.answer(header, {}); });
}

void FinishedMembers::add(int member, Leave final_state) {
    HandOver& kept = final_state.kept;
    std::erase_if(kept.data, [&](const auto& entry) {
        const auto& [rank, data] = entry;
        const bool fits = bytes_ + data.size() <= limit_;
        if (fits) {
            bytes_ += data.size();
        } else {
            kept.too_large[rank] = data.size();
        }
        return !fits;
    });
    finished_[member] = std::move(final_state);
}

void FinishedMembers::answer_undeliverable(const Header& header, const Message& message) {
    if (message.type == Reply::kType) return;
    const bool known = header.to.step == mail_.self().step && has(header.to.member);
    if (!known || !mail_.deliver(message)) mail_.answer(header, {Status::unreachable});
}

Reply FinishedMembers::answer(const Leave& final_state, const Query& query) {
    const HandOver& kept = final_state.kept;
    if (!query.wants_data()) return {Status::not_found};
    if (const auto data = kept.data.find(query.rank); data != kept.data.end()) {
        if (query.subject == Query::Subject::data) return {Status::ok, data->second};
        // Only an agent's PMIx library could add the grant.
        std::string committed = decode<RankData>(data->second).value_or(RankData()).committed;
        return {committed.empty() ? Status::not_found : Status::ok, std::move(committed)};
    }
    if (!kept.too_large.contains(query.rank)) return {Status::not_found};
    mail_.send(mail_.self(), refuse_get(query, kept.too_large.at(query.rank)));
    return {Status::too_large};
}

Reply FinishedMembers::answer(const Leave& final_state, ListTasks) const {
    std::vector<TaskReport> tasks;
    tasks.reserve(final_state.ranks.size());
    for (const RankReport& rank : final_state.ranks) tasks.push_back({rank});
    return {Status::ok, encode(tasks)};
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

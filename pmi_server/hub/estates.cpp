#include "pmi_server/hub/estates.hpp"

namespace berth::pmi {

Estates::Estates(Address hub, Mailbox::Transmit transmit) : mail_(hub, std::move(transmit)) {
    const auto reply = [this](const Header& header, const auto& request) {
        mail_.answer(header, answer(estates_.at(header.to.member), request));
    };
    mail_.on<Query>(reply);
    mail_.on<Probe>(reply);
}

void Estates::add(int member, Leave estate) {
    for (auto& [rank, data] : estate.data) {
        if (bytes_ + data.size() > kMaxEstateBytes) std::string().swap(data);
        bytes_ += data.size();
    }
    estates_[member] = std::move(estate);
}

void Estates::settle(const Header& header, const Message& message) {
    if (message.type == Reply::kType) return;
    const bool known = header.to.step == mail_.self().step && has(header.to.member);
    if (!known || !mail_.deliver(message)) mail_.answer(header, {Status::unreachable});
}

Reply Estates::answer(const Leave& estate, const Query& query) const {
    const auto data = estate.data.find(query.rank);
    if (query.subject != Query::Subject::data || data == estate.data.end())
        return {Status::not_found};
    return {data->second.empty() ? Status::too_large : Status::ok, data->second};
}

Reply Estates::answer(const Leave& estate, const Probe& probe) const {
    const auto completed = estate.completed.find(probe.round.key);
    const auto needed = probe.group.ranks.find(mail_.self().step);
    std::vector<RankReport> missing;
    if (completed == estate.completed.end() || completed->second <= probe.round.number) {
        for (const RankReport& rank : estate.ranks) {
            if (needed != probe.group.ranks.end() && needed->second.contains(rank.rank))
                missing.push_back(rank);
        }
    }
    return {Status::ok, encode(missing)};
}

}  // namespace berth::pmi

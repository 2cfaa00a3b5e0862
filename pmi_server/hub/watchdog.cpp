#include "pmi_server/hub/watchdog.hpp"

#include <algorithm>

#include "pmi_server/protocol/reports.hpp"

namespace berth::pmi {
namespace {

// With kSlowWait, these end a wait on a dead rank within four seconds.
constexpr std::chrono::seconds kProbeInterval{1};
constexpr std::chrono::seconds kTimeToGiveUp{2};
// An agent that takes longer is itself named in the report.
constexpr std::chrono::seconds kTimeToAnswer{3};

}  // namespace

Watchdog::Watchdog(Scheduler& scheduler, Mailbox& mail, Setup setup)
    : scheduler_(scheduler), mail_(mail), setup_(std::move(setup)) {
    mail.on<Waiting>([this](const Header& header, const Waiting& waiting) {
        add_waiter(header.from.member, waiting);
    });
    mail.on<WaitOver>([this](const Header& header, WaitOver over) {
        remove_waiter(header.from.member, over.round);
    });
}

void Watchdog::add_waiter(int member, const Waiting& waiting) {
    const Round round = waiting.round;
    if (waits_.empty()) setup_.on_waiting(true);
    const auto [entry, first] = waits_.try_emplace(round);
    Wait& wait = entry->second;
    wait.waiters[member];
    if (wait.failed) release(round, member);
    if (!first) return;

    wait.group = waiting.group;
    if (settings_.stall_milliseconds > 0 && !reported_.contains(round)) {
        wait.stall = Alarm(scheduler_, settings_.stall_time() - kSlowWait, [this, round] {
            waits_.at(round).answers =
                Alarm(scheduler_, kTimeToAnswer, [this, round] { report_stall(round); });
            probe_everyone(round);
        });
    }
    // The holder of a rank fails a get itself when the rank ends.
    if (wait.group.operation != Operation::get) probe_everyone(round);
}

void Watchdog::remove_waiter(int member, const Round& round) {
    const auto wait = waits_.find(round);
    if (wait == waits_.end()) return;
    wait->second.waiters.erase(member);
    if (wait->second.waiters.empty()) waits_.erase(wait);
    if (waits_.empty()) setup_.on_waiting(false);
}

void Watchdog::forget(int member) {
    std::vector<Round> rounds;
    rounds.reserve(waits_.size());
    for (const auto& [round, wait] : waits_) rounds.push_back(round);
    for (const Round& round : rounds) remove_waiter(member, round);
}

void Watchdog::probe_everyone(const Round& round) {
    Wait& wait = waits_.at(round);
    for (const auto& [step, ranks] : wait.group.ranks) {
        const Layout* layout = setup_.layout_of(step);
        if (layout == nullptr) continue;
        for (const int member : members_holding(*layout, ranks)) wait.stragglers[{step, member}];
    }
    probe(round);
}

void Watchdog::probe(const Round& round) {
    Wait& wait = waits_.at(round);
    for (auto& [address, straggler] : wait.stragglers) {
        if (std::exchange(straggler.asked, true)) continue;
        mail_.ask(address, Probe{round, wait.group},
                  [this, round, from = address](const Reply& reply) { hear(round, from, reply); });
    }
    if (wait.group.operation == Operation::get) return;
    wait.next_probe = Alarm(scheduler_, kProbeInterval, [this, round] { probe(round); });
}

void Watchdog::hear(const Round& round, const Address& from, const Reply& reply) {
    const auto entry = waits_.find(round);
    if (entry == waits_.end()) return;
    Wait& wait = entry->second;
    const auto missing =
        decode<std::vector<RankReport>>(reply.bytes).value_or(std::vector<RankReport>());
    if (missing.empty()) {
        wait.stragglers.erase(from);
    } else {
        const auto blocks_release = [](const RankReport& rank) {
            return rank.ended() && rank.state == RankState::absent;
        };
        wait.stragglers[from] = {false, describe_ranks(missing, place_of(from)),
                                 std::any_of(missing.begin(), missing.end(), blocks_release)};
    }

    std::vector<RankReport> ended;
    std::copy_if(missing.begin(), missing.end(), std::back_inserter(ended),
                 std::mem_fn(&RankReport::ended));
    std::vector<std::string> causes = describe_ranks(ended, place_of(from));
    if (!reply.ok()) causes.push_back(fmt::format("the ranks on {}: ended", place_of(from)));
    if (!causes.empty() && wait.group.operation != Operation::get &&
        !std::exchange(wait.failed, true)) {
        setup_.notify({report_failure(wait.group.operation, causes)});
        for (const auto& [member, time_left] : wait.waiters) release(round, member);
    }

    if (!wait.answers.pending()) return;
    const auto unanswered = [](const auto& straggler) { return straggler.second.asked; };
    if (std::none_of(wait.stragglers.begin(), wait.stragglers.end(), unanswered))
        report_stall(round);
}

void Watchdog::release(const Round& round, int member) {
    mail_.send({mail_.self().step, member}, Abandon{round});
    await_release(round, member);
}

// The PMIx library cannot be made to release ranks that wait for another on their own node. In a
// step that is to outlive its dead, a neighbour that is only late is worth waiting for.
void Watchdog::await_release(const Round& round, int member) {
    waits_.at(round).waiters[member] = Alarm(scheduler_, kTimeToGiveUp, [this, round, member] {
        const auto& stragglers = waits_.at(round).stragglers;
        const auto own = stragglers.find({mail_.self().step, member});
        if (settings_.survive && (own == stragglers.end() || !own->second.blocks_release))
            return await_release(round, member);
        setup_.notify({"ending the step, since its ranks would wait for ever.", 1});
    });
}

void Watchdog::report_stall(const Round& round) {
    Wait& wait = waits_.at(round);
    wait.answers.cancel();
    std::vector<std::string> lines;
    for (const auto& [address, straggler] : wait.stragglers) {
        if (straggler.asked) {
            lines.push_back(
                fmt::format("the ranks on {}: its agent does not answer", place_of(address)));
        } else {
            lines.insert(lines.end(), straggler.lines.begin(), straggler.lines.end());
        }
    }
    if (lines.empty() || wait.failed) return;
    // A later get of the same key has the same round.
    if (wait.group.operation != Operation::get) reported_.insert(round);
    std::string text =
        report(stall_headline(describe(wait.group.operation), settings_) + ":", lines);
    const auto says_the_same = [&](const auto& other) { return other.second.report == text; };
    if (std::none_of(waits_.begin(), waits_.end(), says_the_same)) setup_.report(text);
    wait.report = std::move(text);
}

std::string Watchdog::place_of(const Address& address) const {
    const Layout& layout = *setup_.layout_of(address.step);
    const std::string& node = layout.members[address.member].node;
    return address.step == mail_.self().step ? node : fmt::format("{} in {}", node, layout.name);
}

}  // namespace berth::pmi

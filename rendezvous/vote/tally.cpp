#include "rendezvous/vote/tally.hpp"

#include <algorithm>
#include <set>

#include "common/text.hpp"
#include "rendezvous/vote/wording.hpp"

namespace berth::vote {
namespace {

// With a last round, that is within what a task will wait for its verdict.
constexpr int kLongestGatheringSeconds = 420;

}  // namespace

Result<Effects> Tally::ballot(Ballot ballot) {
    if (ballot.members < 1 || ballot.members > kMaxMembers || ballot.member < 0 ||
        ballot.member >= ballot.members || (heard_anyone() && ballot.members != members_)) {
        return fail("{} votes as member {} of {}", printable(ballot.node), ballot.member,
                    ballot.members);
    }
    if (decided()) return Effects{};
    const bool first = !heard_anyone();
    if (first) {
        members_ = awaited_ = ballot.members;
        node_list_ = ballot.node_list;
        wait_seconds_ = ballot.wait_seconds;
    }
    ballot.node_list = {};
    wait_seconds_ = std::min(wait_seconds_, ballot.wait_seconds);
    pmi_ |= ballot.pmi;
    fail_closed_ |= ballot.fail_closed;

    const auto [seat, is_new] = seats_.try_emplace(ballot.member);
    Member& member = seat->second;
    if (ballot.answer == Answer::withdrawn) {
        return conclude(Command::refuse, 1,
                        {fmt::format("step {} did not start: a task on {} ended while it waited.",
                                     setup_.step_name, printable(ballot.node))});
    }
    const bool is_current = stage_ == Stage::voting && ballot.round == round_;
    if (is_new) {
        member = {ballot, false, stage_ == Stage::voting};
        // Only the first round counts on members that have not been heard yet.
        if (member.awaited && round_ > 0) ++awaited_;
    }
    if (stage_ == Stage::gathering && std::ssize(seats_) == members_) return end_gathering();
    if (!is_current || !member.awaited) return Effects{};
    member.ballot = std::move(ballot);
    stop_awaiting(member);
    if (awaited_ == 0) return count();
    Effects effects;
    if (first) {
        effects.alarms[Alarm::round] = setup_.vote_timeout;
        effects.alarms[Alarm::late] = std::chrono::milliseconds(setup_.vote_timeout) / 2;
    }
    return effects;
}

Effects Tally::ready(int member, int round) {
    const auto seat = seats_.find(member);
    if (stage_ != Stage::waiting || round != round_ || seat == seats_.end() ||
        !seat->second.awaited) {
        return {};
    }
    stop_awaiting(seat->second);
    if (awaited_ > 0) return {};
    return {.alarms = {{Alarm::retry, std::chrono::milliseconds(std::min(20 * round_, 1000))}}};
}

Effects Tally::lost(int member, const std::string& why) {
    const auto seat = seats_.find(member);
    if (decided() || seat == seats_.end() || seat->second.gone) return {};
    Ballot& ballot = seat->second.ballot;
    seat->second.gone = true;
    // Root's refusal stands on a node that has lost its agent, so the others must not start.
    if (ballot.answer == Answer::busy) {
        cut_short_ = fmt::format("{} lost its agent or keeper ({})", ballot.node, why);
        return count();
    }
    if (ballot.answer == Answer::yes) {
        ballot.answer = Answer::fault;
        ballot.reason = fmt::format("{} lost its agent ({})", ballot.node, why);
    }
    stop_awaiting(seat->second);
    const bool hopeless = pmi_ || fail_closed_;
    return (stage_ == Stage::voting ? awaited_ == 0 : hopeless) ? count() : Effects{};
}

Effects Tally::alarm(Alarm alarm) {
    if (alarm == Alarm::late) return look_for_late_nodes();
    wait_is_over_ |= alarm == Alarm::wait;
    if (alarm != Alarm::round) return stage_ == Stage::waiting ? start_round() : Effects{};
    if (stage_ != Stage::voting) return {};
    if (in_prolog_ && round_ == 0 && std::ssize(seats_) < members_) return gather();
    for (auto& [index, member] : seats_) {
        if (!member.awaited) continue;
        member.gone = true;
        if (member.ballot.answer == Answer::busy) {
            cut_short_ = fmt::format("{} stopped answering", member.ballot.node);
        } else {
            member.ballot.answer = Answer::fault;
            member.ballot.reason = fmt::format("{} did not vote within {} s", member.ballot.node,
                                               setup_.vote_timeout.count());
        }
    }
    return count();
}

// A node that has only just left its Prolog has until the next look to vote.
Effects Tally::look_for_late_nodes() {
    const bool is_first_round = stage_ == Stage::voting && round_ == 0;
    if (std::ssize(seats_) == members_ || (!is_first_round && stage_ != Stage::gathering))
        return {};
    const bool was_in_prolog = std::exchange(in_prolog_, setup_.may_be_in_prolog(silent_nodes()));
    if (is_first_round) return {};
    if ((!in_prolog_ && !was_in_prolog) || setup_.seconds_waited() >= kLongestGatheringSeconds) {
        return end_gathering();
    }
    return {.alarms = {{Alarm::late, std::chrono::milliseconds(setup_.vote_timeout) / 2}}};
}

Effects Tally::gather() {
    stage_ = Stage::gathering;
    standing_ =
        Order{.command = Command::release, .round = round_, .seconds = kLongestGatheringSeconds};
    return {.say = {fmt::format(
                "step {} waits for Slurm to start it on {}, where the Prolog may still be running.",
                setup_.step_name, printable(setup_.compress(silent_nodes())))},
            .order = standing_,
            .alarms = {{Alarm::late, std::chrono::milliseconds(setup_.vote_timeout) / 2}}};
}

Effects Tally::end_gathering() {
    wait_seconds_ =
        std::clamp(kLongestGatheringSeconds - setup_.seconds_waited(), 0, wait_seconds_);
    return start_round();
}

std::vector<std::string> Tally::silent_nodes() const {
    std::vector<std::string> silent = setup_.expand(node_list_);
    std::set<std::string> voted;
    for (const auto& [index, member] : seats_) voted.insert(member.ballot.node);
    std::erase_if(silent, [&](const std::string& node) { return voted.contains(node); });
    return silent;
}

void Tally::stop_awaiting(Member& member) {
    if (std::exchange(member.awaited, false)) --awaited_;
}

std::vector<const Ballot*> Tally::answering(Answer answer) const {
    std::vector<const Ballot*> ballots;
    for (const auto& [index, member] : seats_) {
        if (member.ballot.answer == answer) ballots.push_back(&member.ballot);
    }
    return ballots;
}

// Empty when every member has voted and none has had a fault.
std::string Tally::fault_account() const {
    if (const auto faults = answering(Answer::fault); !faults.empty()) {
        return printable(faults[0]->reason) + others_too(faults.size() - 1);
    }
    if (std::ssize(seats_) < members_) {
        const std::vector<std::string> silent = silent_nodes();
        return fmt::format(
            "{} did not vote within {} s (is the plugin loaded there, and can it reach srun?)",
            silent.empty() ? "a node" : printable(setup_.compress(silent)),
            setup_.vote_timeout.count());
    }
    for (const auto& [index, member] : seats_) {
        if (member.ballot.pmi != pmi_) {
            return fmt::format("{} has another `pmi` in plugstack.conf",
                               printable(member.ballot.node));
        }
    }
    return "";
}

// The fabric that all must turn to, if some have planned on another.
std::optional<FabricChoice> Tally::compare_fabrics() {
    if (has_compared_fabrics_ || stage_ != Stage::voting || std::ssize(seats_) < members_)
        return std::nullopt;
    has_compared_fabrics_ = true;
    std::vector<NodeOffers> nodes;
    for (const auto& [index, member] : seats_) {
        if (member.gone || !member.ballot.offers) return std::nullopt;
        nodes.push_back({member.ballot.node, *member.ballot.offers});
    }
    FabricChoice choice = choose_fabric(nodes);
    if (const std::string line = fabric_line(nodes, choice); !line.empty())
        fabric_line_ = fmt::format("step {}: {}", setup_.step_name, line);
    return choice.nodes_differ ? std::optional(std::move(choice)) : std::nullopt;
}

Effects Tally::count() {
    // First, as a node may be short only of a fabric that the step will not use.
    if (auto fabric = compare_fabrics()) {
        Effects effects = start_round();
        effects.order->fabric = std::move(fabric);
        return effects;
    }
    if (const auto never = answering(Answer::never); !never.empty()) {
        return conclude(Command::refuse, kExitNever, refusal_lines(setup_, never, members_, 0));
    }
    const std::string fault = fault_account();
    const bool lacks_pmi = pmi_ && !all_can_serve_pmi();
    if (!fault.empty() && (lacks_pmi || fail_closed_)) {
        Effects effects = conclude(Command::refuse, kExitBusy,
                                   {fault_line(setup_.step_name, fault, lacks_pmi, fail_closed_)});
        effects.order->fault = standing_->fault = true;
        return effects;
    }
    if (const auto busy = answering(Answer::busy); !busy.empty()) {
        if (!wait_is_over_ && cut_short_.empty() && wait_seconds_ > 0) return wait_for(busy);
        const auto waited = has_waited_ ? setup_.seconds_waited() : 0;
        auto lines = refusal_lines(setup_, busy, members_, wait_is_over_ ? wait_seconds_ : waited);
        if (!wait_is_over_ && !cut_short_.empty())
            lines[0] += fmt::format(" It could not go on waiting, as {}.", printable(cut_short_));
        return conclude(Command::refuse, kExitBusy, std::move(lines));
    }
    if (fault.empty()) return admit();
    const Effects effects =
        conclude(Command::unmanaged, 0, {fault_line(setup_.step_name, fault, false, false)});
    return pmi_ ? with_layout(effects) : effects;
}

Effects Tally::wait_for(const std::vector<const Ballot*>& busy) {
    stage_ = Stage::waiting;
    for (auto& [index, member] : seats_) member.awaited = member.ballot.answer == Answer::busy;
    awaited_ = static_cast<int>(busy.size());
    standing_ = Order{.command = Command::release, .round = round_, .seconds = wait_seconds_};
    Effects effects{.order = standing_};
    if (!std::exchange(has_waited_, true)) {
        effects.alarms[Alarm::wait] = std::chrono::seconds(wait_seconds_);
        effects.say = {fmt::format("step {} waits up to {} s: {}", setup_.step_name, wait_seconds_,
                                   printable(busy[0]->reason))};
    }
    return effects;
}

Effects Tally::start_round() {
    stage_ = Stage::voting;
    awaited_ = 0;
    for (auto& [index, member] : seats_) {
        member.awaited = !member.gone;
        awaited_ += member.awaited ? 1 : 0;
    }
    standing_ = Order{.command = Command::retry, .round = ++round_};
    return {.order = standing_, .alarms = {{Alarm::round, setup_.vote_timeout}}};
}

Effects Tally::admit() {
    Effects effects = conclude(Command::admit, 0, {});
    for (std::string& line : admission_lines(setup_, answering(Answer::yes)))
        effects.say.push_back(std::move(line));
    return with_layout(std::move(effects));
}

// A node that cannot use its ledger still has its agent.
bool Tally::all_can_serve_pmi() const {
    return std::ssize(seats_) == members_ &&
           std::all_of(seats_.begin(), seats_.end(), [](const auto& seat) {
               return !seat.second.gone && seat.second.ballot.pmi;
           });
}

Effects Tally::with_layout(Effects effects) {
    std::set<int> components;
    for (const auto& [index, member] : seats_) components.insert(member.ballot.component);
    standing_->step_name = setup_.step_name;
    standing_->universe_size = setup_.universe_size;
    standing_->components.assign(components.begin(), components.end());
    effects.order = standing_;
    return effects;
}

Effects Tally::conclude(Command command, int exit_code, std::vector<std::string> lines) {
    stage_ = Stage::decided;
    standing_ = Order{
        .command = command, .round = round_, .exit_code = exit_code, .message = join(lines, " ")};
    if (!fabric_line_.empty()) lines.insert(lines.begin(), fabric_line_);
    const bool all_hear = std::ssize(seats_) == members_ &&
                          std::none_of(seats_.begin(), seats_.end(),
                                       [](const auto& seat) { return seat.second.gone; });
    return {.say = std::move(lines),
            .order = standing_,
            .kill_step = command == Command::refuse && !all_hear};
}

}  // namespace berth::vote

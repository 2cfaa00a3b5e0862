// srun's side of the vote, with no I/O and no clock: events go in, and effects come out.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>

#include "rendezvous/vote/messages.hpp"

namespace berth::vote {

struct TallySetup {
    std::string step_name;
    int universe_size = 0;
    std::chrono::seconds vote_timeout{20};
    bool verbose = false;
    // The names in a node list, and the reverse.
    std::function<std::vector<std::string>(const std::string&)> expand;
    std::function<std::string(const std::vector<std::string>&)> compress;
    // Whether one of these nodes, which have not voted, may be running the site's Prolog still.
    std::function<bool(const std::vector<std::string>&)> may_be_in_prolog = [](const auto&) {
        return false;
    };
    std::function<int()> seconds_waited = [] { return 1; };  // Since the launch, and at least 1.
};

enum class Alarm {
    round,  // vote_timeout after the round's first ballot, or after the call to vote again.
    late,   // Every half of that, while some node has not voted at all.
    wait,   // The step has waited as long as it may.
    retry,  // After a random pause, so that two steps that block each other fall out of step.
};

struct Effects {
    std::vector<std::string> say;
    std::optional<Order> order;                         // For every member that has voted.
    std::map<Alarm, std::chrono::milliseconds> alarms;  // Each replaces the one before.
    // Some node's tasks cannot be told of the refusal, and may be running.
    bool kill_step = false;
};

class Tally {
  public:
    explicit Tally(TallySetup setup) : setup_(std::move(setup)) {}

    // Fails on a ballot that cannot belong to this step.
    Result<Effects> ballot(Ballot ballot);
    Effects ready(int member, int round);
    Effects lost(int member, const std::string& why);
    Effects alarm(Alarm alarm);

    // The last order, for a member that votes late.
    const std::optional<Order>& standing_order() const { return standing_; }
    bool decided() const { return stage_ == Stage::decided; }
    bool uses_pmi() const { return pmi_; }
    int members() const { return members_; }
    bool heard_anyone() const { return !seats_.empty(); }

  private:
    // Nobody holds anything while the step is `waiting` for room, or `gathering` its late nodes.
    enum class Stage { voting, waiting, gathering, decided };
    struct Member {
        Ballot ballot;
        bool gone = false;
        bool awaited = false;  // In this round: its ballot or, while waiting, its word of room.
    };

    void stop_awaiting(Member& member);
    Effects count();
    std::optional<FabricChoice> compare_fabrics();
    Effects start_round();
    Effects wait_for(const std::vector<const Ballot*>& busy);
    Effects look_for_late_nodes();
    Effects gather();
    Effects end_gathering();
    std::vector<std::string> silent_nodes() const;
    Effects admit();
    bool all_can_serve_pmi() const;
    Effects with_layout(Effects effects);
    Effects conclude(Command command, int exit_code, std::vector<std::string> lines);
    std::vector<const Ballot*> answering(Answer answer) const;
    std::string fault_account() const;

    TallySetup setup_;
    std::map<int, Member> seats_;
    int members_ = 0;
    int awaited_ = 0;
    int round_ = 0;
    Stage stage_ = Stage::voting;
    std::string node_list_;
    int wait_seconds_ = 0;
    bool pmi_ = false;
    bool fail_closed_ = false;
    bool in_prolog_ = false;  // At the last look.
    bool has_waited_ = false;
    bool wait_is_over_ = false;
    std::string cut_short_;  // Why the wait ended before its time.
    bool has_compared_fabrics_ = false;
    std::string fabric_line_;
    std::optional<Order> standing_;
};

}  // namespace berth::vote

// Looks into the waits that agents report as slow. It asks the members that have not arrived who is
// missing, again and again, and so learns both whom to name when the wait stalls and when it can
// never end because a rank has. While nobody waits, it does nothing. No I/O.
#pragma once

#include <set>

#include "pmi_server/protocol/alarm.hpp"
#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

class Watchdog {
  public:
    struct Setup {
        std::function<const Layout*(StepId)> layout_of;
        std::function<void(bool)> on_waiting;  // Whether anyone is waiting.
        std::function<void(const Notice&)> notify;
        std::function<void(const std::string&)> report;  // Said even if it has been said before.
    };
    Watchdog(Scheduler& scheduler, Mailbox& mail, Setup setup);

    void configure(const StepSettings& settings) { settings_ = settings; }

    // The member has left, and waits for nothing more.
    void forget(int member);

  private:
    struct Straggler {
        bool asked = false;  // And has not answered yet.
        std::vector<std::string> lines;
        bool blocks_release = false;  // One of its ranks has ended, and never connected.
    };
    struct Wait {
        Group group;
        std::map<int, Alarm> waiters;  // Each with the time left to give up, once told to.
        std::map<Address, Straggler> stragglers;
        Alarm next_probe, stall, answers;
        bool failed = false;
        std::string report;  // Once it has stalled.
    };

    void add_waiter(int member, const Waiting& waiting);
    void remove_waiter(int member, const Round& round);
    void probe_everyone(const Round& round);
    void probe(const Round& round);
    void hear(const Round& round, const Address& from, const Reply& reply);
    void release(const Round& round, int member);
    void await_release(const Round& round, int member);
    void report_stall(const Round& round);
    std::string place_of(const Address& address) const;

    Scheduler& scheduler_;
    Mailbox& mail_;
    Setup setup_;
    StepSettings settings_;
    std::map<Round, Wait> waits_;
    std::set<Round> reported_;
};

}  // namespace berth::pmi

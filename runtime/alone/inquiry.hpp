// One report of a stall for a whole launch, from endpoints that opened alone. No I/O.
//
// An endpoint that has waited too long asks a few ranks below its own. If one of them is waiting
// too, it leaves the report to that one. Otherwise it asks every peer that it has, and every peer
// that their answers wait for. Only a process that is calling the library answers, so those that
// stay silent are the ones to name. Every address here is a contact_of() one, so no datagram lets
// anybody send messages to an endpoint.
#pragma once

#include <functional>
#include <map>

#include "runtime/alone/peer_table.hpp"

namespace berth::runtime {

inline bool names_a_peer(const std::vector<int>& awaited) {
    return std::ranges::any_of(awaited, [](int peer) { return peer > 0; });
}

class Inquiry {
  public:
    using Clock = transport::Clock;
    static constexpr size_t kMaxDatagramBytes = 1024;

    struct Links {
        std::function<void(const AloneAddress& to, std::string_view datagram)> send;
        std::function<std::vector<int>()> awaited_peers;
        std::function<void(const std::string& text)> report;
    };

    Inquiry(const PeerTable& table, Clock::duration stall, Links links);

    // `waited` is how long this endpoint's caller has been polling in vain.
    void take(std::string_view datagram, Clock::duration waited);
    void tick(Clock::time_point now, Clock::duration waited);
    bool is_asking() const { return phase_ != Phase::kQuiet; }

  private:
    enum class Phase { kQuiet, kAskingLower, kAskingAll };
    enum class State { kUnasked, kSilent, kBusy, kWaiting };

    struct Asked {
        AloneAddress address;
        State state = State::kUnasked;
    };

    AloneAddress contact(int peer) const { return contact_of(table_.address(peer)); }
    bool comes_first(const AloneAddress& other) const;
    bool is_long(Clock::duration waited) const {
        return stall_ != Clock::duration::zero() && waited >= stall_ / 2;
    }
    void begin(Phase phase, Clock::time_point now);
    void list(const AloneAddress& address);
    void list_lower_ranks();
    void ask_some(Clock::time_point now);
    void end(Clock::duration waited);
    std::string verdict(Clock::duration waited) const;

    const PeerTable& table_;
    AloneAddress own_;
    Clock::duration stall_;
    Clock::duration grace_;  // For an answer.
    Links links_;

    Phase phase_ = Phase::kQuiet;
    Clock::duration report_after_;
    std::vector<Asked> asked_;
    std::map<uint64_t, size_t> places_;  // In asked_, by secret.
    size_t cursor_ = 0;
    bool another_awaits_a_peer_ = false;
    int rounds_ = 0;  // Since anyone was first asked.
    Clock::time_point next_round_;
};

}  // namespace berth::runtime

#include "runtime/alone/inquiry.hpp"

#include <algorithm>

#include "common/text.hpp"

namespace berth::runtime {
namespace {

using namespace std::chrono_literals;

// Their answers fit a socket's buffer.
constexpr int kQuestionsPerTick = 64;
// A grace is spent in this many rounds of asking, as datagrams may be lost.
constexpr int kRounds = 8;
constexpr size_t kMaxAwaitedInAnswer = 8;

struct Datagram {
    uint64_t secret = 0;  // The receiver's.
    bool is_question = false;
    bool is_waiting = false;  // The sender, and long enough to report it soon.
    PackedAddress sender{};
    std::vector<PackedAddress> awaited;
    BERTH_FIELDS(secret, is_question, is_waiting, sender, awaited)
};

}  // namespace

Inquiry::Inquiry(const PeerTable& table, Clock::duration stall, Links links)
    : table_(table),
      own_(contact(0)),
      stall_(stall),
      grace_(std::clamp<Clock::duration>(stall / 4, 1s, 5s)),
      links_(std::move(links)),
      report_after_(stall) {}

// Ranks of two launches may have one number.
bool Inquiry::comes_first(const AloneAddress& other) const {
    return std::pair(other.rank, other.secret) < std::pair(own_.rank, own_.secret);
}

void Inquiry::take(std::string_view bytes, Clock::duration waited) {
    const auto datagram = decode<Datagram>(bytes);
    if (!datagram || datagram->secret != own_.secret) return;
    const auto sender = unpack(view(datagram->sender));
    if (!sender) return;
    if (datagram->is_question) {
        Datagram answer{sender->secret, false, is_long(waited), pack(own_)};
        for (const int peer : links_.awaited_peers()) {
            if (answer.awaited.size() == kMaxAwaitedInAnswer) break;
            if (peer > 0) answer.awaited.push_back(pack(contact(peer)));
        }
        links_.send(*sender, encode(answer));
    }
    if (datagram->is_waiting && comes_first(*sender) && is_long(waited)) {
        if (is_asking() || datagram->is_question) end(std::max(waited, stall_));
        return;
    }
    const auto place = places_.find(sender->secret);
    // A question does not say whom its sender awaits, so that one must still be asked.
    if (datagram->is_question || place == places_.end()) return;
    asked_[place->second].state = datagram->is_waiting ? State::kWaiting : State::kBusy;
    if (phase_ != Phase::kAskingAll) return;
    another_awaits_a_peer_ |= !datagram->awaited.empty();
    for (const PackedAddress& packed : datagram->awaited) {
        if (const auto awaited = unpack(view(packed))) list(*awaited);
    }
}

void Inquiry::tick(Clock::time_point now, Clock::duration waited) {
    if (stall_ == 0s) return;
    if (!is_long(waited)) return end(0s);
    if (phase_ == Phase::kQuiet) {
        if (waited < report_after_) return;
        begin(Phase::kAskingLower, now);
    }
    if (now < next_round_) return;
    const auto is_open = [](const Asked& each) { return each.state <= State::kSilent; };
    if (cursor_ != 0 || (rounds_ < kRounds && std::ranges::any_of(asked_, is_open)))
        return ask_some(now);
    if (phase_ == Phase::kAskingLower) return begin(Phase::kAskingAll, now);
    if (const std::string text = verdict(waited); !text.empty()) links_.report(text);
    end(waited);
}

void Inquiry::begin(Phase phase, Clock::time_point now) {
    phase_ = phase;
    asked_.clear();
    places_.clear();
    cursor_ = 0;
    another_awaits_a_peer_ = false;
    next_round_ = now;
    if (phase == Phase::kAskingLower) return list_lower_ranks();
    for (int peer = 1; peer < table_.size(); ++peer) list(contact(peer));
}

// Every endpoint of the launch keeps the same schedule, whichever of them spoke.
void Inquiry::end(Clock::duration waited) {
    for (report_after_ = stall_; report_after_ <= waited;) report_after_ *= 2;
    if (std::exchange(phase_, Phase::kQuiet) == Phase::kQuiet) return;
    asked_ = {};
    places_.clear();
}

void Inquiry::list(const AloneAddress& address) {
    if (address.secret == own_.secret || !address.place || address.rank == AloneAddress::kNoRank ||
        asked_.size() >= PeerTable::kMaxPeers ||
        !places_.try_emplace(address.secret, asked_.size()).second) {
        return;
    }
    asked_.push_back({address});
    rounds_ = 0;
}

// The nearest, the second, the fourth and so on, so that no rank is asked by many.
void Inquiry::list_lower_ranks() {
    std::vector<std::pair<int, int>> lower;
    for (int peer = 1; peer < table_.size(); ++peer) {
        if (const AloneAddress each = contact(peer); comes_first(each))
            lower.emplace_back(each.rank, peer);
    }
    std::ranges::sort(lower, std::greater());
    for (size_t nth = 1; nth <= lower.size(); nth *= 2) list(contact(lower[nth - 1].second));
    if (!lower.empty()) list(contact(lower.back().second));
}

void Inquiry::ask_some(Clock::time_point now) {
    for (int sent = 0; sent < kQuestionsPerTick && cursor_ < asked_.size(); ++cursor_) {
        Asked& each = asked_[cursor_];
        if (each.state > State::kSilent) continue;
        each.state = State::kSilent;
        links_.send(each.address, encode(Datagram{each.address.secret, true, true, pack(own_)}));
        ++sent;
    }
    if (cursor_ < asked_.size()) return;
    cursor_ = 0;
    ++rounds_;
    next_round_ = now + grace_ / kRounds;
}

std::string Inquiry::verdict(Clock::duration waited) const {
    std::map<State, std::vector<AloneAddress>> found;
    for (const Asked& each : asked_) found[each.state].push_back(each.address);
    const auto others = static_cast<long long>(found[State::kWaiting].size());
    const std::string start =
        fmt::format("{} {} waited {} s", table_.name({0}),
                    others == 0 ? "has" : "and " + count_of(others, "other") + " have",
                    std::chrono::floor<std::chrono::seconds>(waited).count());
    if (const auto& silent = found[State::kSilent]; !silent.empty())
        return fmt::format("{}. Not communicating: {}.", start, table_.name_ranked(silent));

    std::vector<int> awaited = links_.awaited_peers();
    std::erase(awaited, transport::kAnySource);
    if (const auto& busy = found[State::kBusy]; !busy.empty()) {
        // An idle worker of a launch that is getting on is no stall.
        return awaited.empty() ? ""
                               : fmt::format("{}. Busy with other messages: {}.", start,
                                             table_.name_ranked(busy));
    }
    if (others == 0) return awaited.empty() ? "" : start + " for " + table_.name(awaited);
    // Ranks that compute, and now and then probe, look no different.
    if (awaited.empty() && !another_awaits_a_peer_) return "";
    return start + ". They may all be waiting for each other." +
           (awaited.empty() ? "" : " The first waits for " + table_.name(awaited) + ".");
}

}  // namespace berth::runtime

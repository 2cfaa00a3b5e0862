// How two ranks open and close a connection, as a pure function. Its signals travel on the control
// channel, once and in order, so it needs no timer.
//
// Both sides act alike, which makes a simultaneous connect the ordinary case: each offers a queue
// pair, joins it to the other's and says that it is ready. Each ends every attempt with exactly one
// kClose, which is also how it refuses, and destroys its queue pair only after the other's. Signals
// of one attempt therefore never reach the next.
#pragma once

#include <cstdint>

namespace berth::transport::verbs {

enum class Phase : uint8_t {
    kIdle,
    kOffered,    // It has offered, and awaits the peer's offer.
    kJoining,    // It can receive, and awaits the peer's kReady.
    kOpen,       // Only in this phase does it post work.
    kFinishing,  // The peer has closed. This side's RDMA writes must end first.
    kClosing,    // It has closed, and awaits the peer's kClose.
};

enum class Event : uint8_t {
    kStart,         // A queue pair has been made, of this side's own accord.
    kOfferTaken,    // The peer has offered, and a queue pair is joined to its own.
    kOfferRefused,  // The peer has offered, and no queue pair could be made or joined.
    kReady,
    kClose,
    kQuiet,  // No RDMA write of this side's is in flight.
    kEnd,    // It is evicted or broken, with no RDMA write in flight.
};

struct Step {
    Phase phase;
    bool send_offer = false;
    bool send_ready = false;
    bool send_close = false;
    bool destroy = false;
};

struct Rule {
    Phase phase;
    Event event;
    Step step;
};

// clang-format off
inline constexpr Rule kHandshake[] = {
    {Phase::kIdle,      Event::kStart,        {.phase = Phase::kOffered,   .send_offer = true}},
    {Phase::kIdle,      Event::kOfferTaken,   {.phase = Phase::kJoining,   .send_offer = true,
                                                                           .send_ready = true}},
    {Phase::kIdle,      Event::kOfferRefused, {.phase = Phase::kClosing,   .send_close = true}},
    {Phase::kOffered,   Event::kOfferTaken,   {.phase = Phase::kJoining,   .send_ready = true}},
    {Phase::kOffered,   Event::kOfferRefused, {.phase = Phase::kClosing,   .send_close = true}},
    {Phase::kOffered,   Event::kClose,        {.phase = Phase::kFinishing}},
    {Phase::kJoining,   Event::kReady,        {.phase = Phase::kOpen}},
    {Phase::kJoining,   Event::kClose,        {.phase = Phase::kFinishing}},
    {Phase::kOpen,      Event::kClose,        {.phase = Phase::kFinishing}},
    {Phase::kOpen,      Event::kEnd,          {.phase = Phase::kClosing,   .send_close = true}},
    {Phase::kFinishing, Event::kQuiet,        {.phase = Phase::kIdle,      .send_close = true,
                                                                           .destroy = true}},
    {Phase::kClosing,   Event::kClose,        {.phase = Phase::kIdle,      .destroy = true}},
};
// clang-format on

// An event with no rule changes nothing.
constexpr Step next_step(Phase phase, Event event) {
    for (const Rule& rule : kHandshake) {
        if (rule.phase == phase && rule.event == event) return rule.step;
    }
    return {phase};
}

}  // namespace berth::transport::verbs

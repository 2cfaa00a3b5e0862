// What each task is told to start with, and the log's account of a step that has no grant.
#pragma once

#include "reservation/environment/networks.hpp"
#include "spank/keeper/booking.hpp"

namespace berth::keeper {

// For task `index` of a step with no grant. It is told nothing unless the user asked for something
// that it does not get, or Berth has had a fault.
spank::Start launcher_start(const Step& step, const Booking::Capped& capped, int index);
std::vector<std::string> launcher_lines(const Step& step, const Booking::Capped& capped,
                                        const spank::Hello& task);
Decision launcher_decision(const Step& step, const Booking::Capped& capped);

spank::Start rank_start(const Step& step, const Grant& grant, const spank::Hello& task);

// Without what the step's environment has chosen. `grant` is null for a task that has none.
NetworkAdvice network_advice(const Step& step, const RankGrant* grant, int index);

}  // namespace berth::keeper

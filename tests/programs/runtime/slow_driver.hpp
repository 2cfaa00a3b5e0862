// What slow_driver.cpp has seen.
#pragma once

namespace berth::testing {

inline int contexts_asked_for = 0;

}  // namespace berth::testing

// The variables with which --berth-fabric puts each MPI on Berth's libfabric provider.
#pragma once

#include "reservation/environment/exports.hpp"

namespace berth {

inline constexpr const char* kProviderName = "berth";
inline constexpr const char* kProviderFile = "libberth-fi.so";

// `user` is the environment without Berth's own variables. These win over all other exports.
Exports provider_exports(const Environment& user);

// `user` as those leave it, which is what the step is planned for.
Environment on_provider(Environment user);

// "NAME=VALUE" for the first variable of a rank that would keep its MPI off the provider, or just
// "NAME" if it is that variable's absence that would. That MPI reads libfabric's variables, and
// those that begin with `prefix`.
std::optional<std::string> setting_against_provider(const Environment& rank,
                                                    std::string_view prefix);

// Likewise, for one with which Open MPI opens the provider and may still send its messages over
// another transport.
std::optional<std::string> setting_around_provider(const Environment& rank,
                                                   std::string_view prefix);

// Likewise, for a tuning that is meant for another provider, and by which MPI can fail on this one.
std::optional<std::string> harmful_tuning(const Environment& rank, std::string_view prefix);

}  // namespace berth

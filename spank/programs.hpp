// Where Berth's helper programs are, and the environment that they run in.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "common/environment.hpp"
#include "common/result.hpp"

namespace berth::spank {

// berth-keeper, found from where the plugin is, so that a build tree or a moved prefix works.
Result<std::string> find_keeper();

// In the keeper: berth-agent or berth-probe.
std::string program_beside_this(const char* name);

// The folder of the claim hook, which is in that of `program`.
Result<std::string> find_hook_beside(const std::string& program);

// The folder of Berth's libfabric provider, found as the keeper is.
Result<std::string> find_provider_folder();

// Beside the keeper: the library that --berth-fabric preloads.
inline constexpr const char* kWitnessFile = "libberth-witness.so";

// What the helpers need of slurmd's own environment. Nothing of a user's is in it.
Environment helper_environment();

// What berth-probe answers to `words`, for the plugin.
Result<std::string> ask_probe(std::vector<std::string> words, std::chrono::seconds timeout);

}  // namespace berth::spank

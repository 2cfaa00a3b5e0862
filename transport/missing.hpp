// Names the ranks that a wait depends on, for a person.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace berth::transport {

// "ranks 3-4 on n0, rank 9 on n1". It stops after a few nodes, so the line stays short in any job.
// kAnySource is "any rank". A node with no name is left out.
std::string name_ranks(std::vector<int> ranks, const std::function<std::string(int)>& node_of,
                       std::string_view noun = "rank");

// Writes "berth: TEXT" to stderr as one line, and any advice as a second, in one call.
void tell_user(const std::string& text, const std::string& advice = {});

}  // namespace berth::transport

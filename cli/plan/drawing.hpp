// A node as text: its sockets, cores, GPUs and devices, and where a grant puts each rank.
#pragma once

#include <string>
#include <vector>

#include "reservation/inventory/inventory.hpp"
#include "reservation/planner/grant.hpp"

namespace berth::cli {

// The GPUs of each rank, in local order. Empty if they use none.
using RankGpus = std::vector<std::vector<int>>;

bool uses_hfi(const RankGrant& rank, const Device& device);

// Which of the step's contexts on its HFI a rank opens. With several endpoints, the first.
int context_of(const Grant& grant, size_t local_index);

// `numbers` are the ranks' numbers in local order. Without a grant the node is drawn empty.
std::string draw_node(const Inventory& inventory, const Grant* grant,
                      const std::vector<int>& numbers, const RankGpus& gpus);

}  // namespace berth::cli

// Deals ranks to devices: each to its nearest, spilling over when that one is full.
#pragma once

#include <vector>

namespace berth {

// distances[rank][device]. Less is nearer.
using Distances = std::vector<std::vector<int>>;

// How many ranks each device would get if none were full. Ties go to the emptier device.
std::vector<int> demand_for(const Distances& distances, size_t devices);

// The device of each rank. Device d gets from least[d] to most[d] ranks, which must be possible.
std::vector<int> seat_ranks(const Distances& distances, const std::vector<int>& least,
                            const std::vector<int>& most);

}  // namespace berth

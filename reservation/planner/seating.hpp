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

// How many rails devices with these `places` can give to `ranks` ranks, which need different ones.
long long rails_in(const std::vector<int>& places, int ranks);

// The `rails` nearest devices of each rank, nearest first. Devices that are equally near share the
// ranks evenly, and the odd rank goes to the one with least `other_load`. Device d gets at most
// most[d] ranks, and rails_in(most) must suffice.
std::vector<std::vector<int>> seat_on_rails(const Distances& distances, int rails,
                                            const std::vector<int>& most,
                                            const std::vector<int>& other_load);

}  // namespace berth

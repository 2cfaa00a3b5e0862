// What each variable in the table of exports.cpp is computed from, and what it comes to.
#pragma once

#include <variant>
#include <vector>

#include "reservation/environment/opx_settings.hpp"
#include "reservation/environment/psm2_settings.hpp"

namespace berth::variables {

// What the table needs to know of a rank or a launcher.
struct Subject {
    const Environment& user;
    Psm2Settings psm2;
    OpxSettings opx;
    bool hfi = false;  // The node has one.
    int cap = 0;       // Contexts on each HFI that it uses.
    int ranks = 0;     // That use those contexts.
    int endpoints = 1;
    bool is_private = false;  // There are contexts enough for every endpoint.
    bool several_hfis = false;
    std::vector<int> units;  // Empty: libpsm2 may choose.
    bool by_socket = false;
    int port = 0;              // 0: OPX may choose.
    std::optional<int> index;  // Among those ranks. What only starts ranks has none.
    std::string key;
    std::optional<int> qps;  // Only when they are fewer than a queue pair for each peer takes.
    std::optional<int> largest_mesh;  // For a launcher, whose count of ranks is not known yet.
    bool bound = false;
    bool oversubscribed = false;
    bool several_nodes = false;
    bool deferred = false;  // It may claim contexts later, though it has no cap.
    bool wants_none = false;
    bool fits_twice = false;

    bool opens() const { return hfi && cap > 0; }
    bool shares() const { return opens() && !is_private; }
};

struct Leave {};
struct Remove {};
using Value = std::variant<Leave, Remove, std::string>;

inline Value only_if(bool condition, std::string value) {
    if (!condition) return Leave{};
    return value;
}

}  // namespace berth::variables

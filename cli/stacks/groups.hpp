// Ranks that are in the same place. Pure functions.
//
// A rank's place is its stack from `main` to its call of MPI, or all of it if there is none. What
// lies deeper differs from moment to moment between ranks that poll in one barrier.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/codec.hpp"

namespace berth::stacks {

// `mpi` is any library in which a rank waits for other ranks, libberth too.
enum class Origin : uint8_t { other, program, mpi };
bool is_mpi_library(std::string_view path);

struct Frame {
    std::string name;
    Origin origin = Origin::other;
    BERTH_FIELDS(name, origin)
};

// Room for most C++ templates. A longer name is cut, and ends in "...".
inline constexpr size_t kMaxNameBytes = 256;

// The function as its source names it: demangled, with no parameters, version or clone's suffix.
std::string function_name(const std::string& symbol);

// Of groups of one size, those of an earlier state are listed first.
enum class State : uint8_t {
    exited,
    unknown,  // Its node did not answer, or it is among those that hide their numbers.
    starting,
    unreadable,
    stopped,
    uninterruptible,
    running,  // Or asleep, in the ordinary way.
};

// Why a stack is unreadable.
enum class Obstacle : uint8_t {
    none,
    yama_descendants,  // kernel.yama.ptrace_scope is 1,
    yama_admin,        // 2,
    yama_never,        // or 3.
    not_dumpable,
    traced,
    denied,
    timeout,
    other,
};

// What was seen of one rank.
struct Stack {
    State state = State::running;
    std::vector<Frame> frames;  // Outermost first.
    Obstacle obstacle = Obstacle::none;
    std::string detail;  // For Obstacle::other.
    BERTH_FIELDS(state, frames, obstacle, detail)
};

// The index of the frame by which the program entered MPI, unless MPI has called it back since.
std::optional<size_t> call_of_mpi(const std::vector<Frame>& frames);

struct Group {
    State state = State::running;
    Obstacle obstacle = Obstacle::none;
    std::string detail;
    std::vector<std::string> place;   // Outermost first.
    bool in_mpi = false;              // The place ends in a call of MPI.
    std::vector<std::string> inside;  // The deeper frames, as far as all the ranks share them.
    std::vector<int> ranks;
    int unnumbered = 0;  // Further ranks, whose numbers could not be read.
    std::vector<std::string> nodes;
    BERTH_FIELDS(state, obstacle, detail, place, in_mpi, inside, ranks, unnumbered, nodes)

    size_t size() const { return ranks.size() + static_cast<size_t>(unnumbered); }
};

Group group_of(const Stack& stack, std::optional<int> rank, const std::string& node);

// Joins the groups of one state and place, and lists the smallest first.
std::vector<Group> merged(std::vector<Group> groups);

}  // namespace berth::stacks

// What the tests of `berth stacks` share.
#pragma once

#include <gmock/gmock.h>

#include "cli/stacks/groups.hpp"
#include "common/text.hpp"

namespace berth::stacks {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Outermost first. A name that starts with + is in MPI's library, and one with - in another.
inline Stack stack_of(std::string_view names, State state = State::running) {
    Stack stack{state};
    for (const std::string_view name : split(names, " ")) {
        const Origin origin = name[0] == '+'   ? Origin::mpi
                              : name[0] == '-' ? Origin::other
                                               : Origin::program;
        stack.frames.push_back(
            {std::string(name.substr(origin == Origin::program ? 0 : 1)), origin});
    }
    return stack;
}

inline Group at(std::string_view names, std::optional<int> rank, const std::string& node = "n0") {
    return group_of(stack_of(names), rank, node);
}

}  // namespace berth::stacks

// From a sample to the names of functions, with elfutils. Only this node's files are read: the
// program's, its libraries', and what /usr/lib/debug has for them.
#pragma once

#include <memory>
#include <vector>

#include "cli/stacks/groups.hpp"
#include "cli/stacks/sample.hpp"

namespace berth::stacks {

// Interpreters reach a few hundred. Of a deeper stack the innermost are kept, below one named
// "...".
inline constexpr size_t kMaxFrames = 512;

struct Unwound {
    std::vector<Frame> frames;  // Outermost first.
    bool complete = false;      // More registers would give no more frames.
};

// For the threads of one process.
class Unwinder {
  public:
    // `tid` is any of its live threads.
    static Result<Unwinder> open(pid_t tid);

    Unwound unwind(const Sample& sample);

    struct Session;

  private:
    explicit Unwinder(std::shared_ptr<Session> session) : session_(std::move(session)) {}

    std::shared_ptr<Session> session_;
};

}  // namespace berth::stacks

// A process that has joined its job through PMIx.
#pragma once

#include <memory>

#include "runtime/launcher.hpp"
#include "runtime/process_resources.hpp"

namespace berth::runtime {

struct Job : ProcessResources {
    std::unique_ptr<Launcher> launcher;
    std::string grant_path;
    // Tells this node's PMIx server from any other that uses the same job name.
    std::string server;
};

FaultOr<Job> join_job(const Environment& environment);

}  // namespace berth::runtime

// What a process has once: its place in the job, its allowance, and the budget that counts it.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/allowance.hpp"
#include "runtime/claim.hpp"
#include "runtime/launcher.hpp"

namespace berth::runtime {

struct Job {
    RuntimeSettings settings;
    std::unique_ptr<Launcher> launcher;
    Allowance allowance;
    std::string grant_path;
    std::string
        server;  // Tells this node's PMIx server from any other that uses the same job name.
    std::shared_ptr<transport::Budget> budget;
    std::unique_ptr<Claim> claim;

    const Identity& identity() const { return launcher->identity(); }
};

FaultOr<Job> join_job(const Environment& environment);

}  // namespace berth::runtime

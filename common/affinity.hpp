// A thread's CPU mask, as OS processor numbers.
#pragma once

#include <sched.h>

#include <array>
#include <vector>

#include "common/text.hpp"

namespace berth {

// Room for the 8,192 CPUs that Linux can be built for.
using CpuMask = std::array<cpu_set_t, 8>;

// Empty if the process has ended.
inline std::vector<int> cpus_of_process(pid_t pid) {
    CpuMask mask{};
    std::vector<int> cpus;
    if (::sched_getaffinity(pid, sizeof mask, mask.data()) != 0) return cpus;
    const auto count = static_cast<size_t>(CPU_COUNT_S(sizeof mask, mask.data()));
    for (int cpu = 0; cpus.size() < count; ++cpu) {
        if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
    }
    return cpus;
}

inline std::vector<int> own_cpus() {
    return cpus_of_process(0);
}

inline Result<> bind_to(const std::vector<int>& cpus) {
    CpuMask mask{};
    for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
    if (::sched_setaffinity(0, sizeof mask, mask.data()) == 0) return {};
    return fail_errno("cannot bind to CPUs {}", format_ranges(cpus));
}

}  // namespace berth

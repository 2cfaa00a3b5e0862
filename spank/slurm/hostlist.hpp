// An owner for Slurm's host lists, whose type changed in 23.11.
#pragma once

#include <slurm/slurm.h>

#include <cstdlib>
#include <memory>

namespace berth::slurm {

using Hostlist = std::unique_ptr<std::remove_pointer_t<decltype(slurm_hostlist_create(""))>,
                                 decltype(&slurm_hostlist_destroy)>;
using CText = std::unique_ptr<char, decltype(&std::free)>;

inline Hostlist make_hostlist(const char* text) {
    return {slurm_hostlist_create(text), slurm_hostlist_destroy};
}

}  // namespace berth::slurm

// What a program's ELF file asks of the loader.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace berth {

struct Linkage {
    std::string loader;
    std::vector<std::string> libraries;  // Those that it names itself.
    std::string folders;                 // Its RPATH or RUNPATH.

    // Whether the name of any of them starts with any of these.
    bool needs(std::initializer_list<std::string_view> starts) const;
    bool needs_mpi() const;
};

// Empty for a script, a static or 32-bit program, and a file that cannot be read.
Linkage linkage_of(const std::string& program);

}  // namespace berth

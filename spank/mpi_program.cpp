#include "spank/mpi_program.hpp"

#include <algorithm>

#include "common/linkage.hpp"
#include "common/subprocess.hpp"

namespace berth::spank {

bool needs_pmi_server(const std::string& command, const std::string& path) {
    const Linkage linkage = linkage_of(find_program(command, path));
    return linkage.needs_mpi() && !linkage.needs({"libpmi."});
}

bool starts_mpi_program(const std::vector<std::string>& arguments, const std::string& path) {
    constexpr size_t kMostWords = 64;
    for (size_t i = 1; i < std::min(arguments.size(), kMostWords); ++i) {
        if (arguments[i].starts_with('-')) continue;
        const std::string file = find_program(arguments[i], path);
        // The first word that can be run is taken for the program.
        if (is_runnable(file)) return linkage_of(file).needs_mpi();
    }
    return false;
}

}  // namespace berth::spank

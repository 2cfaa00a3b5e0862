#include "spank/mpi_program.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "common/linkage.hpp"
#include "common/text.hpp"

namespace berth::spank {

std::string find_program(const std::string& command, const std::string& path) {
    if (command.find('/') != std::string::npos) return command;
    for (const std::string_view folder : split(path, ":")) {
        std::string program = fmt::format("{}/{}", folder, command);
        if (::access(program.c_str(), X_OK) == 0) return program;
    }
    return command;  // Slurm also looks in the current folder.
}

bool needs_pmi_server(const std::string& command, const std::string& path) {
    const Linkage linkage = linkage_of(find_program(command, path));
    return linkage.needs_mpi() && !linkage.needs({"libpmi."});
}

bool starts_mpi_program(const std::vector<std::string>& arguments, const std::string& path) {
    constexpr size_t kMostWords = 64;
    for (size_t i = 1; i < std::min(arguments.size(), kMostWords); ++i) {
        if (arguments[i].starts_with('-')) continue;
        const std::string file = find_program(arguments[i], path);
        std::error_code error;
        // The first word that can be run is taken for the program.
        if (std::filesystem::is_regular_file(file, error) && ::access(file.c_str(), X_OK) == 0)
            return linkage_of(file).needs_mpi();
    }
    return false;
}

}  // namespace berth::spank

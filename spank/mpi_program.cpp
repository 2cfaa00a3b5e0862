#include "spank/mpi_program.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "common/linkage.hpp"
#include "common/text.hpp"

namespace berth::spank {
namespace {

std::string find_program(const std::string& command, const std::string& path) {
    if (command.find('/') != std::string::npos) return command;
    for (const std::string_view folder : split(path, ":")) {
        std::string program = fmt::format("{}/{}", folder, command);
        if (::access(program.c_str(), X_OK) == 0) return program;
    }
    return command;  // Slurm also looks in the current folder.
}

}  // namespace

bool needs_pmi_server(const std::string& command, const std::string& path) {
    const Linkage linkage = linkage_of(find_program(command, path));
    return linkage.needs_mpi() && !linkage.needs({"libpmi."});
}

}  // namespace berth::spank

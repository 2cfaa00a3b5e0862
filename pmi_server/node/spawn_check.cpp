#include "pmi_server/node/spawn_check.hpp"

#include <filesystem>

#include "common/subprocess.hpp"
#include "common/text.hpp"

namespace berth::pmi {

Result<> locate_programs(std::vector<App>& apps, const std::string& caller_folder,
                         const std::string& path) {
    namespace fs = std::filesystem;
    std::error_code ignored;
    for (App& app : apps) {
        const fs::path folder = fs::path(caller_folder) / app.folder;
        if (!fs::is_directory(folder, ignored)) {
            return fail("there is no folder '{}'", printable(folder.string()));
        }
        std::string found =
            find_program(app.program, lookup(app.environment, "PATH").value_or(path), folder);
        if (!is_runnable(found)) found = fs::path(caller_folder) / app.program;
        if (!is_runnable(found)) {
            return fail("there is no program '{}' that may be run", printable(app.program));
        }
        app.program = std::move(found);
        app.folder = folder;
    }
    return {};
}

}  // namespace berth::pmi

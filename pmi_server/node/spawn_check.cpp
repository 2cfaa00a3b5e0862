#include "pmi_server/node/spawn_check.hpp"

#include <algorithm>
#include <filesystem>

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
        std::vector<fs::path> candidates;
        if (app.program.find('/') == std::string::npos) {
            const std::string search = lookup(app.environment, "PATH").value_or(path);
            for (const auto entry : split(search, ":"))
                candidates.push_back(folder / entry / app.program);
        }
        candidates.push_back(folder / app.program);
        candidates.push_back(fs::path(caller_folder) / app.program);
        const auto found =
            std::find_if(candidates.begin(), candidates.end(), [&](const fs::path& file) {
                return fs::is_regular_file(file, ignored) && ::access(file.c_str(), X_OK) == 0;
            });
        if (found == candidates.end()) {
            return fail("there is no program '{}' that may be run", printable(app.program));
        }
        app.program = *found;
        app.folder = folder;
    }
    return {};
}

}  // namespace berth::pmi

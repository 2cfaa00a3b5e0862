// A process's environment as a value.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace berth {

using Environment = std::map<std::string, std::string, std::less<>>;

// From a null-terminated array of NAME=VALUE. By default, this process's own.
inline Environment read_environment(char* const* entries = environ) {
    Environment environment;
    for (; entries != nullptr && *entries != nullptr; ++entries) {
        const std::string_view entry = *entries;
        const size_t equals = entry.find('=');
        if (equals != std::string_view::npos) {
            environment.emplace(entry.substr(0, equals), entry.substr(equals + 1));
        }
    }
    return environment;
}

inline std::optional<std::string> lookup(const Environment& environment, std::string_view name) {
    const auto found = environment.find(name);
    if (found == environment.end()) return std::nullopt;
    return found->second;
}

inline std::string host_name() {
    std::array<char, HOST_NAME_MAX + 1> name{};
    ::gethostname(name.data(), HOST_NAME_MAX);
    return name.data();
}

// Whether a step with this environment runs in a container: Slurm's own, or that of a plugin such
// as Pyxis, whose options Slurm passes on as variables.
inline bool asks_for_container(const Environment& step) {
    return std::any_of(step.begin(), step.end(), [](const auto& variable) {
        const std::string& name = variable.first;
        return name == "SLURM_CONTAINER" || name.ends_with("_container_image") ||
               name.find("pyxis_container") != std::string::npos ||
               name.starts_with("PYXIS_CONTAINER");
    });
}

}  // namespace berth

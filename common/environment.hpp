// A process's environment as a value.
#pragma once

#include <unistd.h>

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

}  // namespace berth

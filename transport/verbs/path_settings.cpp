#include "transport/verbs/path_settings.hpp"

#include "common/text.hpp"

namespace berth::transport::verbs {
namespace {

struct Variable {
    const char* name;
    int PathSettings::*field;
    int least;
    int most;
};

constexpr Variable kVariables[] = {
    {"BERTH_VERBS_PORT", &PathSettings::port, 1, 255},
    {"BERTH_VERBS_GID_INDEX", &PathSettings::gid_index, 0, 255},
    {"BERTH_VERBS_PKEY_INDEX", &PathSettings::pkey_index, 0, 65535},
    {"BERTH_VERBS_SERVICE_LEVEL", &PathSettings::service_level, 0, 15},
    {"BERTH_VERBS_TRAFFIC_CLASS", &PathSettings::traffic_class, 0, 255},
    {"BERTH_VERBS_TIMEOUT", &PathSettings::timeout, 1, 31},
    {"BERTH_VERBS_PORT_GRACE", &PathSettings::port_grace, 1, 86400},
};

}  // namespace

FaultOr<PathSettings> read_path_settings(const Environment& environment) {
    PathSettings settings;
    for (const auto& [name, field, least, most] : kVariables) {
        const std::string text = lookup(environment, name).value_or("");
        if (trim(text).empty()) continue;
        const auto number = parse_number<int>(trim(text));
        if (!number || *number < least || *number > most) {
            return fault(Code::kInvalid, "{}={} is not a number from {} to {}", name,
                         printable(text), least, most);
        }
        settings.*field = *number;
    }
    return settings;
}

}  // namespace berth::transport::verbs

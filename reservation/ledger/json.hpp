// JSON forms that several stored formats share. This header is slow to compile.
#pragma once

#include <nlohmann/json.hpp>

#include "common/result.hpp"
#include "reservation/inventory/inventory.hpp"
#include "reservation/ledger/holdings.hpp"

namespace berth {

using Json = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Resources, contexts, qps, verbs_objects)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Core, cpus, package, numa)

// One line. Bytes that are not UTF-8 become U+FFFD.
inline std::string to_text(const Json& json) {
    return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

// For a field that an earlier release did not store.
template <class T>
void read_if_present(const Json& json, const char* name, T& field) {
    if (json.contains(name)) json[name].get_to(field);
}

inline void to_json(Json& json, const Topology& topology) {
    json = {{"cores", topology.cores},
            {"gpus", topology.gpus},
            {"gpu_bridges", topology.gpu_bridges},
            {"device_bridges", topology.device_bridges}};
}

inline void from_json(const Json& json, Topology& topology) {
    json.at("cores").get_to(topology.cores);
    json.at("gpus").get_to(topology.gpus);
    read_if_present(json, "gpu_bridges", topology.gpu_bridges);
    read_if_present(json, "device_bridges", topology.device_bridges);
}

enum class Later { refused, accepted };

// What `read` makes of `text`, if that is a JSON object of format `version`.
template <class Read>
auto from_text(std::string_view text, int version, Read read, Later later = Later::refused)
    -> Result<decltype(read(Json()))> {
    try {
        const Json json = Json::parse(text);
        if (json.at("version") != version &&
            (later == Later::refused || json["version"].get<int>() < version)) {
            return fail("its format is version {}, not {}", json["version"].dump(), version);
        }
        return read(json);
    } catch (const Json::exception& error) {
        return fail("{}", error.what());
    }
}

}  // namespace berth

#include "reservation/environment/marks.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "reservation/environment/rank_grant.hpp"

namespace berth {
namespace {

constexpr const char* kMarks = "BERTH_EXPORTED";
constexpr const char* kForwardedMarks = "PSM2_BERTH_EXPORTED";
constexpr const char* kSavedPrefix = "BERTH_SAVED_";
constexpr const char* kLibraryPath = "LD_LIBRARY_PATH";
constexpr const char* kProviderPath = "FI_PROVIDER_PATH";
constexpr const char* kFabricFolder = "BERTH_FABRIC_FOLDER";
constexpr const char* kIntelsRma = "MPIR_CVAR_CH4_OFI_ENABLE_RMA";
constexpr const char* kFabricHooks = "FI_HOOK";

std::vector<std::string> with_twin(const std::string& name) {
    if (name == kLibraryPath || name == kProviderPath || name == kFabricHooks ||
        name == "LD_PRELOAD")
        return {name};
    return {name, "APPTAINERENV_" + name};
}

// FNV-1a, which every release must compute alike.
std::string mark_of(const std::optional<std::string>& value) {
    if (!value) return "unset";
    uint32_t hash = 2166136261;
    for (const char c : *value) hash = (hash ^ static_cast<unsigned char>(c)) * 16777619;
    return fmt::format("{:x}", hash);
}

// A path of providers may begin with @, which is no part of its first folder.
std::string with_first_folder(std::string_view path, const std::string& folder, bool is_wanted) {
    const bool is_ordered = path.starts_with('@');
    std::vector<std::string> places;
    if (is_wanted) places.push_back(folder);
    for (const std::string_view place : split(path.substr(is_ordered ? 1 : 0), ":")) {
        if (place != folder) places.emplace_back(place);
    }
    return (is_ordered ? "@" : "") + join(places, ":");
}

}  // namespace

Environment without_exports(Environment environment) {
    const auto folder = lookup(environment, kFabricFolder);
    const std::string marks = lookup(environment, kMarks).value_or("");
    for (const std::string_view entry : split(marks, ",")) {
        const std::string name(entry.substr(0, entry.find(':')));
        const std::string_view mark = entry.substr(std::min(name.size() + 1, entry.size()));
        for (const std::string& variable : with_twin(name)) {
            const auto saved = lookup(environment, kSavedPrefix + variable);
            environment.erase(kSavedPrefix + variable);
            const auto value = lookup(environment, variable);
            if (mark_of(value) != mark) {
                // The witness puts the provider's folder even on a path that a script has changed.
                if (variable == kProviderPath && value && folder)
                    environment[variable] = with_first_folder(*value, *folder, false);
                continue;
            }
            environment.erase(variable);
            if (saved) environment[variable] = *saved;
        }
    }
    // The witness sets this pair for Intel MPI, in a job's script too.
    if (environment.erase("BERTH_FABRIC_SET_RMA") != 0 && lookup(environment, kIntelsRma) == "0")
        environment.erase(kIntelsRma);
    // These are Berth's whoever set them.
    for (const auto& [name, value] : to_environment(RankGrant{})) environment.erase(name);
    for (const char* name : {kMarks, "BERTH_GRANT", "BERTH_HFI_QUOTA"}) environment.erase(name);
    return environment;
}

Environment with_exports(Environment environment, const Edits& edits) {
    std::vector<std::string> marks;
    const auto change = [&](const std::string& name, const std::optional<std::string>& value) {
        for (const std::string& variable : with_twin(name)) {
            if (const auto own = lookup(environment, variable)) {
                environment[kSavedPrefix + variable] = *own;
                environment.erase(variable);
            }
            if (value) environment[variable] = *value;
        }
        marks.push_back(name + ":" + mark_of(value));
    };
    for (const auto& [name, value] : edits.set) change(name, value);
    for (const std::string& name : edits.unset) {
        if (environment.contains(name) && !edits.set.contains(name)) change(name, std::nullopt);
    }
    if (!marks.empty()) environment[kMarks] = join(marks, ",");
    return environment;
}

void mark_for_forwarding(Edits& edits) {
    std::vector<std::string> marks;
    for (const auto& [name, value] : edits.set) {
        if (name.starts_with("PSM2_") || name.starts_with("HFI_"))
            marks.push_back(name + ":" + mark_of(value));
    }
    if (!marks.empty()) edits.set[kForwardedMarks] = join(marks, ",");
}

Environment without_forwarded(Environment user, const Environment& given) {
    user[kMarks] = lookup(given, kForwardedMarks).value_or("");
    user.erase(kForwardedMarks);
    return without_exports(std::move(user));
}

void append_once(Edits& edits, const Environment& user, const char* name, const char* separator,
                 const std::string& item) {
    const std::string list = lookup(edits.set, name).value_or(lookup(user, name).value_or(""));
    const auto items = split(list, separator);
    if (std::find(items.begin(), items.end(), item) == items.end())
        edits.set[name] = list.empty() ? item : list + separator + item;
}

void add_provider_folder(Edits& edits, const Environment& user, const std::string& folder) {
    const auto path = lookup(edits.set, kProviderPath);
    edits.set[kProviderPath] =
        with_first_folder(path.value_or(lookup(user, kProviderPath).value_or("")), folder, true);
    edits.set[kFabricFolder] = folder;
}

void add_hook(Edits& edits, const Environment& user, const std::string& folder) {
    append_once(edits, user, kFabricHooks, ";", "berth");
    // With this set, libfabric looks nowhere else, unless it names no folder.
    const std::string providers = lookup(user, kProviderPath).value_or("");
    const auto places = split(providers, "@:");
    if (std::any_of(places.begin(), places.end(),
                    [](std::string_view place) { return !place.starts_with('+'); }))
        append_once(edits, user, kProviderPath, ":", folder);

    const std::string path = lookup(user, kLibraryPath).value_or("");
    if (path == folder || path.starts_with(folder + ':')) return;
    // An empty element would stand for the current folder.
    edits.set[kLibraryPath] = path.empty() ? folder : folder + ':' + path;
}

}  // namespace berth

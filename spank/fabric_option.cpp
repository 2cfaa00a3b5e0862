#include "spank/fabric_option.hpp"

#include <filesystem>

#include "common/text.hpp"
#include "reservation/environment/device_settings.hpp"
#include "reservation/environment/provider.hpp"
#include "runtime/claim/protocol.h"
#include "spank/programs.hpp"

namespace berth::spank {

Result<> add_provider(Edits& edits, const Environment& user) {
    const Edits table = provider_exports(user).edits;
    for (const auto& [name, value] : table.set) edits.set[name] = value;
    edits.unset.insert(edits.unset.end(), table.unset.begin(), table.unset.end());

    const auto folder = find_provider_folder();
    if (!folder) return pass_on(folder);
    add_provider_folder(edits, user, *folder);

    // In a container the loader would not find it, and would say so for each process.
    const auto keeper = find_keeper();
    if (!keeper || asks_for_container(user)) return {};
    const std::string witness = std::filesystem::path(*keeper).replace_filename(kWitnessFile);
    if (::access(witness.c_str(), R_OK) == 0) append_once(edits, user, "LD_PRELOAD", ":", witness);
    return {};
}

bool is_task_without_provider(const Environment& environment) {
    return environment.contains("SLURMD_NODENAME") && !environment.contains(BERTH_FABRIC_FOLDER) &&
           !names_berth_provider(environment);
}

std::string unmanaged_fabric_line(bool observes) {
    return fmt::format(
        "warning: --berth-fabric has no effect under {}, so MPI takes its usual transport",
        observes ? "this site's mode=observe" : "--berth=off");
}

}  // namespace berth::spank

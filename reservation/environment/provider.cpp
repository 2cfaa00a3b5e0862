#include "reservation/environment/provider.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "reservation/environment/device_settings.hpp"

namespace berth {
namespace {

constexpr const char* kAnyValue = "*";
constexpr std::string_view kOpenMpi = "OMPI_MCA_";

// A user's own value stands if it lists all of `needs`, and nothing beyond those and `allows`.
struct Setting {
    const char* name;
    const char* value;  // Null: the variable is not needed, and goes if it does not fit.
    const char* needs;
    const char* allows = "";
    bool tries_only_first = false;  // It must then start with `needs`.
};

// NOLINTNEXTLINE(modernize-avoid-c-arrays): the compiler counts the rows.
constexpr Setting kSettings[] = {
    // libfabric
    {"FI_PROVIDER", kProviderName, kProviderName},
    // Open MPI. From 5.0.0 to 5.0.8, osc/rdma fails unless ob1 has started the BTLs. Of a list of
    // PMLs it tries only the first, so ob1 is left in the running and made to lose.
    {"OMPI_MCA_pml", "^ucx", "cm", "ob1", true},
    {"OMPI_MCA_pml_ob1_priority", "0", "0"},
    {"OMPI_MCA_mtl", "ofi", "ofi"},
    {"OMPI_MCA_btl", "self,ofi", "self,ofi", "sm,vader"},
    {"OMPI_MCA_osc", "sm,rdma", "", "sm,rdma,pt2pt"},
    {"OMPI_MCA_osc_rdma_btls", "ofi", "ofi"},
    // On any provider, btl/ofi aborts on MPI_MAX in 4.1, and takes its operands for unsigned in 5.
    {"OMPI_MCA_osc_rdma_acc_use_amo", "0", "", kAnyValue},
    {"OMPI_MCA_opal_common_ofi_provider_include", kProviderName, kProviderName},
    // Its synonyms, and the lists that Open MPI refuses to have beside it.
    {"OMPI_MCA_mtl_ofi_provider_include", nullptr, kProviderName},
    {"OMPI_MCA_btl_ofi_provider_include", nullptr, kProviderName},
    {"OMPI_MCA_opal_common_ofi_provider_exclude", nullptr, ""},
    {"OMPI_MCA_mtl_ofi_provider_exclude", nullptr, ""},
    {"OMPI_MCA_btl_ofi_provider_exclude", nullptr, ""},
    // These collectives open queue pairs of their own.
    {"OMPI_MCA_coll_hcoll_enable", "0", "", kAnyValue},
    {"OMPI_MCA_coll_ucc_enable", "0", "", kAnyValue},
    // The provider yields and sleeps by itself.
    {"OMPI_MCA_mpi_yield_when_idle", "0", "", kAnyValue},
    // MPICH and MVAPICH 4. MPIR_CVAR_NOLOCAL would break their shared windows.
    {"MPIR_CVAR_CH4_NETMOD", "ofi", "ofi"},
    {"MPIR_CVAR_OFI_USE_PROVIDER", nullptr, kProviderName},
    // Intel MPI
    {"I_MPI_FABRICS", "ofi", "ofi", "shm"},
    {"I_MPI_OFI_PROVIDER", kProviderName, kProviderName},
    {"I_MPI_WAIT_MODE", "0", "", kAnyValue},
};

// Tunings for other providers. An MPI ignores them on its usual transport, and fails by them on
// this one. Each value is the MPI's default, and is set so as to win over files and older names.
// NOLINTNEXTLINE(modernize-avoid-c-arrays): the compiler counts the rows.
constexpr Setting kTunings[] = {
    // The provider has no thread that moves data,
    {"OMPI_MCA_mtl_ofi_data_progress", "unspec", "", "manual"},
    {"OMPI_MCA_btl_ofi_progress_mode", "unspec", "", "manual"},
    {"MPIR_CVAR_CH4_OFI_ENABLE_DATA_AUTO_PROGRESS", "-1", "", "0"},
    {"MVP_CH4_OFI_ENABLE_DATA_AUTO_PROGRESS", nullptr, "", "-1,0"},
    // and no scalable endpoints.
    {"OMPI_MCA_mtl_ofi_enable_sep", "0", ""},
    {"OMPI_MCA_mtl_ofi_thread_grouping", "0", ""},
    // On any provider, the other tag modes hang in MPI_Ssend, and mode 1 aborts in a window.
    {"OMPI_MCA_mtl_ofi_tag_mode", "auto", "", "ofi_tag_full"},
    {"OMPI_MCA_btl_ofi_mode", "0", "", "2"},
};

bool fits(const Setting& setting, const std::optional<std::string>& own) {
    const bool takes_any = std::string_view(setting.allows) == kAnyValue;
    if (!own || takes_any) return own || setting.value == nullptr;
    if (setting.value != nullptr && *own == setting.value) return true;
    // Any other list that starts with ^ has a word that is in neither set.
    const auto words = split(*own, ",:");
    auto known = split(setting.needs, ",");
    const auto is_among = [](const auto& list) {
        return [&list](std::string_view word) { return std::ranges::count(list, word) > 0; };
    };
    if (words.empty() || !std::ranges::all_of(known, is_among(words))) return false;
    if (setting.tries_only_first && words.front() != setting.needs) return false;
    for (const std::string_view word : split(setting.allows, ",")) known.push_back(word);
    return std::ranges::all_of(words, is_among(known));
}

std::string assignment(const char* name, const std::optional<std::string>& value) {
    return value ? fmt::format("{}={}", name, printable(value->substr(0, 100))) : name;
}

}  // namespace

Exports provider_exports(const Environment& user) {
    Exports exports;
    std::vector<std::string> overridden;
    const auto apply = [&](const Setting& setting) {
        const auto own = lookup(user, setting.name);
        if (fits(setting, own)) return;
        if (setting.value != nullptr) {
            exports.edits.set[setting.name] = setting.value;
        } else {
            exports.edits.unset.emplace_back(setting.name);
        }
        if (own) overridden.push_back(assignment(setting.name, own));
    };
    std::ranges::for_each(kSettings, apply);
    std::ranges::for_each(kTunings, apply);
    if (!overridden.empty()) {
        exports.notes.push_back(
            fmt::format("--berth-fabric overrides your {}, which would keep MPI off the provider "
                        "or make it fail there",
                        join(overridden, " and ")));
    }
    return exports;
}

Environment on_provider(Environment user) {
    const Edits edits = provider_exports(user).edits;
    for (const auto& [name, value] : edits.set) user[name] = value;
    for (const std::string& name : edits.unset) user.erase(name);
    return user;
}

std::optional<std::string> setting_against_provider(const Environment& rank,
                                                    std::string_view prefix) {
    for (const Setting& setting : kSettings) {
        const std::string_view name = setting.name;
        if (!name.starts_with("FI_") && !name.starts_with(prefix)) continue;
        const auto own = lookup(rank, setting.name);
        if (!fits(setting, own) && std::string_view(setting.allows) != kAnyValue)
            return assignment(setting.name, own);
    }
    return std::nullopt;
}

std::optional<std::string> setting_around_provider(const Environment& rank,
                                                   std::string_view prefix) {
    const char* name = prefix == kOpenMpi ? open_mpi_choice_against_ofi(rank) : nullptr;
    return name != nullptr ? std::optional(assignment(name, lookup(rank, name))) : std::nullopt;
}

std::optional<std::string> harmful_tuning(const Environment& rank, std::string_view prefix) {
    for (const Setting& tuning : kTunings) {
        // The other MPIs are of one family, and read each other's variables.
        if (std::string_view(tuning.name).starts_with(kOpenMpi) != (prefix == kOpenMpi)) continue;
        const auto own = lookup(rank, tuning.name);
        if (own && !fits(tuning, own)) return assignment(tuning.name, own);
    }
    return std::nullopt;
}

}  // namespace berth

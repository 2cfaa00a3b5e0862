#include "spank/library_files.hpp"

#include <filesystem>
#include <set>

#include "common/file.hpp"
#include "common/text.hpp"

namespace berth::spank {
namespace {

// Open MPI's sample file has 3 KiB, and a dump of all of UCX's settings about 200.
constexpr size_t kMaxFileBytes = 1 << 20;
// Each costs every task a few look-ups, perhaps on a shared file system.
constexpr size_t kMaxPrefixes = 64;

constexpr const char* kOpenMpi = "OMPI_MCA_";

// All have lines of `name = value`. Returns whether the file could be read.
bool add_settings(Environment& settings, const std::string& path, std::string_view prefix = "") {
    const auto text = read_regular_file(path, kMaxFileBytes);
    if (!text) return false;
    for (const std::string_view line : split(*text, "\n")) {
        const size_t equals = line.find('=');
        const std::string_view name = trim(line.substr(0, equals));
        if (equals == std::string_view::npos || name.starts_with('#')) continue;
        settings[fmt::format("{}{}", prefix, name)] = trim(line.substr(equals + 1));
    }
    return true;
}

std::vector<std::string> etc_folders(const Environment& user, const std::string& etc,
                                     const std::string& run_path) {
    std::vector<std::string> folders{etc};
    std::set<std::string> seen{etc};
    const auto add = [&](const std::string& folder) {
        if (folders.size() <= kMaxPrefixes && seen.insert(folder).second) folders.push_back(folder);
    };
    if (const auto folder = lookup(user, "OPAL_SYSCONFDIR")) add(*folder);
    if (const auto prefix = lookup(user, "OPAL_PREFIX")) add(*prefix + "/etc");
    for (const std::string& path : {lookup(user, "PATH").value_or(""), run_path,
                                    lookup(user, "LD_LIBRARY_PATH").value_or("")}) {
        for (std::string_view folder : split(path, ":")) {
            while (folder.ends_with('/')) folder.remove_suffix(1);
            if (folder.starts_with('/') && folder.rfind('/') > 0)
                add(fmt::format("{}/etc", folder.substr(0, folder.rfind('/'))));
        }
    }
    return folders;
}

}  // namespace

Environment settings_in_files(const Environment& user, const std::string& etc,
                              const std::string& run_path) {
    Environment settings;
    for (const std::string& folder : etc_folders(user, etc, run_path)) {
        std::error_code error;
        if (!std::filesystem::is_directory(folder, error)) continue;
        for (const char* file : {"/ucx/ucx.conf", "/ucx.conf", "/libfabric.conf"})
            add_settings(settings, folder + file);
        add_settings(settings, folder + "/openmpi-mca-params.conf", kOpenMpi);
    }
    for (const char* file : {"/psm3.conf", "/nccl.conf"}) add_settings(settings, etc + file);
    // Debian's and Fedora's.
    for (const char* folder : {"/openmpi", "/openmpi-x86_64", "/openmpi-aarch64"})
        add_settings(settings, etc + folder + "/openmpi-mca-params.conf", kOpenMpi);

    add_settings(settings, "ucx.conf");
    if (const auto folder = lookup(user, "UCX_CONFIG_DIR"))
        add_settings(settings, *folder + "/ucx.conf");
    if (const auto file = lookup(user, "NCCL_CONF_FILE")) add_settings(settings, *file);
    const std::string files = lookup(user, "OMPI_MCA_mca_base_param_files").value_or("");
    const auto named = split(files, ",:");
    for (size_t i = 0; i < std::min(named.size(), kMaxPrefixes); ++i)
        add_settings(settings, std::string(named[i]), kOpenMpi);
    if (const auto home = lookup(user, "HOME")) {
        add_settings(settings, *home + "/ucx.conf");
        add_settings(settings, *home + "/.openmpi/mca-params.conf", kOpenMpi);
        // NCCL would read a file that Berth names in place of this one.
        const std::string nccl = *home + "/.nccl.conf";
        if (add_settings(settings, nccl)) settings["NCCL_CONF_FILE"] = nccl;
    }
    return settings;
}

}  // namespace berth::spank

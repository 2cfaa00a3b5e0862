#include "cli/doctor/plugin_checks.hpp"

#include <dlfcn.h>
#include <elf.h>

#include <cstring>
#include <filesystem>

#include "cli/site/lines.hpp"
#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/environment/provider.hpp"

namespace berth::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxPluginBytes = 512 << 20;

// One of Slurm's own plugins, which every installation has.
constexpr const char* kSlurmsOwnPlugin = "select_linear.so";

// Zeros where the file is too short.
template <class T>
T read_at(std::string_view file, uint64_t offset) {
    T value{};
    if (offset <= file.size() && sizeof value <= file.size() - offset) {
        std::memcpy(&value, file.data() + offset, sizeof value);
    }
    return value;
}

bool is_file(const fs::path& path) {
    std::error_code error;
    return fs::is_regular_file(path, error);
}

// Without PluginDir, Slurm uses a folder that was fixed when it was built.
std::vector<std::string> plugin_folders(const Site& site) {
    if (const auto named = lookup(site.slurm.settings, "plugindir")) {
        const auto folders = split(*named, ":");
        return {folders.begin(), folders.end()};
    }
    const fs::path prefix = slurm_prefix(read_environment()).value_or("/usr");
    for (const char* pattern : {"lib*/slurm*/", "lib/*/slurm*/"}) {
        const auto found = included_by(prefix / "", pattern + std::string(kSlurmsOwnPlugin));
        if (!found.empty()) return {fs::path(found[0]).parent_path()};
    }
    return {};
}

std::string find_in(const std::vector<std::string>& folders, const std::string& name) {
    if (name.starts_with('/')) return is_file(name) ? name : "";
    for (const std::string& folder : folders) {
        if (is_file(fs::path(folder) / name)) return fs::path(folder) / name;
    }
    return "";
}

// Such as "22.05". A SPANK plugin need not match the third number.
std::string release_of(const std::string& plugin) {
    const auto version = plugin_version_in(read_file(plugin, kMaxPluginBytes).value_or(""));
    return version ? fmt::format("{}.{:02}", *version >> 16, (*version >> 8) & 0xff) : "";
}

// Looks where the plugin does.
std::optional<std::string> helpers_of(const std::string& plugin) {
    std::error_code error;
    const fs::path folder = fs::canonical(plugin, error).parent_path();
    for (const char* place : {BERTH_PLUGIN_TO_HELPERS, "../bin", BERTH_HELPERS}) {
        const auto runs = [&](const char* name) {
            return ::access((folder / place / name).c_str(), X_OK) == 0;
        };
        if (!runs("berth-keeper")) continue;
        if (!runs("berth-probe") || !runs("berth-agent")) break;
        return (folder / place).lexically_normal();
    }
    return std::nullopt;
}

// Outside Slurm its own symbols are missing too, which is no fault.
std::string missing_library(const std::string& plugin) {
    if (::dlopen(plugin.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) return "";
    const std::string error = ::dlerror();
    return error.find("undefined symbol") == error.npos ? error : "";
}

}  // namespace

std::optional<uint32_t> plugin_version_in(std::string_view elf) {
    const auto header = read_at<Elf64_Ehdr>(elf, 0);
    if (!elf.starts_with(ELFMAG) || header.e_ident[EI_CLASS] != ELFCLASS64) return std::nullopt;
    const auto section = [&](uint64_t index) {
        return read_at<Elf64_Shdr>(elf, header.e_shoff + index * sizeof(Elf64_Shdr));
    };
    for (int index = 0; index < header.e_shnum; ++index) {
        const Elf64_Shdr table = section(index);
        if (table.sh_type != SHT_DYNSYM) continue;
        for (uint64_t at = 0; at < std::min<uint64_t>(table.sh_size, elf.size());
             at += sizeof(Elf64_Sym)) {
            const auto symbol = read_at<Elf64_Sym>(elf, table.sh_offset + at);
            constexpr auto kName = std::to_array("plugin_version");
            const uint64_t name = section(table.sh_link).sh_offset + symbol.st_name;
            if (symbol.st_shndx == SHN_UNDEF ||
                read_at<std::array<char, kName.size()>>(elf, name) != kName)
                continue;
            const Elf64_Shdr home = section(symbol.st_shndx);
            return read_at<uint32_t>(elf, home.sh_offset + symbol.st_value - home.sh_addr);
        }
        break;
    }
    return std::nullopt;
}

std::optional<std::string> find_helpers(const Site& site) {
    const auto& line = site.plugstack.berth;
    const std::string plugin = line ? find_in(plugin_folders(site), line->path) : "";
    return plugin.empty() ? std::nullopt : helpers_of(plugin);
}

Findings check_plugstack(const Site& site) {
    Findings found = site.plugstack.findings;
    if (site.plugstack_path.empty()) {
        found.push_back({Level::warning,
                         "plugstack",
                         "there is no slurm.conf on this machine",
                         {"Run this on a node, or set SLURM_CONF, or give --plugstack FILE."}});
    } else if (!site.plugstack.berth) {
        found.push_back(
            {Level::warning,
             "plugstack",
             site.plugstack_path + " does not load Berth",
             {"To begin by watching, add this line:", "  optional spank_berth.so mode=observe"}});
    } else if (found.empty()) {
        found.push_back({Level::ok, "plugstack", site.plugstack.berth->place + " loads Berth"});
    }
    return found;
}

Findings check_policy(const Site& site) {
    const auto& line = site.plugstack.berth;
    if (!line) return {};
    Findings found;
    const std::string fix =
        fmt::format("Correct {}. `man spank_berth` lists the keys.", line->place);
    for (const std::string& error : site.policy.errors())
        found.push_back({Level::error, "policy", error, {fix}});
    for (const std::string& word : line->words) {
        const std::string name = word.substr(0, word.find('='));
        const size_t at = name.find('@');
        if (at == name.npos || site.slurm.partitions.empty() ||
            site.slurm.partitions.contains(name.substr(at + 1)))
            continue;
        found.push_back({Level::warning,
                         "policy",
                         word + " names a partition that slurm.conf does not have",
                         {fix}});
    }
    if (found.empty()) {
        found.push_back(
            {Level::ok, "policy", line->words.empty() ? "the defaults" : join(line->words, " ")});
    }
    return found;
}

Findings check_plugin(const Site& site) {
    const auto& line = site.plugstack.berth;
    if (!line) return {};
    const std::string result =
        line->required ? "so every step fails" : "so Slurm runs without Berth";
    const auto broken = [&](const std::string& cause, std::string fix) {
        return Findings{{Level::error, "plugin", cause + ", " + result, {std::move(fix)}}};
    };
    const auto folders = plugin_folders(site);
    const std::string plugin = find_in(folders, line->path);
    if (plugin.empty()) {
        return broken(
            line->path.starts_with('/') ? line->path + " does not exist"
                                        : fmt::format("{} is not in Slurm's PluginDir ({})",
                                                      line->path, join(folders, ":")),
            fmt::format("Install Berth on this node, or give the plugin's full path in {}.",
                        line->place));
    }
    const std::string built_for = release_of(plugin);
    const std::string slurm = release_of(find_in(folders, kSlurmsOwnPlugin));
    if (built_for.empty())
        return broken(plugin + " cannot be read as a Slurm plugin", "Install Berth again.");
    if (!slurm.empty() && slurm != built_for) {
        return broken(fmt::format("{} was built for Slurm {}, and this is Slurm {}", plugin,
                                  built_for, slurm),
                      fmt::format("Build Berth against Slurm {}, and install that.", slurm));
    }
    if (const std::string missing = missing_library(plugin); !missing.empty()) {
        return broken(fmt::format("{} cannot be loaded ({})", plugin, missing),
                      "Install the library that it lacks.");
    }
    if (!helpers_of(plugin)) {
        return {{Level::error,
                 "plugin",
                 fmt::format("{} has no berth-keeper, berth-probe and berth-agent to start, so no "
                             "step gets a grant or a claim",
                             plugin),
                 {"Install all of Berth, not the plugin's file alone."}}};
    }
    return {{Level::ok, "plugin",
             fmt::format(
                 "{} was built for Slurm {}{}", plugin, built_for,
                 slurm.empty() ? "; Slurm's own release was not found" : ", like this node's")}};
}

Findings check_provider(const Site& site) {
    const auto& line = site.plugstack.berth;
    const std::string plugin = line ? find_in(plugin_folders(site), line->path) : "";
    if (plugin.empty()) return {};
    std::error_code error;
    const fs::path folder = fs::canonical(plugin, error).parent_path();
    for (const char* place : {BERTH_PLUGIN_TO_PROVIDER, "../lib/berth/fabric", BERTH_PROVIDER}) {
        const fs::path file = (folder / place / kProviderFile).lexically_normal();
        if (!is_file(file)) continue;
        if ((fs::status(file, error).permissions() & fs::perms::others_read) != fs::perms::none)
            return {{Level::ok, "plugin", "the libfabric provider is " + file.string()}};
        return {{Level::warning,
                 "plugin",
                 fmt::format("users cannot read {}, so no MPI can start under --berth-fabric",
                             file.string()),
                 {"chmod o+r " + file.string()}}};
    }
    // A site may do without the library.
    return {{Level::ok, "plugin",
             "libberth is not installed here, so no MPI can start under --berth-fabric"}};
}

}  // namespace berth::cli

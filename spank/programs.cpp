#include "spank/programs.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "common/subprocess.hpp"
#include "reservation/environment/provider.hpp"

namespace berth::spank {
namespace {

std::filesystem::path plugin_folder() {
    Dl_info plugin{};
    ::dladdr(reinterpret_cast<void*>(&find_keeper), &plugin);
    std::error_code error;
    return std::filesystem::canonical(plugin.dli_fname, error).parent_path();
}

}  // namespace

Result<std::string> find_provider_folder() {
    const auto folder = plugin_folder();
    for (const char* place : {BERTH_PLUGIN_TO_PROVIDER, "../lib/berth/fabric", BERTH_PROVIDER}) {
        const auto file = (folder / place / kProviderFile).lexically_normal();
        if (::access(file.c_str(), R_OK) == 0) return file.parent_path().string();
    }
    return fail("{} is not in {}", kProviderFile, BERTH_PROVIDER);
}

Result<std::string> find_keeper() {
    const auto folder = plugin_folder();
    for (const char* place : {BERTH_PLUGIN_TO_HELPERS, "../bin", BERTH_HELPERS}) {
        std::string keeper = (folder / place / "berth-keeper").lexically_normal();
        if (::access(keeper.c_str(), X_OK) == 0) return keeper;
    }
    return fail("berth-keeper is not in {}", BERTH_HELPERS);
}

std::string program_beside_this(const char* name) {
    return std::filesystem::path(program_invocation_name).replace_filename(name);
}

Result<std::string> find_hook_beside(const std::string& program) {
    std::string folder = std::filesystem::path(program).replace_filename("claim");
    if (::access((folder + "/libpsm2.so.2").c_str(), R_OK) != 0)
        return fail_errno("cannot read {}/libpsm2.so.2", folder);
    return folder;
}

Environment helper_environment() {
    Environment environment = read_environment();
    std::erase_if(environment, [](const auto& variable) {
        const std::string& name = variable.first;
        return name != "PATH" && name != "LD_LIBRARY_PATH" && !name.starts_with("SLURM_CONF") &&
               !name.starts_with("HWLOC_");
    });
    return environment;
}

Result<std::string> ask_probe(std::vector<std::string> words, std::chrono::seconds timeout) {
    constexpr size_t kMostBytes = 4096;
    return find_keeper().and_then([&](const std::string& keeper) {
        words.insert(words.begin(), std::filesystem::path(keeper).replace_filename("berth-probe"));
        return run_helper({words, helper_environment()}, timeout, kMostBytes);
    });
}

}  // namespace berth::spank

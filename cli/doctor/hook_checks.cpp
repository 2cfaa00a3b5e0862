#include "cli/doctor/hook_checks.hpp"

#include <elf.h>
#include <sys/stat.h>

#include "cli/stream.hpp"
#include "common/file.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

constexpr std::string_view kPsm2 = "/libpsm2.so.2";

// libpsm2 has about 5 MiB with its debug information.
constexpr size_t kMaxLibraryBytes = 64 << 20;

enum class Psm2 { none, hook, real };

// The hook has libpsm2's name, and exports one symbol more.
Psm2 psm2_at(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
        (status.st_mode & S_IROTH) == 0)
        return Psm2::none;
    const std::string file = read_file(path, kMaxLibraryBytes).value_or("");
    if (!file.starts_with(ELFMAG)) return Psm2::none;
    return file.find("berth_claim_hook") != file.npos ? Psm2::hook : Psm2::real;
}

}  // namespace

Findings check_hook(const std::string& helpers, bool has_hfi) {
    const std::string hook = fmt::format("{}/claim{}", helpers, kPsm2);
    if (psm2_at(hook) == Psm2::hook) return {{Level::ok, "hook", "the claim hook is " + hook}};
    // Without an HFI, only an mpirun that starts here, under salloc, needs it.
    return {
        {has_hfi ? Level::error : Level::warning,
         "hook",
         fmt::format("users cannot read Berth's claim hook at {}, so an mpirun or a step that is "
                     "not declared opens contexts without a claim",
                     hook),
         {"Install all of Berth. Keep the hook in that folder, and out of the loader's own."}}};
}

Findings check_real_psm2(const Environment& environment) {
    std::vector<std::string> paths;
    const std::string library_path = lookup(environment, "LD_LIBRARY_PATH").value_or("");
    for (const std::string_view folder : split(library_path, ":"))
        paths.push_back(fmt::format("{}{}", folder, kPsm2));
    const auto listed =
        lines_of_program({"/sbin/ldconfig", "--print-cache"}, [&](std::string_view line) {
            if (line.ends_with(kPsm2)) paths.emplace_back(line.substr(line.find('/')));
        });
    for (const std::string& path : paths) {
        if (psm2_at(path) == Psm2::real)
            return {{Level::ok, "hook", "the real libpsm2 is " + path}};
    }
    return {
        {Level::warning,
         "hook",
         fmt::format("there is no real libpsm2.so.2 on LD_LIBRARY_PATH or in the loader's cache{}, "
                     "so only programs that bring their own can use Omni-Path",
                     listed ? "" : fmt::format(" ({})", listed.error().message)),
         {"Install libpsm2-2 on Debian, or libpsm2 on Rocky. The claim hook only passes calls "
          "on."}}};
}

}  // namespace berth::cli

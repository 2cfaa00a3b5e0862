#include "cli/site.hpp"

#include <filesystem>

namespace berth::cli {

Result<Site> read_site(const Environment& environment, const std::string& plugstack) {
    Site site{.slurm_conf_path = find_slurm_conf(environment), .plugstack_path = plugstack};
    if (!plugstack.empty() && ::access(plugstack.c_str(), R_OK) != 0) {
        return fail_errno("cannot read {}", plugstack);
    }
    if (site.slurm_conf_path) {
        auto conf = read_slurm_conf(*site.slurm_conf_path);
        if (!conf) return pass_on(conf);
        site.slurm = std::move(*conf);
        if (plugstack.empty()) {
            site.plugstack_path = std::filesystem::path(*site.slurm_conf_path).parent_path() /
                                  lookup(site.slurm, "plugstackconfig").value_or("plugstack.conf");
        }
    }
    if (site.plugstack_path.empty()) return site;
    auto stack = read_plugstack(site.plugstack_path);
    if (!stack) return pass_on(stack);
    site.plugstack = std::move(*stack);
    if (site.plugstack.berth) site.policy = SitePolicy(site.plugstack.berth->words);
    return site;
}

}  // namespace berth::cli

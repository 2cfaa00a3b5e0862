#include "cli/site/site.hpp"

#include <sys/utsname.h>

#include <filesystem>

namespace berth::cli {
namespace {

// The host's name up to its first dot, which is how slurmd finds its own node.
std::string short_host_name() {
    utsname host{};
    ::uname(&host);
    const std::string name = host.nodename;
    return name.substr(0, name.find('.'));
}

}  // namespace

Result<Site> read_site(const Environment& environment, const std::string& plugstack) {
    // SLURMD_NODENAME would do in a task, but mpirun and ssh carry it to other nodes.
    Site site{.node = short_host_name(),
              .slurm_conf_path = find_slurm_conf(environment),
              .plugstack_path = plugstack};
    if (!plugstack.empty() && ::access(plugstack.c_str(), R_OK) != 0) {
        return fail_errno("cannot read {}", plugstack);
    }
    if (site.slurm_conf_path) {
        auto conf = read_slurm_conf(*site.slurm_conf_path, site.node);
        if (!conf) return pass_on(conf);
        site.slurm = std::move(*conf);
        if (site.slurm.node) site.node = site.slurm.node->name;
        if (plugstack.empty()) {
            site.plugstack_path =
                std::filesystem::path(*site.slurm_conf_path).parent_path() /
                lookup(site.slurm.settings, "plugstackconfig").value_or("plugstack.conf");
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

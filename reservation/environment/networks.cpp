#include "reservation/environment/networks.hpp"

#include <algorithm>
#include <array>
#include <functional>

#include "common/text.hpp"

namespace berth {
namespace {

using Ports = std::vector<DevicePort>;
using Words = std::vector<std::string>;

// A variable, and the others with which a user or a site makes the same choice.
struct Advised {
    const char* name;
    bool is_in_files;
    const char* rivals = "";
};

constexpr const char* kVerbsRivals =
    "FI_VERBS_IFACE FI_VERBS_DEVICE_NAME FI_OFI_MRAIL_ADDR MPIR_CVAR_CH4_OFI_MAX_NICS";
constexpr const char* kPsm3Rivals =
    "PSM3_NIC PSM3_HAL PSM3_SUBNETS PSM3_NIC_SPEED PSM3_MULTIRAIL PSM3_MULTIRAIL_MAP";
constexpr const char* kOpenMpiRivals = "OMPI_MCA_pml OMPI_MCA_mtl";

constexpr std::array kAdvised{
    Advised{"UCX_NET_DEVICES", true},
    Advised{"UCX_CONFIG_DIR", true, "UCX_NET_DEVICES"},
    Advised{"UCX_MAX_RNDV_RAILS", true, "UCX_NET_DEVICES UCX_MAX_RNDV_LANES"},
    Advised{"FI_VERBS_IFACE", true, kVerbsRivals},
    Advised{"FI_VERBS_DEVICE_NAME", true, kVerbsRivals},
    Advised{"FI_TCP_IFACE", true},
    Advised{"FI_SOCKETS_IFACE", true},
    Advised{"FI_PROVIDER", false, "I_MPI_OFI_PROVIDER"},
    Advised{"PSM3_NIC", true, kPsm3Rivals},
    Advised{"PSM3_MULTIRAIL", true, kPsm3Rivals},
    Advised{"NCCL_IB_HCA", true},
    Advised{"NCCL_CONF_FILE", true, "NCCL_IB_HCA"},
    Advised{"NCCL_IB_DISABLE", false, "NCCL_NET"},
    Advised{"OMPI_MCA_btl_tcp_if_exclude", true,
            "OMPI_MCA_btl_tcp_if_include OMPI_MCA_mca_base_envar_file_prefix"},
    Advised{"OMPI_MCA_pml", false, kOpenMpiRivals},
    Advised{"OMPI_MCA_mtl", false},
    Advised{"BERTH_TRANSPORTS", false},
    Advised{"BERTH_TCP_INTERFACE", false},
};

// The setting that makes the choice, if there is one.
std::optional<std::string> rival_in(const Environment& settings, const Advised& advised) {
    if (settings.contains(advised.name)) return advised.name;
    for (const std::string_view rival : split(advised.rivals, " ")) {
        if (settings.contains(std::string(rival))) return std::string(rival);
    }
    return std::nullopt;
}

// What is known of the node, sorted into good and bad.
struct Survey {
    Ports all;  // That a library may find, dead or alive.
    Ports live;
    Ports usable;  // For a library that checks which of a peer's ports it can reach.
    Ports best;    // For one that takes a port and trusts it: these are on one fabric.
    std::vector<const Interface*> interfaces;  // That lead to other nodes, the best first.
    Words host_only;
};

// Verbs cannot open an HFI without its provider, and few libraries drive links of other kinds.
bool is_for_verbs(const DevicePort& each) {
    const std::string& link_layer = each.port->fabric.link_layer;
    return each.device->hfi ? each.device->qps > 0
                            : link_layer == kInfiniBand || link_layer == kEthernet;
}

Ports for_verbs(Ports ports) {
    std::erase_if(ports, std::not_fn(is_for_verbs));
    return ports;
}

void survey_ports(Survey& survey, const NetworkSituation& at) {
    for (const Device& device : at.inventory.devices) {
        for (const Port& port : device.ports) survey.all.push_back({&device, &port});
    }
    survey.all = for_verbs(std::move(survey.all));
    std::copy_if(survey.all.begin(), survey.all.end(), std::back_inserter(survey.live),
                 [](const DevicePort& each) { return each.port->active; });
    // With no fabric in common, UCX still uses one between those nodes that have it.
    const auto choice =
        at.fabric && !at.fabric->shared.empty() ? at.fabric : own_fabric(at.inventory, at.policy);
    if (!choice) return;
    survey.usable = for_verbs(ports_on(*choice, at.inventory, at.policy));
    for (const SharedFabric& fabric : choice->shared) {
        if (survey.best.empty()) survey.best = for_verbs(ports_on(fabric, at.inventory, at.policy));
    }
    std::erase_if(survey.best, [&](const DevicePort& port) {
        return std::find(survey.usable.begin(), survey.usable.end(), port) == survey.usable.end();
    });
    // Those libraries cannot use RoCE without an IP address.
    const auto lacks_address = [](const DevicePort& each) {
        return each.port->fabric.link_layer == kEthernet && each.port->fabric.subnet.empty();
    };
    if (!std::all_of(survey.best.begin(), survey.best.end(), lacks_address))
        std::erase_if(survey.best, lacks_address);
}

void survey_interfaces(Survey& survey, const NetworkSituation& at) {
    for (const Interface& interface : at.interfaces) {
        const bool is_a_port =
            std::any_of(survey.all.begin(), survey.all.end(),
                        [&](const auto& each) { return each.port->netdev == interface.name; });
        if (interface.host_only && !is_a_port && !interface.reaches(at.srun_address)) {
            survey.host_only.push_back(interface.name);
        } else if (interface.running) {
            survey.interfaces.push_back(&interface);
        }
    }
    if (survey.interfaces.empty() || !at.several_nodes) survey.host_only.clear();
    // libfabric would take the fastest too.
    std::stable_sort(survey.interfaces.begin(), survey.interfaces.end(),
                     [&](const Interface* a, const Interface* b) {
                         return std::pair(a->mbps, a->reaches(at.srun_address)) >
                                std::pair(b->mbps, b->reaches(at.srun_address));
                     });
}

Words names_with_ports(const Ports& ports) {
    Words names;
    for (const auto& [device, port] : ports)
        names.push_back(fmt::format("{}:{}", device->name, port->number));
    return names;
}

std::string psm3_pattern(const Ports& ports) {
    Words names;
    for (const auto& [device, port] : ports) {
        if (names.empty() || names.back() != device->name) names.push_back(device->name);
    }
    return names.size() == 1 ? names[0] : fmt::format("@({})", join(names, "|"));
}

// The start that the names of all `chosen` ports have, and of no other.
template <class NameOf>
std::optional<std::string> prefix_of_only(const Ports& chosen, const Ports& all, NameOf name_of) {
    std::string prefix = name_of(chosen.front());
    for (const DevicePort& port : chosen) {
        while (!name_of(port).starts_with(prefix)) prefix.pop_back();
    }
    const auto matches = std::count_if(all.begin(), all.end(), [&](const DevicePort& port) {
        return name_of(port).starts_with(prefix);
    });
    return matches == std::ssize(chosen) && !prefix.empty() ? std::optional(prefix) : std::nullopt;
}

bool has_address(const NetworkSituation& at, const DevicePort& each) {
    return std::any_of(at.interfaces.begin(), at.interfaces.end(), [&](const Interface& interface) {
        return interface.name == each.port->netdev;
    });
}

// Before 2.6, libfabric takes one name or the start of one, and no list. So where `chosen` have no
// start of their own it gets `first`, if there is one. An interface's name is matched whole, and a
// device's is not.
void tell_libfabric(Environment& set, const NetworkSituation& at, const Survey& survey,
                    const Ports& chosen, const DevicePort* first) {
    const bool by_interface =
        std::all_of(chosen.begin(), chosen.end(),
                    [&](const DevicePort& port) { return has_address(at, port); });
    const auto name_of = [&](const DevicePort& each) {
        return by_interface ? each.port->netdev : each.device->name;
    };
    auto name = prefix_of_only(chosen, survey.all, name_of);
    if (!name && first != nullptr) name = name_of(*first);
    if (name) set[by_interface ? "FI_VERBS_IFACE" : "FI_VERBS_DEVICE_NAME"] = *name;
}

void keep_libfabric_on_best(Environment& set, const NetworkSituation& at, const Survey& survey,
                            const RankGrant* grant, int index) {
    // It connects by IP address, so a port without one is no better than a slow one that has one.
    const auto addressed = [&](Ports ports) {
        std::erase_if(ports, [&](const DevicePort& port) { return !has_address(at, port); });
        return ports;
    };
    const Ports chosen = addressed(survey.live).empty() ? survey.best : addressed(survey.best);
    if (chosen.empty()) return;
    const DevicePort* own = &chosen[index % chosen.size()];
    for (const DevicePort& each : chosen) {
        if (grant != nullptr && each.device->name == grant->verbs_device) own = &each;
    }
    // All the ranks that one task starts would be on one port, where the MPI spreads them.
    tell_libfabric(set, at, survey, chosen, at.starts_ranks && chosen.size() > 1 ? nullptr : own);
}

void tell_rails(Environment& set, const NetworkSituation& at, const Survey& survey,
                const Words& devices) {
    Ports rails;
    for (const std::string& name : devices) {
        const auto is_on_it = [&](const DevicePort& each) {
            return each.device->name == name && each.port->active;
        };
        for (const Ports* ports : {&survey.best, &survey.usable, &survey.all}) {
            const auto found = std::find_if(ports->begin(), ports->end(), is_on_it);
            if (found == ports->end()) continue;
            rails.push_back(*found);
            break;
        }
    }
    if (rails.empty()) return;
    set["UCX_NET_DEVICES"] = join(names_with_ports(rails), ",");
    if (rails.size() > 2)
        set["UCX_MAX_RNDV_RAILS"] = std::to_string(rails.size());  // 2 by default.
    set["NCCL_IB_HCA"] = "=" + join(names_with_ports(rails), ",");
    set["PSM3_NIC"] = psm3_pattern(rails);
    if (rails.size() > 1) set["PSM3_MULTIRAIL"] = "1";
    tell_libfabric(set, at, survey, rails, &rails.front());
}

// UCX's list is for TCP too, which a job may choose at any time. Newer releases use no bridge, and
// warn of one in the list.
void tell_ucx(NetworkAdvice& advice, const NetworkSituation& at, const Survey& survey,
              bool has_bad_ports) {
    Words names = names_with_ports(has_bad_ports ? survey.usable : survey.live);
    const size_t ports = names.size();
    for (const Interface* interface : survey.interfaces) {
        if (!interface->bridge) names.push_back(interface->name);
    }
    if (!has_bad_ports && (survey.host_only.empty() || names.size() == ports)) return;
    if (at.audience != Audience::launcher) {
        advice.variables["UCX_NET_DEVICES"] = join(names, ",");
        return;
    }
    constexpr size_t kLongestLine = 195;  // UCX's parser splits one of 200.
    const auto line = [&] { return fmt::format("UCX_NET_DEVICES={}\n", join(names, ",")); };
    while (line().size() > kLongestLine && names.size() > ports + 1) names.pop_back();
    if (line().size() <= kLongestLine) advice.files["ucx.conf"] = line();
}

// Each of these libraries passes over a dead port by itself. Beside an HFI that verbs cannot open,
// no port is usable, and a slow one is the best that they have.
void keep_off_bad_ports(NetworkAdvice& advice, const NetworkSituation& at, const Survey& survey,
                        const RankGrant* grant, int index) {
    Environment& set = advice.variables;
    const auto leaves_some_out = [&](const Ports& ports) {
        return !ports.empty() && ports.size() < survey.live.size();
    };
    tell_ucx(advice, at, survey, leaves_some_out(survey.usable));
    if (leaves_some_out(survey.usable)) {
        const std::string ports = "=" + join(names_with_ports(survey.usable), ",");
        if (at.audience == Audience::ranks) {
            set["NCCL_IB_HCA"] = ports;
        } else {
            advice.files["nccl.conf"] = fmt::format("NCCL_IB_HCA={}\n", ports);
        }
    }
    if (at.audience != Audience::ranks || !leaves_some_out(survey.best)) return;
    // PSM3 is for Ethernet and InfiniBand.
    if (!survey.best.front().device->hfi) set["PSM3_NIC"] = psm3_pattern(survey.best);
    keep_libfabric_on_best(set, at, survey, grant, index);
}

void keep_off_bad_interfaces(Environment& set, const NetworkSituation& at, const Survey& survey) {
    const Interface* chosen = survey.host_only.empty() ? nullptr : survey.interfaces.front();
    // The list replaces Open MPI's own, which is its first two.
    if (chosen != nullptr && at.may_tell_open_mpi)
        set["OMPI_MCA_btl_tcp_if_exclude"] = "127.0.0.1/8,sppp," + join(survey.host_only, ",");
    // A node's fastest interface may be on the very fabric that the others lack.
    for (const Interface* interface : survey.interfaces) {
        if (at.fabric && at.fabric->falls_back_to_tcp() && interface->reaches(at.srun_address))
            chosen = interface;
    }
    if (chosen == nullptr || at.audience != Audience::ranks) return;
    for (const char* name : {"FI_TCP_IFACE", "FI_SOCKETS_IFACE", "BERTH_TCP_INTERFACE"})
        set[name] = chosen->name;
}

// Each node would otherwise pick the best that it has, and the ranks would not agree.
void agree_on_transport(Environment& set, const NetworkSituation& at) {
    if (!at.fabric) return;
    const bool tcp = at.fabric->falls_back_to_tcp();
    if (at.fabric->strands_hfis) {
        set["OMPI_MCA_mtl"] = "^psm2,ofi";
        set["FI_PROVIDER"] = "^psm2,opx";
    }
    if (tcp) {
        set["OMPI_MCA_pml"] = "ob1";
        set["FI_PROVIDER"] = "tcp";
        set["NCCL_IB_DISABLE"] = "1";
    }
    if (tcp || at.fabric->strands_hfis) {
        set["BERTH_TRANSPORTS"] =
            fmt::format("shm,{}{}", at.has_contexts ? "psm2," : "", tcp ? "tcp" : "verbs");
    }
}

void point_to_files(NetworkAdvice& advice, const std::string& state_dir) {
    if (advice.files.empty()) return;
    advice.folder = fmt::format("{}/ports-{:016x}", state_dir, fingerprint(encode(advice.files)));
    if (advice.files.contains("ucx.conf")) advice.variables["UCX_CONFIG_DIR"] = advice.folder;
    if (advice.files.contains("nccl.conf"))
        advice.variables["NCCL_CONF_FILE"] = advice.folder + "/nccl.conf";
}

}  // namespace

NetworkAdvice advise_networks(const NetworkSituation& at, const RankGrant* grant, int index) {
    Survey survey;
    survey_ports(survey, at);
    survey_interfaces(survey, at);
    NetworkAdvice advice;
    if (grant != nullptr && !grant->verbs_rails.empty()) {
        tell_rails(advice.rails, at, survey, grant->verbs_rails);
    } else {
        keep_off_bad_ports(advice, at, survey, grant, index);
    }
    keep_off_bad_interfaces(advice.variables, at, survey);
    agree_on_transport(advice.variables, at);
    point_to_files(advice, at.policy.state_dir);
    return advice;
}

Environment yielding_to(const Environment& settings, Environment advice, Source source) {
    for (const Advised& advised : kAdvised) {
        if ((advised.is_in_files || source == Source::environment) && rival_in(settings, advised))
            advice.erase(advised.name);
    }
    return advice;
}

bool may_yield_to_files(const Environment& advice) {
    return std::any_of(kAdvised.begin(), kAdvised.end(), [&](const Advised& advised) {
        return advised.is_in_files && advice.contains(advised.name);
    });
}

std::vector<std::string> rail_notes(const Environment& settings) {
    constexpr std::array<std::string_view, 4> kOneOfEach{"UCX_NET_DEVICES", "FI_VERBS_IFACE",
                                                         "PSM3_NIC", "NCCL_IB_HCA"};
    Words notes;
    for (const Advised& advised : kAdvised) {
        const auto rival = rival_in(settings, advised);
        if (rival && std::count(kOneOfEach.begin(), kOneOfEach.end(), advised.name) > 0)
            notes.push_back(fmt::format("{} is set, so its library ignores --verbs-rails", *rival));
    }
    return notes;
}

std::vector<std::string> network_variables() {
    Words names;
    for (const Advised& advised : kAdvised) names.emplace_back(advised.name);
    return names;
}

}  // namespace berth

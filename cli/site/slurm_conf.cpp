#include "cli/site/slurm_conf.hpp"

#include <algorithm>

#include "cli/site/lines.hpp"
#include "common/hostlist.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

class SlurmConfReader {
  public:
    explicit SlurmConfReader(std::string host) : host_(std::move(host)) {}

    Result<> read(const std::string& file) {
        if (++files_ > kMaxIncludedFiles) {
            return fail("{} is one of more than {} included files", file, kMaxIncludedFiles);
        }
        const auto text = read_text(file, kMaxSlurmConfBytes);
        if (!text) return pass_on(text);
        std::string whole;
        for (Lines line(*text); line.next();) {
            whole += trim(line.content());
            if (whole.ends_with('\\')) {
                whole.back() = ' ';
            } else if (auto added = add_line(file, std::exchange(whole, {})); !added) {
                return added;
            }
        }
        return {};
    }

    SlurmConf conf;

  private:
    Result<> add_line(const std::string& file, std::string_view line) {
        const size_t end = std::min(line.find_first_of(" \t="), line.size());
        const std::string subject = lower_case(line.substr(0, end));
        if (subject == "include") return include(file, std::string(trim(line.substr(end))));
        if (subject == "nodename") {
            if (!conf.node) add_nodes(settings_in(line));
        } else if (subject == "partitionname") {
            add_partition(settings_in(line));
        } else if (subject == "nodeset") {
            conf.node_sets.insert(settings_in(line)[subject]);
        } else {
            for (auto& [key, value] : settings_in(line)) conf.settings[key] = std::move(value);
        }
        return {};
    }

    Result<> include(const std::string& file, std::string pattern) {
        if (const size_t at = pattern.find("%c"); at != std::string::npos) {
            pattern.replace(at, 2, lower_case(conf.settings["clustername"]));
        }
        for (const std::string& other : included_by(file, pattern)) {
            if (auto included = read(other); !included) return included;
        }
        return {};
    }

    void add_partition(ConfValues line) {
        // Slurm still takes OverSubscribe's former name.
        if (const auto shared = lookup(line, "shared")) line.emplace("oversubscribe", *shared);
        line.insert(partition_defaults_.begin(), partition_defaults_.end());
        const std::string name = line["partitionname"];
        (lower_case(name) == "default" ? partition_defaults_ : conf.partitions[name]) =
            std::move(line);
    }

    void add_nodes(ConfValues line) {
        line.insert(defaults_.begin(), defaults_.end());
        if (lower_case(line["nodename"]) == "default") {
            defaults_ = std::move(line);
            return;
        }
        const auto listed = [&](const char* key) {
            return expand_hostlist(line[key]).value_or(std::vector<std::string>{});
        };
        const auto names = listed("nodename");
        for (const auto& hosts : {names, listed("nodehostname")}) {
            const size_t at =
                std::find_if(hosts.begin(), hosts.end(),
                             [&](const std::string& name) {
                                 return name == host_ || name.substr(0, name.find('.')) == host_;
                             }) -
                hosts.begin();
            if (at >= std::min(hosts.size(), names.size())) continue;
            conf.node = slurm_node_from(line);
            conf.node->name = names[at];
            return;
        }
    }

    std::string host_;
    ConfValues defaults_;
    ConfValues partition_defaults_;
    int files_ = 0;
};

}  // namespace

bool lists(const ConfValues& settings, const char* key, std::string_view word) {
    const std::string value = lower_case(lookup(settings, key).value_or(""));
    const auto words = split(value, ",");
    return std::find(words.begin(), words.end(), lower_case(word)) != words.end();
}

bool SlurmConf::may_have_node(const ConfValues& partition) const {
    return !node || !nodes_in(partition, {node->name}).empty();
}

std::vector<std::string> SlurmConf::nodes_in(const ConfValues& partition,
                                             std::vector<std::string> names) const {
    if (lists(partition, "nodes", "all")) return names;
    const auto listed = expand_hostlist(lookup(partition, "nodes").value_or(""))
                            .value_or(std::vector<std::string>{});
    const std::set<std::string> its(listed.begin(), listed.end());
    if (std::none_of(node_sets.begin(), node_sets.end(),
                     [&](const std::string& set) { return its.contains(set); }))
        std::erase_if(names, [&](const std::string& name) { return !its.contains(name); });
    return names;
}

std::optional<std::filesystem::path> slurm_prefix(const Environment& environment) {
    const std::string path = lookup(environment, "PATH").value_or("") + ":/usr/bin:/usr/local/bin";
    for (const std::string_view programs : split(path, ":")) {
        std::error_code error;
        const auto srun =
            std::filesystem::canonical(std::filesystem::path(programs) / "srun", error);
        if (!error) return srun.parent_path().parent_path();
    }
    return std::nullopt;
}

std::optional<std::string> find_slurm_conf(const Environment& environment) {
    if (auto named = lookup(environment, "SLURM_CONF"); named && !named->empty()) return named;
    const auto prefix = slurm_prefix(environment).value_or("/usr/local");
    for (const char* folder :
         {"etc", "etc/slurm", "/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf"}) {
        std::string path = prefix / folder / "slurm.conf";
        if (::access(path.c_str(), F_OK) == 0) return path;
    }
    return std::nullopt;
}

Result<SlurmConf> read_slurm_conf(const std::string& path, const std::string& host) {
    SlurmConfReader reader(host);
    return reader.read(path).map([&] { return std::move(reader.conf); });
}

}  // namespace berth::cli

#include "cli/slurm_conf.hpp"

#include "cli/lines.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

// Slurm lets spaces surround the equals sign, and quotes a value.
void add_settings(SlurmConf& conf, std::string_view line) {
    for (size_t equals = 0; (equals = line.find('=')) != std::string_view::npos;) {
        const std::string key = lower_case(trim(line.substr(0, equals)));
        if (key == "nodename" || key == "partitionname") return;
        line = trim(line.substr(equals + 1));
        const bool quoted = line.starts_with('"');
        line.remove_prefix(quoted ? 1 : 0);
        const std::string_view value = line.substr(0, line.find_first_of(quoted ? "\"" : kBlanks));
        conf[key] = value;
        line.remove_prefix(std::min(value.size() + 1, line.size()));
    }
}

Result<> read_conf_file(SlurmConf& conf, const std::string& file, int& files) {
    if (++files > kMaxIncludedFiles) {
        return fail("{} is one of more than {} included files", file, kMaxIncludedFiles);
    }
    const auto text = read_text(file, kMaxSlurmConfBytes);
    if (!text) return pass_on(text);
    std::string whole;
    for (Lines line(*text); line.next();) {
        whole += trim(line.content());
        if (whole.ends_with('\\')) {
            whole.back() = ' ';
            continue;
        }
        const size_t blank = std::min(whole.find_first_of(kBlanks), whole.size());
        if (lower_case(whole.substr(0, blank)) == "include") {
            std::string pattern(trim(std::string_view(whole).substr(blank)));
            if (const size_t at = pattern.find("%c"); at != std::string::npos) {
                pattern.replace(at, 2, lower_case(conf["clustername"]));
            }
            for (const std::string& other : included_by(file, pattern)) {
                if (auto read = read_conf_file(conf, other, files); !read) return read;
            }
        } else {
            add_settings(conf, whole);
        }
        whole.clear();
    }
    return {};
}

}  // namespace

std::optional<std::string> find_slurm_conf(const Environment& environment) {
    if (auto named = lookup(environment, "SLURM_CONF"); named && !named->empty()) return named;
    for (const char* path : {"/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf",
                             "/usr/local/etc/slurm.conf", "/run/slurm/conf/slurm.conf"}) {
        if (::access(path, F_OK) == 0) return path;
    }
    return std::nullopt;
}

Result<SlurmConf> read_slurm_conf(const std::string& path) {
    SlurmConf conf;
    int files = 0;
    return read_conf_file(conf, path, files).map([&] { return std::move(conf); });
}

}  // namespace berth::cli

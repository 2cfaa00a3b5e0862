#include "cli/plan/hostfile.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <map>

#include "cli/site/lines.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

std::string in_quotes(std::string_view text) {
    constexpr size_t kShown = 80;
    return fmt::format("'{}{}'", printable(text.substr(0, kShown)),
                       text.size() > kShown ? "..." : "");
}

Result<> read_ranks(std::optional<int>& field, std::string_view text) {
    if (field) return fail("the count is given twice");
    field = parse_number<int>(trim(text));
    if (field >= 0 && field <= kMaxRanks) return {};
    return fail("{} is not a count from 0 to the limit of {}", in_quotes(text), kMaxRanks);
}

struct HostKey {
    std::string_view name;
    std::optional<int> Host::*field;  // Null: it has no bearing on a plan.
};

constexpr std::array<HostKey, 15> kHostKeys{{
    {"slots", &Host::ranks},
    {"count", &Host::ranks},
    {"cpu", &Host::ranks},
    {"max_slots", &Host::most},
    {"slots_max", &Host::most},
    {"max_count", &Host::most},
    {"count_max", &Host::most},
    {"max_cpu", &Host::most},
    {"cpu_max", &Host::most},
    {"user"},
    {"username"},
    {"user_name"},
    {"port"},
    {"binding"},
    {"ifhn"},
}};

// Open MPI lets spaces surround the equals sign.
Result<> read_host_keys(Host& host, std::string_view text) {
    while (!(text = trim(text)).empty()) {
        const size_t equals = text.find('=');
        std::string key = lower_case(trim(text.substr(0, equals)));
        std::replace(key.begin(), key.end(), '-', '_');
        const auto* const known =
            std::find_if(kHostKeys.begin(), kHostKeys.end(),
                         [&](const HostKey& spec) { return spec.name == key; });
        if (known == kHostKeys.end() || equals == text.npos) {
            return fail("expected slots=N or max_slots=N, not {}", in_quotes(text));
        }
        text = trim(text.substr(equals + 1));
        const std::string_view value = text.substr(0, text.find_first_of(kBlanks));
        text.remove_prefix(value.size());
        if (known->field == nullptr) continue;
        if (auto read = read_ranks(host.*known->field, value); !read) return read;
    }
    return {};
}

bool is_ipv6(std::string_view name) {
    in6_addr address{};
    return ::inet_pton(AF_INET6, std::string(name.substr(0, name.find('%'))).c_str(), &address) ==
           1;
}

// [USER@]HOSTS[:N|*N] [KEY=VALUE...]
Result<> add_hosts(std::vector<Host>& hosts, std::string_view item) {
    std::string_view name = item.substr(0, item.find_first_of(kBlanks));
    Host host;
    if (auto read = read_host_keys(host, item.substr(name.size())); !read) return read;
    name.remove_prefix(name.find('@') + 1);
    const size_t mark = name.find_first_of(is_ipv6(name.substr(0, name.find('*'))) ? "*" : ":*");
    if (mark != name.npos) {
        if (auto read = read_ranks(host.ranks, name.substr(mark + 1)); !read) return read;
    }
    if (host.ranks && host.most && host.ranks > host.most) return fail("slots is above max_slots");
    auto names = expand_hostlist(name.substr(0, mark), kMaxHosts - hosts.size());
    if (!names) return pass_on(names);
    if (names->empty()) return fail("{} has no host's name", in_quotes(item));
    for (std::string& each : *names) hosts.push_back({std::move(each), host.ranks, host.most});
    return {};
}

}  // namespace

Result<std::vector<Host>> parse_hostfile(std::string_view text) {
    std::vector<Host> hosts;
    for (Lines line(text); line.next();) {
        std::string_view rest = line.content();
        rest = rest.substr(0, rest.find("//"));  // Open MPI's other kind of comment.
        // The commas of `binding=user:0,1` do not separate hosts.
        const size_t equals = rest.find('=');
        const bool one_item = equals != rest.npos && rest.find(',') > equals;
        while (!rest.empty()) {
            const std::string_view item =
                one_item ? trim(std::exchange(rest, {})) : take_item(rest);
            if (item.empty()) continue;
            if (const auto added = add_hosts(hosts, item); !added) {
                return fail("{}: {}", line.number(), added.error().message);
            }
        }
    }
    return hosts;
}

Result<std::vector<Host>> read_hostfile(const std::string& path) {
    const auto text = read_text(path == "-" ? "/dev/stdin" : path, kMaxHostfileBytes);
    if (!text) return pass_on(text);
    auto hosts = parse_hostfile(*text);
    if (!hosts) return fail("{}:{}", path, hosts.error().message);
    if (hosts->empty()) return fail("{} names no host", path);
    return hosts;
}

std::string hostfile_text(const std::vector<Host>& hosts, HostfileFormat format) {
    std::map<std::string_view, int> totals;
    for (const Host& host : hosts) totals[host.name] += host.ranks.value_or(1);
    std::string text;
    for (const Host& host : hosts) {
        const int ranks = host.ranks.value_or(1);
        if (format == HostfileFormat::slurm) {
            for (int rank = 0; rank < ranks; ++rank) text += host.name + "\n";
        } else if (const auto total = totals.extract(host.name)) {
            const char* between = format == HostfileFormat::openmpi ? " slots=" : ":";
            text += fmt::format("{}{}{}\n", host.name, between, total.mapped());
        }
    }
    return text;
}

}  // namespace berth::cli

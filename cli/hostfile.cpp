#include "cli/hostfile.hpp"

#include <algorithm>
#include <array>

#include "cli/lines.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

constexpr size_t kMaxHostNameBytes = 255;  // DNS's own limit.

std::string in_quotes(std::string_view text) {
    constexpr size_t kShown = 80;
    return fmt::format("'{}{}'", printable(text.substr(0, kShown)),
                       text.size() > kShown ? "..." : "");
}

tl::unexpected<Error> too_many_hosts() {
    return fail("there are more hosts than the limit of {}", kMaxHosts);
}

// Takes what comes before the first comma outside brackets off `text`.
std::string_view take_item(std::string_view& text) {
    size_t end = 0;
    for (bool inside = false; end < text.size() && (inside || text[end] != ','); ++end) {
        inside = text[end] == '[' || (inside && text[end] != ']');
    }
    const std::string_view item = text.substr(0, end);
    text.remove_prefix(std::min(end + 1, text.size()));
    return trim(item);
}

bool is_host_name(std::string_view name) {
    const auto allowed = [](unsigned char c) {
        return std::isalnum(c) != 0 ||
               std::string_view("-_.:").find(static_cast<char>(c)) != std::string_view::npos;
    };
    return !name.empty() && name[0] != '-' && std::all_of(name.begin(), name.end(), allowed);
}

// Appends the names that `done` + `rest` stands for. `done` has no brackets left.
Result<> expand_into(std::vector<std::string>& names, const std::string& done,
                     std::string_view rest, size_t limit) {
    const size_t open = rest.find('[');
    const size_t close = rest.find(']', open);
    const std::string stem = done + std::string(rest.substr(0, close == rest.npos ? close : open));
    if (stem.size() > kMaxHostNameBytes) return fail("{} is too long for a host", in_quotes(stem));
    if (close == rest.npos) {
        if (!is_host_name(stem)) return fail("{} is not a host's name", in_quotes(stem));
        if (names.size() >= limit) return too_many_hosts();
        names.push_back(stem);
        return {};
    }
    const auto ranges = split(rest.substr(open + 1, close - open - 1), ",");
    if (ranges.empty()) return fail("{} has empty brackets", in_quotes(rest));
    for (const std::string_view range : ranges) {
        const std::string_view low = range.substr(0, range.find('-'));
        const auto first = parse_number<uint32_t>(low);
        const auto last = parse_number<uint32_t>(low == range ? low : range.substr(low.size() + 1));
        if (!first || !last || *last < *first) return fail("{} is not a range", in_quotes(range));
        if (*last - *first >= limit) return too_many_hosts();
        for (uint64_t n = *first; n <= *last; ++n) {
            auto added = expand_into(names, fmt::format("{}{:0{}}", stem, n, low.size()),
                                     rest.substr(close + 1), limit);
            if (!added) return added;
        }
    }
    return {};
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

// [USER@]HOSTS[:N|*N] [KEY=VALUE...]
Result<> add_hosts(std::vector<Host>& hosts, std::string_view item) {
    std::string_view name = item.substr(0, item.find_first_of(kBlanks));
    Host host;
    if (auto read = read_host_keys(host, item.substr(name.size())); !read) return read;
    name.remove_prefix(name.find('@') + 1);
    // An IPv6 address has two colons or more, and no count after one.
    const size_t mark =
        name.find_first_of(std::count(name.begin(), name.end(), ':') > 1 ? "*" : ":*");
    if (mark != name.npos) {
        if (auto read = read_ranks(host.ranks, name.substr(mark + 1)); !read) return read;
    }
    if (host.ranks && host.most && host.ranks > host.most) return fail("slots is above max_slots");
    std::vector<std::string> names;
    auto expanded = expand_into(names, "", name.substr(0, mark), kMaxHosts - hosts.size());
    for (std::string& each : names) hosts.push_back({std::move(each), host.ranks, host.most});
    return expanded;
}

}  // namespace

Result<std::vector<std::string>> expand_hostlist(std::string_view text, size_t limit) {
    std::vector<std::string> names;
    while (!text.empty()) {
        const std::string_view item = take_item(text);
        if (item.empty()) continue;
        if (const auto added = expand_into(names, "", item, limit); !added) return pass_on(added);
    }
    return names;
}

Result<std::vector<Host>> parse_hostfile(std::string_view text) {
    std::vector<Host> hosts;
    for (Lines line(text); line.next();) {
        std::string_view rest = line.content();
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
    std::string text;
    for (const Host& host : hosts) {
        const int ranks = host.ranks.value_or(1);
        if (format == HostfileFormat::slurm) {
            for (int rank = 0; rank < ranks; ++rank) text += host.name + "\n";
        } else {
            const char* between = format == HostfileFormat::openmpi ? " slots=" : ":";
            text += fmt::format("{}{}{}\n", host.name, between, ranks);
        }
    }
    return text;
}

}  // namespace berth::cli

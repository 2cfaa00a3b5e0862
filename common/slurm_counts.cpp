#include "common/slurm_counts.hpp"

#include <algorithm>

#include "common/hostlist.hpp"
#include "common/text.hpp"

namespace berth {
namespace {

// The last field is a type, such as "a100", when there is no count.
int64_t gres_count(std::string_view field) {
    const bool kilo = field.ends_with('K') || field.ends_with('k');
    const auto number = parse_number<uint32_t>(field.substr(0, field.size() - (kilo ? 1 : 0)));
    return number ? int64_t{*number} * (kilo ? 1024 : 1) : 1;
}

}  // namespace

Result<std::vector<CountRun>> parse_count_runs(std::string_view text) {
    std::vector<CountRun> runs;
    size_t total = 0;
    for (const std::string_view item : split(text, ",")) {
        const size_t open = item.ends_with(')') ? item.find("(x") : item.npos;
        const auto count = parse_number<int>(item.substr(0, open));
        const auto nodes = open == item.npos
                               ? 1
                               : parse_number<int>(item.substr(open + 2, item.size() - open - 3));
        if (!count || *count < 0 || !nodes || *nodes < 1) {
            return fail("'{}' is not a count such as 2 or 2(x3)", printable(item));
        }
        total += static_cast<size_t>(*nodes);
        if (total > kMaxHosts) return fail("there are counts for more than {} nodes", kMaxHosts);
        runs.push_back({*count, *nodes});
    }
    return runs;
}

std::map<std::string, int> parse_gres(std::string_view text) {
    std::map<std::string, int> counts;
    while (!text.empty()) {
        const std::string_view fields = text.substr(0, text.find_first_of("(,"));
        std::string_view count = fields.substr(fields.rfind(':') + 1);
        text.remove_prefix(fields.size());
        // What is in brackets has commas of its own.
        while (text.starts_with('(')) {
            const size_t close = text.find(')');
            if (close == text.npos) return counts;
            if (text.starts_with("(CNT:")) count = text.substr(5, close - 5);
            text.remove_prefix(close + 1);
        }
        if (text.starts_with(',')) text.remove_prefix(1);

        const std::string name(fields.substr(0, fields.find(':')));
        if (name.empty() || (counts.size() == kMaxGresNames && !counts.contains(name))) continue;
        int& total = counts[name];
        total = static_cast<int>(std::min<int64_t>(total + gres_count(count), kMaxGresCount));
    }
    return counts;
}

std::string gres_without(std::string_view request, const std::string& name) {
    std::vector<std::string> entries;
    bool named = false;
    for (const std::string_view entry : split(request, ",")) {
        // The prefix is "gres:" or, from Slurm 23.11, "gres/".
        const size_t prefix = entry.starts_with("gres:") || entry.starts_with("gres/") ? 5 : 0;
        const bool is_it = entry.substr(prefix, entry.find_first_of(":=", prefix) - prefix) == name;
        named |= is_it;
        entries.push_back(is_it ? fmt::format("{}{}:0", entry.substr(0, prefix), name)
                                : std::string(entry));
    }
    return named ? join(entries, ",") : "";
}

}  // namespace berth

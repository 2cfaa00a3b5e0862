#include "common/hostlist.hpp"

#include <algorithm>

#include "common/text.hpp"

namespace berth {
namespace {

constexpr size_t kMaxHostNameBytes = 255;  // DNS's own limit.

std::string quoted(std::string_view text) {
    constexpr size_t kShown = 80;
    return fmt::format("'{}{}'", printable(text.substr(0, kShown)),
                       text.size() > kShown ? "..." : "");
}

tl::unexpected<Error> too_many_hosts() {
    return fail("there are more hosts than the limit of {}", kMaxHosts);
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
    if (stem.size() > kMaxHostNameBytes) return fail("{} is too long for a host", quoted(stem));
    if (close == rest.npos) {
        if (!is_host_name(stem)) return fail("{} is not a host's name", quoted(stem));
        if (names.size() >= limit) return too_many_hosts();
        names.push_back(stem);
        return {};
    }
    const auto ranges = split(rest.substr(open + 1, close - open - 1), ",");
    if (ranges.empty()) return fail("{} has empty brackets", quoted(rest));
    for (const std::string_view range : ranges) {
        const std::string_view low = range.substr(0, range.find('-'));
        const auto first = parse_number<uint32_t>(low);
        const auto last = parse_number<uint32_t>(low == range ? low : range.substr(low.size() + 1));
        if (!first || !last || *last < *first) return fail("{} is not a range", quoted(range));
        if (*last - *first >= limit) return too_many_hosts();
        for (uint64_t n = *first; n <= *last; ++n) {
            auto added = expand_into(names, fmt::format("{}{:0{}}", stem, n, low.size()),
                                     rest.substr(close + 1), limit);
            if (!added) return added;
        }
    }
    return {};
}

// "n007" has the stem "n" and the digits "007". With too many digits, all of it is stem.
struct NumberedName {
    explicit NumberedName(std::string_view name) {
        const size_t first = name.find_last_not_of("0123456789") + 1;
        number = parse_number<uint32_t>(name.substr(first));
        stem = name.substr(0, number ? first : name.size());
        digits = name.substr(stem.size());
    }

    std::string_view stem;
    std::string_view digits;
    std::optional<uint32_t> number;
};

}  // namespace

std::string_view take_item(std::string_view& text) {
    size_t end = 0;
    for (bool inside = false; end < text.size() && (inside || text[end] != ','); ++end) {
        inside = text[end] == '[' || (inside && text[end] != ']');
    }
    const std::string_view item = text.substr(0, end);
    text.remove_prefix(std::min(end + 1, text.size()));
    return trim(item);
}

std::string compress_hostlist(const std::vector<std::string>& names) {
    const std::vector<NumberedName> hosts(names.begin(), names.end());
    const auto alike = [&](size_t a, size_t b) {
        return b < hosts.size() && hosts[a].number && hosts[b].number &&
               hosts[a].stem == hosts[b].stem;
    };
    std::vector<std::string> items;
    for (size_t first = 0, next = 0; first < hosts.size(); first = next) {
        std::vector<std::string> ranges;
        while (alike(first, next)) {
            const NumberedName& low = hosts[next++];
            for (uint64_t n = *low.number + 1ULL;
                 alike(first, next) &&
                 hosts[next].digits == fmt::format("{:0{}}", n, low.digits.size());
                 ++n) {
                ++next;
            }
            const std::string_view high = hosts[next - 1].digits;
            ranges.push_back(high == low.digits ? std::string(high)
                                                : fmt::format("{}-{}", low.digits, high));
        }
        next = std::max(next, first + 1);
        items.push_back(next == first + 1
                            ? names[first]
                            : fmt::format("{}[{}]", hosts[first].stem, join(ranges, ",")));
    }
    return join(items, ",");
}

Result<std::vector<std::string>> expand_hostlist(std::string_view text, size_t limit) {
    std::vector<std::string> names;
    while (!text.empty()) {
        const std::string_view item = take_item(text);
        if (item.empty()) continue;
        if (const auto added = expand_into(names, "", item, limit); !added) return pass_on(added);
    }
    return names;
}

}  // namespace berth

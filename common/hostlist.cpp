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

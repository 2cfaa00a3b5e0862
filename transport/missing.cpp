#include "transport/missing.hpp"

#include <unistd.h>

#include <algorithm>

#include "common/file.hpp"
#include "common/text.hpp"
#include "transport/request.hpp"

namespace berth::transport {
namespace {

constexpr size_t kMaxNamedNodes = 8;
constexpr size_t kMaxNamedRanks = 1024;

}  // namespace

std::string name_ranks(std::vector<int> ranks, const std::function<std::string(int)>& node_of,
                       std::string_view noun) {
    std::sort(ranks.begin(), ranks.end());
    ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
    const bool any = std::erase(ranks, kAnySource) != 0;

    std::vector<std::pair<std::string, std::vector<int>>> nodes;
    size_t named = 0;
    for (; named < std::min(ranks.size(), kMaxNamedRanks); ++named) {
        const std::string node = node_of(ranks[named]);
        auto entry = std::find_if(nodes.begin(), nodes.end(),
                                  [&](const auto& each) { return each.first == node; });
        if (entry == nodes.end() && nodes.size() == kMaxNamedNodes) break;
        if (entry == nodes.end()) entry = nodes.insert(entry, {node, {}});
        entry->second.push_back(ranks[named]);
    }

    std::vector<std::string> parts;
    parts.reserve(nodes.size() + 2);
    for (const auto& [node, here] : nodes) {
        parts.push_back(fmt::format("{}{} {}{}{}", noun, here.size() == 1 ? "" : "s",
                                    format_ranges(here), node.empty() ? "" : " on ",
                                    printable(node)));
    }
    if (named < ranks.size()) parts.push_back(fmt::format("and {} more", ranks.size() - named));
    if (any) parts.push_back(fmt::format("any {}", noun));
    return join(parts, ", ");
}

void tell_user(const std::string& text, const std::string& advice) {
    const std::string second_line = advice.empty() ? "" : "berth: " + advice + "\n";
    // There is nowhere else to say it.
    (void)write_all(STDERR_FILENO, "berth: " + text + "\n" + second_line);
}

}  // namespace berth::transport

#include "pmi_server/protocol/layout.hpp"

#include <numeric>
#include <span>

#include "common/text.hpp"

namespace berth::pmi {
namespace {

constexpr std::string_view kNamespacePrefix = "berth.";

// Deals `each` consecutive ranks to each of `nodes` consecutive nodes.
struct Block {
    int first, nodes, each;
};

std::optional<std::string> format_mapping(std::span<const int> member_of, size_t limit) {
    std::vector<Block> blocks;
    for (size_t rank = 0; rank < member_of.size() && blocks.size() <= limit;) {
        const int member = member_of[rank];
        int each = 0;
        for (; rank < member_of.size() && member_of[rank] == member; ++rank) ++each;
        Block* last = blocks.empty() ? nullptr : &blocks.back();
        if (last != nullptr && last->each == each && last->first + last->nodes == member) {
            ++last->nodes;
        } else {
            blocks.push_back({member, 1, each});
        }
    }
    std::string text = "(vector";
    for (const auto& [first, nodes, each] : blocks) {
        text += fmt::format(",({},{},{})", first, nodes, each);
    }
    text += ")";
    return text.size() <= limit ? std::optional(text) : std::nullopt;
}

// The length of the shortest prefix that gives `items` when it is repeated.
size_t shortest_period(const std::vector<int>& items) {
    std::vector<size_t> border(items.size() + 1);
    for (size_t end = 1, length = 0; end < items.size(); ++end) {
        while (length > 0 && items[end] != items[length]) length = border[length];
        if (items[end] == items[length]) ++length;
        border[end + 1] = length;
    }
    return items.size() - border.back();
}

}  // namespace

StepId step_id(const Secret& secret) {
    return digest("step id " + secret.hex());
}

std::string namespace_of(std::string_view step_name, StepId step) {
    return fmt::format("{}{}.{:016x}", kNamespacePrefix, step_name, step);
}

std::optional<StepId> step_of_namespace(std::string_view name) {
    if (!name.starts_with(kNamespacePrefix)) return std::nullopt;
    return parse_number<StepId>(name.substr(name.rfind('.') + 1), 16);
}

std::vector<Run> to_runs(const std::vector<int>& ranks) {
    std::vector<Run> runs;
    for (size_t i = 0; i < ranks.size(); ++i) {
        const int gap = i == 0 ? 0 : ranks[i] - ranks[i - 1];
        if (gap > 0 && (runs.back().count == 1 || runs.back().stride == gap)) {
            runs.back().stride = gap;
            ++runs.back().count;
        } else {
            runs.push_back({ranks[i], 1});
        }
    }
    return runs;
}

std::vector<int> Member::ranks() const {
    std::vector<int> all;
    for (const Run& run : runs) {
        for (int i = 0; i < run.count; ++i) all.push_back(run.first + i * run.stride);
    }
    return all;
}

int Member::size() const {
    int total = 0;
    for (const Run& run : runs) total += run.count;
    return total;
}

int Layout::size() const {
    return std::accumulate(app_sizes.begin(), app_sizes.end(), 0);
}

int Layout::app_of(int rank) const {
    int app = 0;
    for (; rank >= app_sizes[app]; ++app) rank -= app_sizes[app];
    return app;
}

Result<std::vector<int>> Layout::index_ranks() const {
    int64_t declared = 0, placed = 0;
    for (const int app_size : app_sizes) declared += app_size > 0 ? app_size : kMaxRanks + 1;
    for (const Member& member : members) {
        for (const Run& run : member.runs) placed += std::max(run.count, 0);
    }
    if (declared < 1 || declared > kMaxRanks || placed != declared) {
        return fail("the nodes hold {} ranks of {}, and the limit is {}", placed, declared,
                    kMaxRanks);
    }
    std::vector<int> member_of(declared, -1);
    for (size_t member = 0; member < members.size(); ++member) {
        for (const Run& run : members[member].runs) {
            if (run.count < 1) return fail("a run of ranks is empty");
            for (int64_t i = 0; i < run.count; ++i) {
                const int64_t rank = run.first + i * run.stride;
                if (rank < 0 || rank >= declared || member_of[rank] >= 0) {
                    return fail("rank {} of {} is out of range or placed twice", rank, declared);
                }
                member_of[rank] = static_cast<int>(member);
            }
        }
    }
    return member_of;
}

// MPICH and its derivatives repeat a mapping until every rank is placed, so one period is enough.
// Not every reader does, so the whole is given where it fits.
std::optional<std::string> process_mapping(const std::vector<int>& member_of, size_t limit) {
    if (auto whole = format_mapping(member_of, limit)) return whole;
    return format_mapping(std::span(member_of).first(shortest_period(member_of)), limit);
}

}  // namespace berth::pmi

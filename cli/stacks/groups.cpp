#include "cli/stacks/groups.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <map>
#include <memory>

namespace berth::stacks {
namespace {

constexpr std::array<std::string_view, 5> kMpiLibraries{"libmpi", "libberth.so", "liboshmem",
                                                        "libnccl", "librccl"};

// What compilers append to the name of a copy or a piece of a function.
constexpr std::array<std::string_view, 7> kCloneSuffixes{
    ".cold", ".constprop.", ".isra.", ".part.", ".lto_priv.", ".llvm.", ".localalias"};

std::string demangled(const std::string& symbol) {
    const std::unique_ptr<char, decltype(&std::free)> text(
        abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
    if (!text) return symbol;
    std::string name = text.get();
    int depth = 0;
    for (size_t at = name.rfind(')') + 1; at-- > 0;) {
        depth += name[at] == ')' ? 1 : name[at] == '(' ? -1 : 0;
        if (depth == 0) return name.substr(0, at);
    }
    return name;
}

// An MPI that is linked statically is known only by its functions' names, such as MPI_Barrier.
bool is_linked_in_mpi(const Frame& frame) {
    return frame.origin == Origin::program && frame.name.starts_with("MPI_") &&
           frame.name.size() > 4 && std::isupper(static_cast<unsigned char>(frame.name[4])) != 0;
}

// Past the C library's start-up, which every rank has.
size_t first_own_frame(const std::vector<Frame>& frames) {
    const auto named = [&](std::string_view name) {
        return std::find_if(frames.begin(), frames.end(),
                            [name](const Frame& frame) { return frame.name == name; });
    };
    auto first = named("main");
    if (first == frames.end()) {
        first = std::find_if(named("__libc_start_main"), frames.end(),
                             [](const Frame& frame) { return frame.origin == Origin::program; });
    }
    return first == frames.end() ? 0 : static_cast<size_t>(first - frames.begin());
}

void absorb(Group& group, const Group& other) {
    const auto shared = std::mismatch(group.inside.begin(), group.inside.end(),
                                      other.inside.begin(), other.inside.end());
    group.inside.erase(shared.first, group.inside.end());
    group.ranks.insert(group.ranks.end(), other.ranks.begin(), other.ranks.end());
    group.nodes.insert(group.nodes.end(), other.nodes.begin(), other.nodes.end());
    group.unnumbered += other.unnumbered;
}

template <class T, class Less>
void sort_and_drop_repeats(std::vector<T>& items, Less less) {
    std::sort(items.begin(), items.end(), less);
    items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace

bool is_mpi_library(std::string_view path) {
    const std::string_view name = path.substr(path.rfind('/') + 1);
    return std::any_of(kMpiLibraries.begin(), kMpiLibraries.end(),
                       [name](std::string_view start) { return name.starts_with(start); });
}

std::string function_name(const std::string& symbol) {
    std::string name = symbol.substr(0, symbol.find('@', 1));
    for (const std::string_view suffix : kCloneSuffixes)
        name.resize(std::min(name.find(suffix, 1), name.size()));
    if (name.starts_with("_Z")) name = demangled(name);
    // Each function of MPI has a second name, for profilers.
    if (name.starts_with("PMPI_") || name.starts_with("pmpi_")) name.erase(0, 1);
    if (name.size() > kMaxNameBytes) name.replace(kMaxNameBytes - 3, name.npos, "...");
    return name;
}

std::optional<size_t> call_of_mpi(const std::vector<Frame>& frames) {
    std::optional<size_t> call;
    for (size_t i = 0; i < frames.size(); ++i) {
        if (frames[i].origin == Origin::mpi && !call) call = i;
        if (frames[i].origin == Origin::program) call.reset();
    }
    if (call) return call;
    const auto linked_in = std::find_if(frames.begin(), frames.end(), is_linked_in_mpi);
    if (linked_in == frames.end()) return std::nullopt;
    return linked_in - frames.begin();
}

Group group_of(const Stack& stack, std::optional<int> rank, const std::string& node) {
    const auto call = call_of_mpi(stack.frames);
    Group group{.state = stack.state,
                .obstacle = stack.obstacle,
                .detail = stack.detail,
                .in_mpi = call.has_value(),
                .unnumbered = rank ? 0 : 1,
                .nodes = {node}};
    if (rank) group.ranks = {*rank};
    const size_t last = call.value_or(stack.frames.size());
    for (size_t i = std::min(first_own_frame(stack.frames), last); i < stack.frames.size(); ++i)
        (i <= last ? group.place : group.inside).push_back(stack.frames[i].name);
    return group;
}

std::vector<Group> merged(std::vector<Group> groups) {
    std::vector<Group> joined;
    std::map<std::string, size_t> index_of;
    for (Group& group : groups) {
        const auto [at, is_new] = index_of.try_emplace(
            encode(group.state, group.obstacle, group.detail, group.place), joined.size());
        if (is_new) {
            joined.push_back(std::move(group));
        } else {
            absorb(joined[at->second], group);
        }
    }
    for (Group& group : joined) {
        sort_and_drop_repeats(group.ranks, std::less());
        sort_and_drop_repeats(group.nodes, [](const std::string& a, const std::string& b) {
            return ::strverscmp(a.c_str(), b.c_str()) < 0;
        });
    }
    // Between two of one size, a rank that waits in MPI is the less likely cause of a hang.
    const auto order = [](const Group& group) {
        return std::tuple(group.size(), group.state, group.in_mpi,
                          group.ranks.empty() ? INT_MAX : group.ranks[0]);
    };
    std::stable_sort(joined.begin(), joined.end(),
                     [&](const Group& a, const Group& b) { return order(a) < order(b); });
    return joined;
}

}  // namespace berth::stacks

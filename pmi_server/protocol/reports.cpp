#include "pmi_server/protocol/reports.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <cstring>

#include "common/text.hpp"

namespace berth::pmi {
namespace {

constexpr std::string_view kGoesOnWaiting = "and goes on waiting, for";

}  // namespace

std::string describe(const RankReport& rank) {
    if (!rank.wait_status) {
        switch (rank.state) {
            case RankState::absent:
                return "never connected";
            case RankState::finalized:
                return "running, but has finalized";
            case RankState::dropped:
                return "died, or closed its connection, without finalizing";
            default:
                return "running";
        }
    }
    const int status = *rank.wait_status;
    if (WIFSIGNALED(status)) {
        return fmt::format("died of signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
    }
    const int code = WEXITSTATUS(status);
    if (rank.state == RankState::finalized) {
        return fmt::format("finalized and exited with status {}", code);
    }
    return fmt::format(
        "died with exit status {}, {}", code,
        rank.state == RankState::absent ? "and never connected" : "without finalizing");
}

std::string name_ranks(const std::vector<int>& ranks) {
    std::vector<int> sorted = ranks;
    std::sort(sorted.begin(), sorted.end());
    return (ranks.size() == 1 ? "rank " : "ranks ") + format_ranges(sorted);
}

std::vector<std::string> describe_ranks(const std::vector<RankReport>& ranks,
                                        std::string_view node) {
    std::map<std::string, std::vector<int>> by_state;
    for (const RankReport& rank : ranks) by_state[describe(rank)].push_back(rank.rank);
    std::vector<std::string> lines;
    lines.reserve(by_state.size());
    for (const auto& [state, numbers] : by_state) {
        lines.push_back(fmt::format("{} on {}: {}", name_ranks(numbers), node, state));
    }
    return lines;
}

std::string report(std::string headline, const std::vector<std::string>& lines) {
    for (size_t i = 0; i < std::min(lines.size(), kMaxReportLines); ++i)
        headline += "\n  " + lines[i];
    if (lines.size() <= kMaxReportLines) return headline;
    return fmt::format("{}\n  and {} more lines like these", headline,
                       lines.size() - kMaxReportLines);
}

std::string stall_headline(std::string_view waiter, const StepSettings& settings) {
    return fmt::format("{} has waited {} s, {}", waiter,
                       std::chrono::duration<double>(settings.stall_time()).count(),
                       kGoesOnWaiting);
}

bool is_stall_report(std::string_view text) {
    return text.find(kGoesOnWaiting) != std::string_view::npos;
}

std::string report_failure(Operation operation, const std::vector<std::string>& lines) {
    return report(fmt::format("{} cannot complete without:", describe(operation)), lines);
}

Notice refuse_get(const Query& query, size_t bytes) {
    const std::string why =
        bytes > kMaxExchangeBytes
            ? fmt::format("the limit is {}", kMaxExchangeBytes)
            : "its node has finished, and srun could not keep so much. A last fence would hold it";
    return {
        fmt::format("the key '{}' cannot be read from another node: rank {} has put {} bytes, "
                    "and {}.",
                    printable(query.key), query.rank, bytes, why)};
}

int exit_code_of(int wait_status) {
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

}  // namespace berth::pmi

#include "rendezvous/vote/wording.hpp"

#include <algorithm>

#include "common/text.hpp"

namespace berth::vote {

std::string others_too(size_t count) {
    if (count == 0) return "";
    return fmt::format(" (and {})", count_of(static_cast<long long>(count), "more node"));
}

std::vector<std::string> refusal_lines(const TallySetup& setup,
                                       const std::vector<const Ballot*>& refusing, int members,
                                       int waited_seconds) {
    // The tightest node's advice holds for the others too.
    const Ballot& worst = **std::min_element(
        refusing.begin(), refusing.end(),
        [](const Ballot* a, const Ballot* b) { return a->max_ranks < b->max_ranks; });
    std::vector<std::string> nodes;
    nodes.reserve(refusing.size());
    for (const Ballot* ballot : refusing) nodes.push_back(ballot->node);

    std::vector<std::string> options = worst.options;
    if (worst.answer == Answer::busy) {
        options.emplace_back(waited_seconds > 0 ? "again later" : "--berth-wait=300");
    } else if (std::ssize(refusing) < members || options.empty()) {
        options.push_back("--exclude=" + setup.compress(nodes));
    }
    const std::string after = waited_seconds > 0 ? fmt::format(" after {} s", waited_seconds) : "";
    const std::string others =
        nodes.size() > 1 ? fmt::format(" It does not fit on {}.", setup.compress(nodes)) : "";
    return {printable(fmt::format("step {} refused{}: {}{}", setup.step_name, after, worst.reason,
                                  others)),
            printable(fmt::format("try {}.{}{}", join(options, ", or "),
                                  worst.for_admin.empty() ? "" : " ", worst.for_admin))};
}

std::vector<std::string> admission_lines(const TallySetup& setup,
                                         const std::vector<const Ballot*>& ballots) {
    struct Kind {
        std::string first;
        std::vector<std::string> nodes;  // That have the same note to the letter.
        size_t others = 0;               // That have it with other numbers.
    };
    std::vector<std::string> lines;
    std::map<std::string, Kind> kinds;
    for (const Ballot* ballot : ballots) {
        if (setup.verbose && !ballot->reason.empty()) {
            lines.push_back(printable(
                fmt::format("step {} on {}: {}", setup.step_name, ballot->node, ballot->reason)));
        }
        for (const std::string& note : ballot->notes) {
            std::string shape = note;
            std::erase_if(shape, [](char c) { return (c >= '0' && c <= '9') || c == 's'; });
            Kind& kind = kinds.try_emplace(shape, Kind{note}).first->second;
            if (note == kind.first) {
                kind.nodes.push_back(ballot->node);
            } else {
                ++kind.others;
            }
        }
    }
    for (const auto& [shape, kind] : kinds) {
        lines.push_back(printable(fmt::format("{}: {}{}.", setup.compress(kind.nodes), kind.first,
                                              others_too(kind.others))));
    }
    return lines;
}

std::string fault_line(const std::string& step_name, const std::string& fault, bool pmi,
                       bool fail_closed) {
    if (pmi) return fmt::format("step {} cannot have Berth's PMI: {}.", step_name, fault);
    if (fail_closed) return fmt::format("step {} refused (on_fault=closed): {}.", step_name, fault);
    return fmt::format("warning: step {} runs unmanaged: {}.", step_name, fault);
}

}  // namespace berth::vote

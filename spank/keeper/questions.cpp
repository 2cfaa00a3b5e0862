#include "spank/keeper/questions.hpp"

#include "common/subprocess.hpp"
#include "common/text.hpp"
#include "spank/programs.hpp"

namespace berth::keeper {
namespace {

constexpr std::chrono::seconds kNodeTimeout{10};
constexpr std::chrono::seconds kControllerTimeout{5};
constexpr std::chrono::seconds kControllerRest{60};

Result<std::string> probe(std::vector<std::string> words, std::chrono::seconds timeout) {
    words.insert(words.begin(), spank::program_beside_this("berth-probe"));
    auto answer = run_helper({words, spank::helper_environment()}, timeout, kMaxFactsBytes);
    if (answer && !answer->starts_with('{')) {
        return fail("{}", answer->empty() ? words[0] + " gave no answer" : *answer);
    }
    return answer;
}

Result<std::string> ask_controller(std::vector<std::string> words) {
    using Clock = std::chrono::steady_clock;
    static Clock::time_point rests_until;
    const auto began = Clock::now();
    if (began >= rests_until) {
        auto answer = probe(std::move(words), kControllerTimeout);
        if (answer || Clock::now() - began < kControllerTimeout) return answer;
        rests_until = Clock::now() + kControllerRest;
    }
    return fail("the controller did not answer within {} s", kControllerTimeout.count());
}

}  // namespace

Result<NodeFacts> probe_node(const std::string& node, const std::string& state_dir) {
    return probe({"node", node, state_dir}, kNodeTimeout).and_then(parse_node_facts);
}

Result<int> ask_schedulable_cores(const std::string& node) {
    return ask_controller({"cores", node})
        .and_then(parse_node_facts)
        .map([](const NodeFacts& facts) { return facts.schedulable_cores; });
}

Result<JobFacts> ask_about_job(const std::string& node, uint32_t job) {
    return ask_controller({"job", node, std::to_string(job)}).and_then(parse_job_facts);
}

std::vector<uint32_t> ask_ended_jobs(const std::string& node, const std::vector<uint32_t>& jobs) {
    std::vector<std::string> words{"job", node};
    for (const uint32_t job : jobs) words.push_back(std::to_string(job));
    const std::string lines = ask_controller(words).value_or("");
    std::vector<uint32_t> ended;
    for (const std::string_view line : split(lines, "\n")) {
        if (const auto facts = parse_job_facts(line); facts && facts->ended)
            ended.push_back(facts->job);
    }
    return ended;
}

Result<> kill_step(uint32_t job, uint32_t step) {
    return probe({"kill", std::to_string(job), std::to_string(step)}, kControllerTimeout)
        .map([](const auto&) {});
}

}  // namespace berth::keeper

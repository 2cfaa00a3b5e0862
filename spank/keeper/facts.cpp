#include "spank/keeper/facts.hpp"

#include <ctime>

#include "common/file.hpp"
#include "common/subprocess.hpp"
#include "common/text.hpp"
#include "spank/keeper/warn.hpp"
#include "spank/programs.hpp"

namespace berth::keeper {
namespace {

constexpr std::chrono::seconds kProbeTimeout{10};

// How long a node goes on with its count of schedulable cores, and how long without one.
constexpr int64_t kCoresLifetime = 3600;
constexpr int64_t kCoresRetry = 60;

Result<std::string> probe(std::vector<std::string> words) {
    words.insert(words.begin(), spank::program_beside_this("berth-probe"));
    auto answer = run_helper({words, spank::helper_environment()}, kProbeTimeout, kMaxFactsBytes);
    if (answer && !answer->starts_with('{')) {
        return fail("{}", answer->empty() ? words[0] + " gave no answer" : *answer);
    }
    return answer;
}

}  // namespace

Result<NodeFacts> node_facts(const std::string& state_dir, const std::string& node,
                             const std::vector<Device>& devices) {
    const std::string path = node_facts_path(state_dir);
    const std::string stamp = node_stamp(devices);
    const int64_t now = std::time(nullptr);
    auto facts = read_file(path, kMaxFactsBytes).and_then(parse_node_facts);
    if (!facts || facts->stamp != stamp) {
        facts = probe({"node", node, state_dir}).and_then(parse_node_facts);
        if (!facts) return facts;
    }
    if (std::abs(now - facts->time) <
        (facts->schedulable_cores > 0 ? kCoresLifetime : kCoresRetry)) {
        return facts;
    }
    if (const auto asked = probe({"cores", node}).and_then(parse_node_facts)) {
        facts->schedulable_cores = asked->schedulable_cores;
    }
    facts->stamp = stamp;
    facts->time = now;
    warn_on_failure(replace_file(path, to_json(*facts), 0644),
                    "the next step probes the node again");
    return facts;
}

Result<JobFacts> job_facts(const std::string& state_dir, const std::string& node, uint32_t job) {
    const std::string path = job_facts_path(state_dir, job);
    if (auto kept = read_file(path, kMaxFactsBytes).and_then(parse_job_facts)) return kept;
    auto facts = probe({"job", node, std::to_string(job)}).and_then(parse_job_facts);
    if (facts && !facts->ended) {
        warn_on_failure(replace_file(path, to_json(*facts), 0644),
                        "the job's next step asks the controller again");
    }
    return facts;
}

std::vector<uint32_t> ended_jobs(const std::string& node, const std::vector<uint32_t>& jobs) {
    std::vector<std::string> words{"job", node};
    for (const uint32_t job : jobs) words.push_back(std::to_string(job));
    const std::string lines = probe(words).value_or("");
    std::vector<uint32_t> ended;
    for (const std::string_view line : split(lines, "\n")) {
        if (const auto facts = parse_job_facts(line); facts && facts->ended)
            ended.push_back(facts->job);
    }
    return ended;
}

}  // namespace berth::keeper

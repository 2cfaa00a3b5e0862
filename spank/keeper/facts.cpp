#include "spank/keeper/facts.hpp"

#include <ctime>

#include "common/affinity.hpp"
#include "common/file.hpp"
#include "common/subprocess.hpp"
#include "common/text.hpp"
#include "reservation/ledger/ledger.hpp"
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

// Asks the controller once for each job on this node.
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

Result<> find_inventory(Step& step) {
    if (auto prepared = prepare_state_folder(step.policy.state_dir); !prepared) return prepared;
    auto devices = read_devices();
    if (!devices) return pass_on(devices);
    const auto facts = node_facts(step.policy.state_dir, step.facts.node, *devices);
    if (!facts) return pass_on(facts);
    step.inventory = make_inventory(step.facts.node, std::move(*devices), *facts);
    return {};
}

Result<> find_job(Step& step, const SitePolicy& site) {
    if (step.job.cores == 0) return fail("Slurm names no cores for job {}", step.job.id);
    if (!site.depends_on_partition() && step.policy.gres.empty() &&
        !several_nodes_needs_proof(step))
        return {};

    const auto known = job_facts(step.policy.state_dir, step.facts.node, step.job.id);
    if (!known) return pass_on(known);
    step.partition = known->partition;
    step.policy = site.in(known->partition);
    step.job.several_nodes = known->several_nodes;
    step.job.gres = amount_on(known->gres, step.policy.gres);
    return {};
}

}  // namespace

Step study_step(spank::StepFacts facts) {
    const SitePolicy site(facts.policy);
    Step step = read_step(std::move(facts), spank::now_ms());
    step.own_cpus = own_cpus();
    const auto known = find_inventory(step).and_then([&] { return find_job(step, site); });
    if (!known) {
        step.fault = known.error();
        // The user's word for the partition is better than none, now that no quota rests on it.
        step.policy = site.in(lookup(step.facts.environment, "SLURM_JOB_PARTITION").value_or(""));
    }
    classify(step);
    return step;
}

Result<> kill_step(uint32_t job, uint32_t step) {
    return probe({"kill", std::to_string(job), std::to_string(step)}).map([](const auto&) {});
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

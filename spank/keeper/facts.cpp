#include "spank/keeper/facts.hpp"

#include <sys/stat.h>

#include <ctime>

#include "common/affinity.hpp"
#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/ledger/ledger.hpp"
#include "spank/keeper/questions.hpp"
#include "spank/keeper/warn.hpp"
#include "spank/step_shape.hpp"

namespace berth::keeper {
namespace {

// How long a node goes on with its count of schedulable cores, and how long without one.
constexpr int64_t kCoresLifetime = 3600;
constexpr int64_t kCoresRetry = 60;

constexpr size_t kMaxPartitionBytes = 256;

struct StoredNode {
    std::vector<Device> devices;
    std::string stamp;
    std::optional<NodeFacts> facts;  // If they still hold.
    std::vector<Interface> interfaces;
};

Result<StoredNode> read_node(const std::string& state_dir, IoThread& state) {
    return state.call([state_dir]() -> Result<StoredNode> {
        auto devices = prepare_state_folder(state_dir).and_then([] { return read_devices(); });
        if (!devices) return pass_on(devices);
        StoredNode node{*devices, node_stamp(*devices)};
        auto facts = read_regular_file(node_facts_path(state_dir), kMaxFactsBytes)
                         .and_then(parse_node_facts);
        if (facts && facts->stamp == node.stamp) node.facts = std::move(*facts);
        node.interfaces = describe_interfaces(read_interfaces());
        return node;
    });
}

void keep(IoThread& state, std::string path, std::string text) {
    const std::string consequence = fmt::format("the next step must find out {} again", path);
    warn_on_failure(state.call([path = std::move(path), text = std::move(text)] {
        return replace_file(path, text, 0644);
    }),
                    consequence);
}

void ask_for_cores(const Step& step, NodeFacts& facts) {
    facts.schedulable_cores =
        ask_schedulable_cores(step.facts.node).value_or(facts.schedulable_cores);
    facts.time = std::time(nullptr);
}

bool is_older_than(const NodeFacts& facts, int64_t seconds) {
    return std::abs(std::time(nullptr) - facts.time) >= seconds;
}

Result<> find_inventory(Step& step, IoThread& state) {
    const std::string& state_dir = step.policy.state_dir;
    auto node = read_node(state_dir, state);
    if (!node) return pass_on(node);
    auto facts = node->facts ? std::move(*node->facts) : probe_node(step.facts.node, state_dir);
    if (!facts) return pass_on(facts);
    facts->stamp = node->stamp;
    // Under `observe` all the node's cores count, unless a managed step has asked.
    const bool asks = step.policy.mode != Mode::observe && facts->schedulable_cores == 0 &&
                      is_older_than(*facts, kCoresRetry);
    if (asks) ask_for_cores(step, *facts);
    if (asks || !node->facts) keep(state, node_facts_path(state_dir), to_json(*facts));
    step.inventory = make_inventory(step.facts.node, std::move(node->devices), *facts);
    step.interfaces = std::move(node->interfaces);
    return {};
}

Result<JobFacts> job_facts(const Step& step, IoThread& state) {
    const std::string path = job_facts_path(step.policy.state_dir, step.job.id);
    auto kept = state.call([path]() -> Result<JobFacts> {
        if (age_of(path) >= kJobFactsLifetime) return fail("{} is stale", path);
        return read_regular_file(path, kMaxFactsBytes).and_then(parse_job_facts);
    });
    if (kept) return kept;
    auto facts = ask_about_job(step.facts.node, step.job.id);
    if (facts && !facts->ended) keep(state, path, to_json(*facts));
    return facts;
}

Result<> find_job(Step& step, const SitePolicy& site, IoThread& state) {
    if (step.job.cores == 0) return fail("Slurm names no cores for job {}", step.job.id);
    if (!site.needs_proof(spank::partition_in(step.facts.environment))) {
        // Only the controller knows a job's GRES, so its share stands in for that.
        if (step.policy.mode == Mode::observe) step.policy.gres.clear();
        if (!spank::is_managed(step.policy, step.options) ||
            (step.policy.gres.empty() && !several_nodes_needs_proof(step)))
            return {};
    }
    const auto known = job_facts(step, state);
    if (!known) return pass_on(known);
    step.partition = known->partition;
    step.policy = site.in(known->partition);
    step.job.several_nodes = known->several_nodes;
    step.job.gres = amount_on(known->gres, step.policy.gres);
    return {};
}

}  // namespace

Step study_step(spank::StepFacts facts, IoThread& state) {
    const SitePolicy site(facts.policy);
    Step step = read_step(std::move(facts), spank::now_ms());
    step.own_cpus = own_cpus();
    step.has_other_fabric = age_of("/sys/class/cxi/cxi0").has_value();  // Slingshot
    // The user's word stands where it gains nothing, and after a fault, when no quota rests on it.
    if (site.depends_on_partition()) {
        const std::string named = spank::partition_in(step.facts.environment).value_or("");
        step.partition = named.substr(0, kMaxPartitionBytes);
        step.policy = site.in(named);
    }
    const auto known =
        find_inventory(step, state).and_then([&] { return find_job(step, site, state); });
    if (!known) step.fault = known.error();
    classify(step);
    return step;
}

void refresh_cores(const Step& step, IoThread& state) {
    auto facts = read_node(step.policy.state_dir, state).value_or(StoredNode{}).facts;
    if (!facts || !is_older_than(*facts, kCoresLifetime)) return;
    ask_for_cores(step, *facts);
    keep(state, node_facts_path(step.policy.state_dir), to_json(*facts));
}

std::optional<std::chrono::seconds> age_of(const std::string& path) {
    struct stat status {};
    if (::lstat(path.c_str(), &status) != 0) return std::nullopt;
    return std::chrono::seconds(std::abs(std::time(nullptr) - status.st_mtime));
}

}  // namespace berth::keeper

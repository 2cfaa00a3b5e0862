#include "spank/slurm/handle.hpp"

#include <dlfcn.h>
#include <slurm/spank.h>

#include "reservation/planner/options.hpp"
#include "spank/slurm/hostlist.hpp"

namespace berth::slurm {
namespace {

template <class T>
T item(spank_t handle, spank_item_t which) {
    T value{};
    return spank_get_item(handle, which, &value) == ESPANK_SUCCESS ? value : T{};
}

std::string text_item(spank_t handle, spank_item_t which) {
    const char* text = item<char*>(handle, which);
    return text != nullptr ? text : "";
}

int count_item(spank_t handle, spank_item_t which) {
    return static_cast<int>(item<uint32_t>(handle, which) & INT32_MAX);
}

std::vector<std::string> command_of(spank_t handle) {
    int count = 0;
    char** words = nullptr;
    if (spank_get_item(handle, S_JOB_ARGV, &count, &words) != ESPANK_SUCCESS) return {};
    std::vector<std::string> command;
    for (int i = 0; i < count && words[i] != nullptr; ++i) command.emplace_back(words[i]);
    return command;
}

Handle::TakeOption option_taker = nullptr;

int on_option(int index, const char* value, int /*remote*/) {
    return option_taker(option_specs()[index].name, value != nullptr ? value : "") ? 0 : -1;
}

}  // namespace

Context context() {
    switch (spank_context()) {
        case S_CTX_LOCAL:
            return Context::srun;
        case S_CTX_ALLOCATOR:
            return Context::allocator;
        case S_CTX_REMOTE:
            return Context::stepd;
        case S_CTX_SLURMD:
            return Context::slurmd;
        default:
            return Context::job_script;
    }
}

void log_error(const std::string& message) {
    slurm_error("berth: %s", message.c_str());
}

PortRange srun_port_range() {
    // Every release exports it, but no public header declares it.
    using Getter = const uint16_t* (*)();
    const auto get = reinterpret_cast<Getter>(::dlsym(RTLD_DEFAULT, "slurm_get_srun_port_range"));
    const uint16_t* range = get != nullptr ? get() : nullptr;
    return range != nullptr ? PortRange{range[0], range[1]} : PortRange{};
}

std::vector<std::string> expand_nodes(const std::string& list) {
    const Hostlist hosts = make_hostlist(list.c_str());
    std::vector<std::string> nodes;
    while (const CText name{hosts ? slurm_hostlist_shift(hosts.get()) : nullptr, std::free}) {
        nodes.emplace_back(name.get());
    }
    return nodes;
}

std::string compress_nodes(const std::vector<std::string>& nodes) {
    const Hostlist hosts = make_hostlist("");
    for (const std::string& node : nodes) slurm_hostlist_push_host(hosts.get(), node.c_str());
    slurm_hostlist_uniq(hosts.get());
    std::string text(4096, '\0');  // A longer list is cut, which is enough for a message.
    slurm_hostlist_ranged_string(hosts.get(), text.size(), text.data());
    text.resize(text.find('\0'));
    return text;
}

void Handle::register_options(TakeOption take) const {
    option_taker = take;
    int index = 0;
    for (const OptionSpec& spec : option_specs()) {
        spank_option option{const_cast<char*>(spec.name),
                            const_cast<char*>(spec.argument),
                            const_cast<char*>(spec.usage),
                            spec.argument_is_optional ? 2 : 1,
                            index++,
                            on_option};
        spank_option_register(handle_, &option);
    }
}

uint32_t Handle::job() const {
    return item<uint32_t>(handle_, S_JOB_ID);
}

uid_t Handle::user() const {
    return item<uid_t>(handle_, S_JOB_UID);
}

StepLaunch Handle::launch() const {
    return {job(), item<uint32_t>(handle_, S_JOB_STEPID), count_item(handle_, S_JOB_NNODES),
            count_item(handle_, S_JOB_TOTAL_TASK_COUNT), command_of(handle_)};
}

std::optional<spank::StepFacts> Handle::step_facts() const {
    const StepLaunch step = launch();
    if (step.step == SLURM_EXTERN_CONT) return std::nullopt;
    gid_t* groups = nullptr;
    int group_count = 0;
    spank_get_item(handle_, S_JOB_SUPPLEMENTARY_GIDS, &groups, &group_count);
    return spank::StepFacts{// slurmstepd's own variable, not the step's.
                            .node = lookup(read_environment(), "SLURMD_NODENAME").value_or(""),
                            .job = step.job,
                            .step = step.step,
                            .uid = user(),
                            .gid = item<gid_t>(handle_, S_JOB_GID),
                            .groups = {groups, groups + (groups != nullptr ? group_count : 0)},
                            .job_cores = text_item(handle_, S_JOB_ALLOC_CORES),
                            .step_cores = text_item(handle_, S_STEP_ALLOC_CORES),
                            .nodes = step.nodes,
                            .node_index = count_item(handle_, S_JOB_NODEID),
                            .local_tasks = count_item(handle_, S_JOB_LOCAL_TASK_COUNT),
                            .cpus_per_task = count_item(handle_, S_STEP_CPUS_PER_TASK),
                            .command = step.command.empty() ? "" : step.command[0],
                            .arguments = step.command,
                            .environment = environment()};
}

int Handle::task_index() const {
    return item<int>(handle_, S_TASK_ID);
}

int Handle::task_wait_status() const {
    return item<int>(handle_, S_TASK_EXIT_STATUS);
}

Environment Handle::environment() const {
    return read_environment(item<char**>(handle_, S_JOB_ENV));
}

void Handle::change_environment(const Environment& from, const Environment& to) const {
    for (const auto& [name, value] : from) {
        if (!to.contains(name)) spank_unsetenv(handle_, name.c_str());
    }
    for (const auto& [name, value] : to) {
        if (lookup(from, name) != value) spank_setenv(handle_, name.c_str(), value.c_str(), 1);
    }
}

}  // namespace berth::slurm

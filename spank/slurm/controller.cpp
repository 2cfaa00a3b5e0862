#include "spank/slurm/controller.hpp"

#include <slurm/slurm_errno.h>
#include <slurm/slurm_version.h>

#include <csignal>
#include <span>

#include "common/slurm_counts.hpp"
#include "spank/slurm/hostlist.hpp"

namespace berth::slurm {
namespace {

// The controller answers for every component of a heterogeneous job and every task of an array.
// `record` is null when it does not know the job.
struct LoadedJob {
    std::unique_ptr<job_info_msg_t, decltype(&slurm_free_job_info_msg)> answer{
        nullptr, slurm_free_job_info_msg};
    const slurm_job_info_t* record = nullptr;
};

using NodeAnswer = std::unique_ptr<node_info_msg_t, decltype(&slurm_free_node_info_msg)>;

uint32_t id_of(const slurm_job_info_t& record) {
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(25, 11, 0)
    return record.step_id.job_id;
#else
    return record.job_id;
#endif
}

Result<LoadedJob> load_job(uint32_t job) {
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 0)
    slurm_step_id_t id{};
    id.job_id = job;
    id.step_id = id.step_het_comp = NO_VAL;
#else
    const uint32_t id = job;
#endif
    job_info_msg_t* answer = nullptr;
    LoadedJob loaded;
    if (slurm_load_job(&answer, id, SHOW_ALL | SHOW_DETAIL | SHOW_LOCAL) != SLURM_SUCCESS) {
        if (errno == ESLURM_INVALID_JOB_ID) return loaded;
        return fail("the controller did not describe job {}: {}", job, slurm_strerror(errno));
    }
    loaded.answer.reset(answer);
    for (uint32_t i = 0; i < answer->record_count; ++i) {
        if (id_of(answer->job_array[i]) == job) loaded.record = &answer->job_array[i];
    }
    return loaded;
}

}  // namespace

void start_client() {
    slurm_init(nullptr);
}

Result<JobFacts> ask_about_job(uint32_t job, const std::string& node) {
    const auto loaded = load_job(job);
    if (!loaded) return pass_on(loaded);
    if (loaded->record == nullptr) return JobFacts{.job = job, .ended = true};
    const slurm_job_info_t& record = *loaded->record;
    const Hostlist nodes = make_hostlist(record.nodes);
    const int index = nodes ? slurm_hostlist_find(nodes.get(), node.c_str()) : -1;
    const uint32_t state = record.job_state & JOB_STATE_BASE;
    JobFacts facts{.job = job,
                   .ended = index < 0 || (state != JOB_RUNNING && state != JOB_SUSPENDED),
                   .partition = record.partition != nullptr ? record.partition : "",
                   .several_nodes = record.num_nodes > 1 || record.het_job_id != 0};
    if (index >= 0 && static_cast<uint32_t>(index) < record.gres_detail_cnt &&
        record.gres_detail_str[index] != nullptr) {
        facts.gres = parse_gres(record.gres_detail_str[index]);
    }
    return facts;
}

Result<std::string> ask_gres_request(uint32_t job) {
    return load_job(job).map([](const LoadedJob& loaded) -> std::string {
        const char* request = loaded.record != nullptr ? loaded.record->tres_per_node : nullptr;
        return request != nullptr ? request : "";
    });
}

Result<int> ask_schedulable_cores(const std::string& node) {
    node_info_msg_t* raw = nullptr;
    if (slurm_load_node_single(&raw, const_cast<char*>(node.c_str()), SHOW_ALL) != SLURM_SUCCESS) {
        return fail("the controller did not describe {}: {}", node, slurm_strerror(errno));
    }
    const NodeAnswer answer(raw, slurm_free_node_info_msg);
    if (answer->record_count == 0) return fail("the controller does not know {}", node);
    const node_info_t& record = answer->node_array[0];
    // A node's CPUs are its threads, or its cores. The effective ones leave out specialized cores.
    const int cores = record.sockets * record.cores;
    return record.cpus > 0 ? cores * record.cpus_efctv / record.cpus : cores;
}

Result<Amounts> ask_gres_of_nodes(const std::string& gres) {
    node_info_msg_t* raw = nullptr;
    if (slurm_load_node(0, &raw, SHOW_ALL) != SLURM_SUCCESS)
        return fail("the controller did not describe the nodes: {}", slurm_strerror(errno));
    const NodeAnswer answer(raw, slurm_free_node_info_msg);
    Amounts counts;
    for (const node_info_t& record : std::span(answer->node_array, answer->record_count)) {
        if (record.name == nullptr) continue;
        counts[record.name] =
            amount_on(parse_gres(record.gres != nullptr ? record.gres : ""), gres);
    }
    return counts;
}

bool has_step(uint32_t job, uint32_t step, std::string nodes) {
    slurm_step_id_t id{};
    id.job_id = job;
    id.step_id = step;
    id.step_het_comp = NO_VAL;
    job_step_pids_response_msg_t* answer = nullptr;
    const int status = slurm_job_step_get_pids(&id, nodes.data(), &answer);
    slurm_job_step_pids_response_msg_free(answer);
    return status == SLURM_SUCCESS;
}

Result<> kill_step(uint32_t job, uint32_t step) {
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(25, 11, 0)
    slurm_step_id_t id{};
    id.job_id = job;
    id.step_id = step;
    id.step_het_comp = NO_VAL;
    const int done = slurm_kill_job_step(&id, SIGKILL, 0);
#elif SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(23, 11, 0)
    const int done = slurm_kill_job_step(job, step, SIGKILL, 0);
#else
    const int done = slurm_kill_job_step(job, step, SIGKILL);
#endif
    if (done == SLURM_SUCCESS || errno == ESLURM_ALREADY_DONE || errno == ESLURM_INVALID_JOB_ID)
        return {};
    return fail("the controller did not kill step {}.{}: {}", job, step, slurm_strerror(errno));
}

}  // namespace berth::slurm

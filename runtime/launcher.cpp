#include "runtime/launcher.hpp"

#include <pmix.h>
#include <sys/eventfd.h>
#include <sys/utsname.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "common/text.hpp"
#include "transport/signals.hpp"

namespace berth::runtime {
namespace {

// Variables in which launchers without PMIx give the job's size.
constexpr std::array<const char*, 2> kSizeVariables{"PMI_SIZE", "SLURM_STEP_NUM_TASKS"};

// PMIx hands its event handlers no context, so what they learn is kept for the process.
struct Deaths {
    std::mutex mutex;
    std::string job_name;
    std::set<int> ranks;
};

Deaths& deaths() {
    static auto* const known = new Deaths;  // PMIx's thread may outlive static objects.
    return *known;
}

void note_death(size_t, pmix_status_t, const pmix_proc_t*, pmix_info_t* info, size_t count,
                pmix_info_t*, size_t, pmix_event_notification_cbfunc_fn_t done, void* context) {
    for (const pmix_info_t& each : std::span(info, count)) {
        if (!PMIX_CHECK_KEY(&each, PMIX_EVENT_AFFECTED_PROC) || each.value.type != PMIX_PROC)
            continue;
        const std::lock_guard lock(deaths().mutex);
        const pmix_proc_t& process = *each.value.data.proc;
        if (deaths().job_name == process.nspace)
            deaths().ranks.insert(static_cast<int>(process.rank));
    }
    if (done != nullptr) done(PMIX_EVENT_NO_ACTION_TAKEN, nullptr, 0, nullptr, nullptr, context);
}

void end_fence(pmix_status_t status, void* context) {
    const std::unique_ptr<std::shared_ptr<Fence>> owner(
        static_cast<std::shared_ptr<Fence>*>(context));
    Fence& fence = **owner;
    fence.status = status;
    fence.ended = true;
    ::eventfd_write(fence.event.get(), 1);
}

struct ReleaseValue {
    void operator()(pmix_value_t* value) const { PMIX_VALUE_RELEASE(value); }
};
using PmixValue = std::unique_ptr<pmix_value_t, ReleaseValue>;

pmix_proc_t process_of(const Identity& identity, pmix_rank_t rank) {
    pmix_proc_t process{};
    identity.job_name.copy(process.nspace, PMIX_MAX_NSLEN);
    process.rank = rank;
    return process;
}

FaultOr<PmixValue> get_value(const pmix_proc_t& process, const char* key, pmix_data_type_t type) {
    pmix_value_t* found = nullptr;
    const pmix_status_t status = PMIx_Get(&process, key, nullptr, 0, &found);
    PmixValue value(found);
    if (status == PMIX_SUCCESS && value->type == type) return value;
    return fault(Code::kSystem, "the PMIx server has no {}: {}", key,
                 PMIx_Error_string(status == PMIX_SUCCESS ? PMIX_ERR_TYPE_MISMATCH : status));
}

}  // namespace

FaultOr<> Fence::outcome() const {
    if (status == PMIX_SUCCESS) return {};
    return fault(Code::kPeerDead, "a rank did not reach the PMIx fence: {}",
                 PMIx_Error_string(status));
}

FaultOr<std::unique_ptr<Launcher>> Launcher::connect(const Environment& environment) {
    std::unique_ptr<Launcher> launcher(new Launcher);
    launcher->identity_.node = lookup(environment, "SLURMD_NODENAME").value_or(host_name());
    if (environment.contains("PMIX_NAMESPACE")) {
        if (auto joined = launcher->join(); !joined) return pass_on(joined);
        return launcher;
    }
    for (const char* name : kSizeVariables) {
        const std::string size = lookup(environment, name).value_or("1");
        if (size == "1") continue;
        return fault(Code::kUnavailable,
                     "this is one of several tasks ({}={}), and there is no PMIx server to join "
                     "them; run srun with --berth-pmi or --mpi=pmix",
                     name, printable(size));
    }
    launcher->identity_.job_name = fmt::format("{}.{}", launcher->identity_.node, ::getpid());
    return launcher;
}

FaultOr<> Launcher::join() {
    pmix_proc_t me{};
    pmix_status_t status = PMIX_SUCCESS;
    {
        // PMIx takes an interrupted connect for a missing server.
        const transport::SignalsHeld quiet;
        status = PMIx_Init(&me, nullptr, 0);
    }
    if (status != PMIX_SUCCESS) {
        return fault(Code::kUnavailable, "cannot reach the PMIx server: {}",
                     PMIx_Error_string(status));
    }
    connected_ = true;
    identity_.job_name = me.nspace;
    identity_.rank = static_cast<int>(me.rank);

    const pmix_proc_t job = process_of(identity_, PMIX_RANK_WILDCARD);
    const auto size = get_value(job, PMIX_JOB_SIZE, PMIX_UINT32);
    if (!size) return pass_on(size);
    identity_.size = static_cast<int>((*size)->data.uint32);
    const auto peers = get_value(job, PMIX_LOCAL_PEERS, PMIX_STRING);
    if (!peers) return pass_on(peers);
    std::vector<int>& local = identity_.local_ranks;
    local = parse_ranges((*peers)->data.string).value_or(std::vector<int>());
    std::sort(local.begin(), local.end());
    if (!std::binary_search(local.begin(), local.end(), identity_.rank) ||
        local.back() >= identity_.size) {
        return fault(Code::kSystem, "the PMIx server puts ranks {} on the node of rank {} of {}",
                     printable((*peers)->data.string), identity_.rank, identity_.size);
    }

    return {};
}

void Launcher::watch_for_deaths() {
    if (std::exchange(watching_, true)) return;
    {
        const std::lock_guard lock(deaths().mutex);
        deaths().job_name = identity_.job_name;
    }
    std::array<pmix_status_t, 3> events{PMIX_ERR_PROC_ABORTED_BY_SIG, PMIX_ERR_PROC_ABORTED,
                                        PMIX_ERR_PROC_TERM_WO_SYNC};
    const pmix_status_t status = PMIx_Register_event_handler(events.data(), events.size(), nullptr,
                                                             0, note_death, nullptr, nullptr);
    if (status >= 0) handler_ = static_cast<size_t>(status);
}

Launcher::~Launcher() {
    if (handler_) PMIx_Deregister_event_handler(*handler_, nullptr, nullptr);
    if (connected_ && !given_up_) PMIx_Finalize(nullptr, 0);
}

FaultOr<> Launcher::publish(const std::string& key, std::string_view value) {
    pmix_value_t item{};
    item.type = PMIX_BYTE_OBJECT;
    item.data.bo = {const_cast<char*>(value.data()), value.size()};
    pmix_status_t status = PMIx_Put(PMIX_GLOBAL, key.c_str(), &item);
    if (status == PMIX_SUCCESS) status = PMIx_Commit();
    if (status == PMIX_SUCCESS) return {};
    return fault(Code::kSystem, "cannot publish addresses through PMIx: {}",
                 PMIx_Error_string(status));
}

FaultOr<std::string> Launcher::fetch(int rank, const std::string& key) const {
    const auto value = get_value(process_of(identity_, static_cast<pmix_rank_t>(rank)), key.c_str(),
                                 PMIX_BYTE_OBJECT);
    if (!value) return pass_on(value);
    return std::string((*value)->data.bo.bytes, (*value)->data.bo.size);
}

FaultOr<std::shared_ptr<Fence>> Launcher::start_fence(bool collect) {
    auto fence = std::make_shared<Fence>();
    fence->event.reset(::eventfd(0, EFD_CLOEXEC));
    if (!fence->event) return fault_errno("cannot wait for a PMIx fence");
    pmix_info_t info{};
    std::string_view(PMIX_COLLECT_DATA).copy(info.key, PMIX_MAX_KEYLEN);
    info.value.type = PMIX_BOOL;
    info.value.data.flag = collect;
    const pmix_proc_t everyone = process_of(identity_, PMIX_RANK_WILDCARD);
    auto* context = new std::shared_ptr<Fence>(fence);
    const pmix_status_t status = PMIx_Fence_nb(&everyone, 1, &info, 1, end_fence, context);
    if (status != PMIX_SUCCESS)
        end_fence(status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status, context);
    return fence;
}

// Slurm's tree has no edges in a step of fewer nodes than TreeWidth.
bool Launcher::may_fence_by_node() const {
    return identity_.job_name.starts_with("slurm.pmix.");
}

std::vector<int> Launcher::dead_ranks() const {
    const std::lock_guard lock(deaths().mutex);
    return {deaths().ranks.begin(), deaths().ranks.end()};
}

}  // namespace berth::runtime

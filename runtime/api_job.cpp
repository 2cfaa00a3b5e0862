// The job, its grant, and opening and closing endpoints.
#include <mutex>

#include "runtime/api.hpp"

using namespace berth::runtime;

namespace {

std::mutex job_mutex;
berth_job* the_job = nullptr;
int job_users = 0;
// It outlasts the job, since PMIx remembers the keys of earlier endpoints.
std::atomic<uint64_t> endpoints_tried = 0;

berth_grant public_grant(const Job& job) {
    const berth::RankGrant& grant = job.allowance.grant;
    return {.reserved = job.allowance.reserved ? 1 : 0,
            .psm2_endpoints = grant.endpoints,
            .hfi_rails = static_cast<int>(grant.hfi_units.size()),
            .context_sharers = grant.sharers,
            .queue_pairs = grant.qps,
            .verbs_objects = grant.verbs_objects,
            .verbs_device = grant.verbs_device.c_str(),
            .oversubscribed = grant.oversubscribed ? 1 : 0,
            .cpu_count = static_cast<int>(grant.cpus.size()),
            .cpus = grant.cpus.data(),
            .progress_cpu_count = static_cast<int>(grant.progress_cpus.size()),
            .progress_cpus = grant.progress_cpus.data(),
            .path = job.grant_path.c_str()};
}

void count_endpoint(berth::transport::RankEndpoint& endpoint, berth_counters& counters) {
    const berth::transport::Usage usage = endpoint.usage();
    counters.connections = usage.connections;
    counters.address_handles = usage.address_handles;
    counters.memory_regions = usage.memory_regions;
    counters.registered_bytes = usage.registered_bytes;
    counters.memory_bytes = usage.buffer_bytes;
    counters.pending_requests = endpoint.pending_requests();
    counters.unexpected_messages = endpoint.waiting_messages();
    counters.sleeps_when_idle = endpoint.sleeps() ? 1 : 0;
    counters.evictions = usage.evictions;
    counters.retransmissions = usage.retransmissions;
}

}  // namespace

berth_status berth_init(berth_job** job) {
    return guarded([&] {
        if (job == nullptr) return report(Code::kInvalid, "berth_init: job is NULL");
        *job = nullptr;
        const std::lock_guard lock(job_mutex);
        if (the_job == nullptr) {
            auto joined = join_job(berth::read_environment());
            if (!joined) return report(joined.error());
            the_job = new berth_job{std::move(*joined)};
            the_job->grant = public_grant(the_job->job);
        }
        ++job_users;
        *job = the_job;
        return BERTH_OK;
    });
}

berth_status berth_finalize(berth_job* job) {
    if (job == nullptr) return BERTH_OK;
    const std::lock_guard lock(job_mutex);
    if (job != the_job)
        return report(Code::kInvalid, "berth_finalize: the job is already finalized");
    if (job_users == 1 && job->open_handles > 0) {
        return report(Code::kInvalid, "berth_finalize: an endpoint or native handle is still open");
    }
    if (--job_users == 0) delete std::exchange(the_job, nullptr);
    return BERTH_OK;
}

int berth_rank(const berth_job* job) {
    return job->job.identity.rank;
}

int berth_size(const berth_job* job) {
    return job->job.identity.size;
}

const berth_grant* berth_get_grant(const berth_job* job) {
    return &job->grant;
}

berth_status berth_endpoint_open(berth_job* job, berth_endpoint** endpoint) {
    return guarded([&] {
        if (job == nullptr || endpoint == nullptr)
            return report(Code::kInvalid, "berth_endpoint_open: an argument is NULL");
        *endpoint = nullptr;
        auto opening = std::make_unique<berth_endpoint>();
        opening->use.emplace(*job);
        opening->session = std::make_unique<Session>(job->job, endpoints_tried++);
        opening->inner = &opening->session->endpoint();
        const berth_status status = status_of(opening->session->open());
        if (status == BERTH_OK) *endpoint = opening.release();
        return status;
    });
}

berth_status berth_endpoint_close(berth_endpoint* endpoint) {
    const std::unique_ptr<berth_endpoint> owner(endpoint);
    return guarded([&] {
        if (owner && owner->alone) owner->alone->close();
        return owner && owner->session ? status_of(owner->session->close()) : BERTH_OK;
    });
}

void berth_endpoint_abandon(berth_endpoint* endpoint) {
    const std::unique_ptr<berth_endpoint> owner(endpoint);
    guarded([&] {
        if (owner && owner->alone) owner->alone->abandon();
        if (owner && owner->session) owner->session->abandon();
        return BERTH_OK;
    });
}

const char* berth_transports(const berth_endpoint* endpoint) {
    return (endpoint->alone ? endpoint->alone->transports() : endpoint->session->transports())
        .c_str();
}

const char* berth_peer_transport(const berth_endpoint* endpoint, int peer) {
    const berth::transport::RankEndpoint& inner = *endpoint->inner;
    if (peer < 0 || peer >= inner.size()) return nullptr;
    if (peer == inner.rank()) return "self";
    return berth::transport::kKindNames[static_cast<size_t>(inner.directory().route(peer))].data();
}

berth_status berth_get_counters(const berth_job* job, berth_endpoint* endpoint,
                                berth_counters* counters, size_t size) {
    using berth::transport::Resource;
    if ((job == nullptr && endpoint == nullptr) || counters == nullptr)
        return report(Code::kInvalid, "berth_get_counters: an argument is NULL");
    const berth::transport::Budget& budget =
        job != nullptr ? *job->job.budget : endpoint->inner->wiring().budget;
    const auto in_use = [&](Resource resource) {
        return static_cast<uint64_t>(budget.in_use(resource));
    };
    berth_counters all{in_use(Resource::kPsm2Endpoints), in_use(Resource::kQueuePairs),
                       in_use(Resource::kVerbsObjects)};
    if (endpoint != nullptr) count_endpoint(*endpoint->inner, all);
    std::memset(counters, 0, size);
    std::memcpy(counters, &all, std::min(size, sizeof all));
    return BERTH_OK;
}

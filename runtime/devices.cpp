#include "runtime/devices.hpp"

#include "transport/tcp/tcp.hpp"

namespace berth::runtime {
namespace {

// Enough for the busy peers of most programs. A large grant is left for further endpoints, and for
// native handles.
constexpr int64_t kEndpointQps = 64;

template <class T, class Owner>
FaultOr<> keep(FaultOr<T> opened, Owner& owner) {
    if (!opened) return pass_on(opened);
    owner = std::move(*opened);
    return {};
}

FaultOr<> add_psm2(const Job& job, const transport::Wiring& wiring, Kinds kinds, Opened& opened) {
    transport::Psm2Options options = job.allowance.psm2;
    options.serves_own_node = !kinds.has(Kind::kShm);
    return keep(transport::Psm2::open(wiring, options), opened.transports.psm2);
}

FaultOr<> add_verbs(const Job& job, const transport::Wiring& wiring, Opened& opened) {
    const int64_t half = (wiring.budget.left(transport::Resource::kQueuePairs) + 1) / 2;
    const int64_t qps =
        job.settings.endpoint_qps.value_or(std::clamp<int64_t>(half, 1, kEndpointQps));
    return keep(transport::open_verbs(wiring, {job.allowance.grant.verbs_device, qps}),
                opened.transports.verbs);
}

// Whether PSM2 failed for a reason that is none of the program's doing.
bool may_pass_over(const Fault& failure) {
    return failure.code == Code::kUnavailable ||
           (failure.code == Code::kOverGrant && transport::Psm2Endpoint::foreign_endpoints() > 0);
}

}  // namespace

FaultOr<Opened> open_transports(const Job& job, const transport::Wiring& wiring, Kinds kinds) {
    Opened opened;
    transport::Transports& open = opened.transports;
    if (kinds.has(Kind::kShm)) {
        const auto shm = keep(
            transport::Shm::open(wiring, {job.identity().local_ranks, job.settings.single_copy}),
            open.shm);
        if (!shm) return pass_on(shm);
    }

    const FaultOr<> psm2 =
        kinds.has(Kind::kPsm2) ? add_psm2(job, wiring, kinds, opened) : FaultOr<>();
    if (!psm2 && !may_pass_over(psm2.error())) return pass_on(psm2);
    // Beside PSM2, verbs only serves peers that have no HFI. If there are any, they will say so.
    const FaultOr<> verbs = kinds.has(Kind::kVerbs) ? add_verbs(job, wiring, opened) : FaultOr<>();
    if (!verbs && !open.psm2) return pass_on(psm2 ? verbs : psm2);

    if (kinds.has(Kind::kTcp)) {
        const bool one_node = job.identity().local_ranks.size() == static_cast<size_t>(wiring.size);
        const std::string& chosen = job.settings.tcp_interface;
        const auto tcp = keep(
            transport::open_tcp(wiring, {chosen.empty() && one_node ? "lo" : chosen}), open.tcp);
        if (!tcp) return pass_on(tcp);
    }
    if (!psm2 && !open.verbs && !open.tcp) return pass_on(psm2);
    if (!psm2) {
        opened.notice = fmt::format("using {} in place of psm2: {}", open.verbs ? "verbs" : "tcp",
                                    psm2.error().message);
    }
    return opened;
}

}  // namespace berth::runtime

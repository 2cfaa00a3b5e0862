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

FaultOr<> add_psm2(const ProcessResources& held, const transport::Wiring& wiring, Kinds kinds,
                   Opened& opened) {
    transport::Psm2Options options = held.allowance.psm2;
    options.serves_own_node = !kinds.has(Kind::kShm);
    return keep(transport::Psm2::open(wiring, options), opened.transports.psm2);
}

FaultOr<> add_verbs(const ProcessResources& held, const transport::Wiring& wiring, Opened& opened) {
    const int64_t half = (wiring.budget.left(transport::Resource::kQueuePairs) + 1) / 2;
    const int64_t qps =
        held.settings.endpoint_qps.value_or(std::clamp<int64_t>(half, 1, kEndpointQps));
    return keep(transport::open_verbs(wiring, {held.allowance.grant.verbs_device, qps}),
                opened.transports.verbs);
}

FaultOr<> add_tcp(const ProcessResources& held, const transport::Wiring& wiring,
                  std::optional<transport::tcp::Listener> given, Opened& opened) {
    const std::string& chosen = held.settings.tcp_interface;
    auto listener = given ? std::move(*given)
                          : transport::tcp::listen_on(
                                chosen.empty() && held.identity.is_on_one_node() ? "lo" : chosen);
    if (!listener) return pass_on(listener);
    return keep(transport::open_tcp(wiring, std::move(*listener)), opened.transports.tcp);
}

// Whether PSM2 failed for a reason that is none of the program's doing.
bool may_pass_over(const Fault& failure) {
    return failure.code == Code::kUnavailable ||
           (failure.code == Code::kOverGrant && transport::Psm2Endpoint::foreign_endpoints() > 0);
}

}  // namespace

FaultOr<Opened> open_transports(const ProcessResources& held, const transport::Wiring& wiring,
                                Kinds kinds, std::optional<transport::tcp::Listener> listener) {
    Opened opened;
    transport::Transports& open = opened.transports;
    if (kinds.has(Kind::kShm)) {
        const bool alone = wiring.introductions != nullptr;
        const std::vector<int> ranks = alone ? std::vector{wiring.rank} : held.identity.local_ranks;
        const auto shm =
            keep(transport::Shm::open(wiring, {ranks, held.settings.single_copy}), open.shm);
        if (!shm) return pass_on(shm);
    }

    const FaultOr<> psm2 =
        kinds.has(Kind::kPsm2) ? add_psm2(held, wiring, kinds, opened) : FaultOr<>();
    if (!psm2 && !may_pass_over(psm2.error())) return pass_on(psm2);
    // Beside PSM2, verbs only serves peers that have no HFI. If there are any, they will say so.
    const FaultOr<> verbs = kinds.has(Kind::kVerbs) ? add_verbs(held, wiring, opened) : FaultOr<>();
    if (!verbs && !open.psm2) return pass_on(psm2 ? verbs : psm2);

    if (kinds.has(Kind::kTcp)) {
        const auto tcp = add_tcp(held, wiring, std::move(listener), opened);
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

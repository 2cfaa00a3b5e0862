// Endpoints that open alone, and their addresses.
#include "common/text.hpp"
#include "runtime/api.hpp"

using namespace berth::runtime;

static_assert(sizeof(berth_address) == sizeof(PackedAddress));

namespace {

berth_status refuse_unless_alone(const berth_endpoint* endpoint, const void* argument) {
    if (endpoint == nullptr || argument == nullptr)
        return report(Code::kInvalid, "an argument is NULL");
    if (!endpoint->alone)
        return report(Code::kInvalid, "only an endpoint that opened alone has addresses");
    return BERTH_OK;
}

}  // namespace

berth_status berth_endpoint_open_alone(unsigned flags, const char* transports,
                                       berth_endpoint** endpoint) {
    return guarded([&] {
        if (endpoint == nullptr)
            return report(Code::kInvalid, "berth_endpoint_open_alone: endpoint is NULL");
        *endpoint = nullptr;
        if ((flags & ~unsigned{BERTH_AS_RANK | BERTH_FOR_MPI}) != 0)
            return report(Code::kInvalid, "berth_endpoint_open_alone: a flag is unknown");
        AloneOptions options{.as_rank = (flags & BERTH_AS_RANK) != 0,
                             .for_mpi = (flags & BERTH_FOR_MPI) != 0};
        if (transports != nullptr) {
            options.transports = Kinds::parse(berth::lower_case(transports));
            if (!options.transports) {
                return report(
                    {Code::kInvalid, fmt::format("'{}' is not a list of shm, psm2, verbs and tcp",
                                                 berth::printable(transports))});
            }
        }
        auto alone = Alone::open(options, berth::read_environment());
        if (!alone) return report(alone.error());
        *endpoint = new berth_endpoint{.inner = &(*alone)->endpoint(), .alone = std::move(*alone)};
        return BERTH_OK;
    });
}

berth_status berth_get_address(const berth_endpoint* endpoint, int peer, berth_address* address) {
    return guarded([&] {
        if (const berth_status refused = refuse_unless_alone(endpoint, address)) return refused;
        if (peer < 0 || peer >= endpoint->inner->size()) return refuse_peer(*endpoint->inner, peer);
        std::memcpy(address, endpoint->alone->table().packed(peer).data(), sizeof *address);
        return BERTH_OK;
    });
}

berth_status berth_add_peer(berth_endpoint* endpoint, const void* address, size_t size, int* peer) {
    return guarded([&] {
        if (const berth_status refused =
                refuse_unless_alone(endpoint, address != nullptr ? peer : nullptr))
            return refused;
        const auto added = endpoint->alone->table().add({static_cast<const char*>(address), size});
        if (!added) return report(added.error());
        *peer = *added;
        return BERTH_OK;
    });
}

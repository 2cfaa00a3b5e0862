// Address vectors.
#include <algorithm>
#include <cstdio>
#include <cstring>

#include "runtime/provider/core.hpp"

namespace berth::provider {
namespace {

// The error, or 0.
int insert_one(AddressVector& vector, const Name& name, fi_addr_t& place) {
    place = FI_ADDR_NOTAVAIL;
    Remote remote{.endpoint = name.endpoint};
    if (name.endpoint >= kMaxEndpoints) return FI_EINVAL;
    if (const berth_status status =
            berth_add_peer(core.handle(), &name.address, sizeof name.address, &remote.peer))
        return core.complain(status);
    if (vector.vacant.empty()) {
        vector.remotes.push_back(remote);
        place = vector.remotes.size() - 1;
    } else {
        std::ranges::pop_heap(vector.vacant, std::greater());
        place = vector.vacant.back();
        vector.vacant.pop_back();
        vector.remotes[place] = remote;
    }
    if (!vector.places.empty()) vector.places[remote.key()] = place;
    return 0;
}

int insert(fid_av* handle, const void* names, size_t count, fi_addr_t* places, uint64_t flags,
           void* context) {
    if ((flags & ~(FI_MORE | FI_SYNC_ERR)) != 0) return -FI_EBADFLAGS;
    return locked([&] {
        int inserted = 0;
        for (size_t i = 0; i < count; ++i) {
            fi_addr_t place = 0;
            const int error = insert_one(*static_cast<AddressVector*>(handle),
                                         static_cast<const Name*>(names)[i], place);
            if (places != nullptr) places[i] = place;
            if ((flags & FI_SYNC_ERR) != 0) static_cast<int*>(context)[i] = error;
            if (error == 0) ++inserted;
        }
        return inserted;
    });
}

// NOLINTNEXTLINE(readability-non-const-parameter): libfabric's table has it so.
int remove_places(fid_av* handle, fi_addr_t* places, size_t count, uint64_t /*flags*/) {
    return locked([&] {
        auto& vector = *static_cast<AddressVector*>(handle);
        vector.places.clear();
        for (const fi_addr_t place : std::span(places, count)) {
            if (vector.find(place) == nullptr) return -FI_EINVAL;
            vector.remotes[place] = {};
            vector.vacant.push_back(place);
            std::ranges::push_heap(vector.vacant, std::greater());
        }
        return 0;
    });
}

int look_up(fid_av* handle, fi_addr_t place, void* buffer, size_t* size) {
    return locked([&] {
        const Remote* remote = static_cast<AddressVector*>(handle)->find(place);
        if (remote == nullptr) return -FI_EINVAL;
        Name name{.endpoint = static_cast<uint8_t>(remote->endpoint)};
        berth_get_address(core.handle(), remote->peer, &name.address);
        std::copy_n(reinterpret_cast<const char*>(&name), std::min(*size, sizeof name),
                    static_cast<char*>(buffer));
        *size = sizeof name;
        return 0;
    });
}

// It ends up in logs, so it leaves out the address's secret.
const char* to_text(fid_av* /*handle*/, const void* address, char* buffer, size_t* size) {
    const auto& name = *static_cast<const Name*>(address);
    const auto* check = std::end(name.address.bytes) - 2;
    *size = static_cast<size_t>(std::snprintf(buffer, *size, "berth://%02x%02x/%u", check[0],
                                              check[1], name.endpoint)) +
            1;
    return buffer;
}

fi_ops vector_fid = fid_operations(close_if_unused<AddressVector>);
fi_ops_av vector_operations{.size = sizeof(fi_ops_av),
                            .insert = insert,
                            .insertsvc = kUnsupported,
                            .insertsym = kUnsupported,
                            .remove = remove_places,
                            .lookup = look_up,
                            .straddr = to_text};

}  // namespace

fi_addr_t AddressVector::place_of(const Remote& remote) {
    if (places.empty()) {
        for (fi_addr_t place = 0; place < remotes.size(); ++place) {
            if (remotes[place].peer >= 0) places[remotes[place].key()] = place;
        }
    }
    const auto found = places.find(remote.key());
    return found == places.end() ? FI_ADDR_NOTAVAIL : found->second;
}

int open_address_vector(fid_domain* domain, fi_av_attr* attributes, fid_av** vector,
                        void* context) {
    if (attributes->name != nullptr || (attributes->flags & ~FI_SYMMETRIC) != 0) return -FI_ENOSYS;
    if (attributes->type == FI_AV_UNSPEC) attributes->type = FI_AV_TABLE;
    return guarded([&] {
        *vector = new AddressVector{{{FI_CLASS_AV, context, &vector_fid}, &vector_operations},
                                    Use(*static_cast<Domain*>(domain))};
        return 0;
    });
}

}  // namespace berth::provider

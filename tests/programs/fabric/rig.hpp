// Owners for libfabric's objects, over the provider. A call that fails throws.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#define MUST(call) ::rig::must((call), #call)

namespace rig {

inline void must(ssize_t result, const char* call) {
    if (result < 0)
        throw std::runtime_error(std::string(call) + ": " + fi_strerror(static_cast<int>(-result)));
}

struct Closer {
    void operator()(fi_info* info) const { fi_freeinfo(info); }
    void operator()(auto* object) const { fi_close(&object->fid); }
};
template <class Object>
using Owner = std::unique_ptr<Object, Closer>;

// `open` is given the place for the new object.
template <class Object>
Owner<Object> own(auto open) {
    Object* object = nullptr;
    must(open(&object), "opening");
    return Owner<Object>(object);
}

using Name = std::array<unsigned char, FI_NAME_MAX>;
inline constexpr uint32_t kVersion = FI_VERSION(1, 11);

inline Owner<fi_info> hints_for(const char* provider) {
    Owner<fi_info> hints(fi_allocinfo());
    if (provider != nullptr) hints->fabric_attr->prov_name = ::strdup(provider);
    return hints;
}

struct Domain {
    Domain() {
        const auto hints = hints_for("berth");
        hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_SOURCE;
        info = own<fi_info>([&](auto made) {
            return fi_getinfo(kVersion, nullptr, nullptr, 0, hints.get(), made);
        });
        fabric =
            own<fid_fabric>([&](auto made) { return fi_fabric(info->fabric_attr, made, nullptr); });
        domain = own<fid_domain>(
            [&](auto made) { return fi_domain(fabric.get(), info.get(), made, nullptr); });
        fi_av_attr attributes{};
        addresses = own<fid_av>(
            [&](auto made) { return fi_av_open(domain.get(), &attributes, made, nullptr); });
    }

    fi_addr_t insert(const Name& name) const {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        MUST(fi_av_insert(addresses.get(), name.data(), 1, &address, 0, nullptr) - 1);
        return address;
    }
    Owner<fid_mr> expose(void* start, size_t size, uint64_t key,
                         uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE) const {
        return own<fid_mr>([&](auto made) {
            return fi_mr_reg(domain.get(), start, size, access, 0, key, 0, made, nullptr);
        });
    }

    Owner<fi_info> info;
    Owner<fid_fabric> fabric;
    Owner<fid_domain> domain;
    Owner<fid_av> addresses;
};

// A success has an `err` of 0.
struct Completion : fi_cq_err_entry {
    fi_addr_t source = FI_ADDR_NOTAVAIL;
};

// An endpoint, with one queue for all that it does and a counter of its one-sided operations.
struct Port {
    explicit Port(const Domain& parent, uint64_t binding = 0) {
        fid_domain* domain = parent.domain.get();
        fi_cq_attr for_queue{.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};
        queue = own<fid_cq>([&](auto made) { return fi_cq_open(domain, &for_queue, made, this); });
        fi_cntr_attr for_counter{.wait_obj = FI_WAIT_UNSPEC};
        counter = own<fid_cntr>(
            [&](auto made) { return fi_cntr_open(domain, &for_counter, made, this); });
        endpoint = own<fid_ep>(
            [&](auto made) { return fi_endpoint(domain, parent.info.get(), made, this); });
        MUST(fi_ep_bind(ep(), &parent.addresses->fid, 0));
        MUST(fi_ep_bind(ep(), &queue->fid, FI_TRANSMIT | FI_RECV | binding));
        MUST(fi_ep_bind(ep(), &counter->fid, FI_READ | FI_WRITE));
        MUST(fi_enable(ep()));
        size_t size = name.size();
        MUST(fi_getname(&endpoint->fid, name.data(), &size));
    }

    fid_ep* ep() const { return endpoint.get(); }

    // With no time, it does not block.
    std::optional<Completion> poll(int milliseconds = 0) const {
        fi_cq_tagged_entry entry{};
        Completion done{};
        const ssize_t count =
            milliseconds == 0
                ? fi_cq_readfrom(queue.get(), &entry, 1, &done.source)
                : fi_cq_sreadfrom(queue.get(), &entry, 1, &done.source, nullptr, milliseconds);
        if (count == 1) {
            std::memcpy(static_cast<void*>(&done), &entry, sizeof entry);
            return done;
        }
        if (count != -FI_EAVAIL && count != -FI_EAGAIN) must(count, "fi_cq_read");
        // Another thread may have taken the failure.
        if (count == -FI_EAVAIL && fi_cq_readerr(queue.get(), &done, 0) == 1) return done;
        return std::nullopt;
    }
    Completion next() const {
        constexpr int kOnlyAFailureWaitsThisLong = 60'000;
        const auto done = poll(kOnlyAFailureWaitsThisLong);
        if (!done) throw std::runtime_error("no completion came");
        return *done;
    }

    Owner<fid_cq> queue;
    Owner<fid_cntr> counter;
    Owner<fid_ep> endpoint;
    Name name{};
};

}  // namespace rig

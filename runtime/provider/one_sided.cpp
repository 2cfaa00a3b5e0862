// Regions, reads, writes and atomics. An address in a region is an offset from its start.
#include <cstring>
#include <optional>

#include "runtime/provider/core.hpp"

namespace berth::provider {
namespace {

struct Region : fid_mr {
    using Public = fid_mr;
    Use<Domain> domain;
    bool is_registered = false;  // One for local use alone needs nothing of libberth.
};

int close_region(fid* handle) {
    const std::unique_ptr<Region> region(&object_of<Region>(handle));
    if (!region->is_registered) return 0;
    // A peer may be slow to finish with it, and other threads need the lock meanwhile.
    berth_status status = BERTH_ERR_TIMEOUT;
    while (status == BERTH_ERR_TIMEOUT) {
        core.lock.give_way();
        const std::lock_guard held(core.lock);
        status = berth_deregister(core.handle(), region->key, 0);
        if (status == BERTH_ERR_TIMEOUT && !core.progress()) core.idle(false);
    }
    return status == BERTH_OK ? 0 : -FI_EIO;
}

fi_ops region_fid = fid_operations(close_region, kUnsupported, [](fid*, int command, void*) {
    return command == FI_ENABLE ? 0 : -FI_ENOSYS;
});

int register_parts(fid* domain, const iovec* parts, size_t count, uint64_t access, uint64_t offset,
                   uint64_t key, uint64_t flags, fid_mr** region, void* context) {
    if (count != 1 || offset != 0) return -FI_EINVAL;
    if (flags != 0) return -FI_EBADFLAGS;
    const unsigned rights = ((access & FI_REMOTE_READ) != 0 ? BERTH_MAY_READ : 0) |
                            ((access & FI_REMOTE_WRITE) != 0 ? BERTH_MAY_WRITE : 0);
    return locked([&] {
        std::unique_ptr<Region> made(new Region{{{FI_CLASS_MR, context, &region_fid}, nullptr, key},
                                                Use(object_of<Domain>(domain)),
                                                rights != 0});
        const berth_status status =
            rights == 0 ? BERTH_OK
                        : berth_register(core.handle(), parts->iov_base, parts->iov_len,
                                         rights | BERTH_OWN_KEY, &key);
        if (status != BERTH_OK)
            return status == BERTH_ERR_INVALID ? -FI_ENOKEY : -core.complain(status);
        *region = made.release();
        return 0;
    });
}

struct Access {
    fi_addr_t address;
    uint64_t offset;
    uint64_t key;
    void* context;
    std::optional<uint64_t> flags;  // Nothing: the endpoint's own.
    bool is_silent = false;         // Unless it fails.
};

// `post` is given the target and the operation, and whether the caller's buffers must be left
// alone.
template <class Post>
ssize_t start(fid_ep* handle, const Access& access, uint64_t kind, Post post) {
    return locked([&]() -> ssize_t {
        auto& endpoint = *static_cast<FiEndpoint*>(handle);
        const Remote* remote = endpoint.find(access.address);
        if (remote == nullptr) return -FI_EINVAL;
        const uint64_t flags = access.flags.value_or(endpoint.transmit.default_flags) |
                               (access.is_silent ? 0 : endpoint.transmit.forced_flags);
        if ((flags & FI_REMOTE_CQ_DATA) != 0) return -FI_ENOSYS;
        if (core.one_sided_in_flight >= kQueueSize) {
            if (!core.progress()) core.idle(false);
            if (core.one_sided_in_flight >= kQueueSize) return -FI_EAGAIN;
        }
        Operation& operation = core.take(endpoint, access.context, kind | (flags & FI_COMPLETION));
        const berth_status status = post(berth_target{remote->peer, access.key, access.offset},
                                         operation, (flags & FI_INJECT) != 0);
        if (status == BERTH_OK) ++core.one_sided_in_flight;
        return core.posted(operation, status);
    });
}

ssize_t read_parts(fid_ep* handle, Parts parts, const Access& access) {
    return start(handle, access, FI_RMA | FI_READ,
                 [&](const berth_target& target, Operation& operation, bool) {
                     return berth_post_read(core.handle(), &target, parts.data(), parts.size(),
                                            &operation, &operation.request);
                 });
}

ssize_t write_parts(fid_ep* handle, Parts parts, const Access& access) {
    return start(handle, access, FI_RMA | FI_WRITE,
                 [&](const berth_target& target, Operation& operation, bool is_injected) {
                     const Parts kept = is_injected ? operation.keep_copy(parts) : parts;
                     return berth_post_write(core.handle(), &target, kept.data(), kept.size(),
                                             &operation, &operation.request);
                 });
}

template <auto Move>
ssize_t move_one(fid_ep* handle, const void* buffer, size_t size, const Access& access) {
    const iovec part = part_of(buffer, size);
    return Move(handle, {&part, 1}, access);
}

template <auto Move>
ssize_t move_vector(fid_ep* handle, const iovec* parts, void** /*descriptors*/, size_t count,
                    fi_addr_t address, uint64_t offset, uint64_t key, void* context) {
    return Move(handle, {parts, count}, {address, offset, key, context});
}

template <auto Move>
ssize_t move_message(fid_ep* handle, const fi_msg_rma* message, uint64_t flags) {
    const Parts parts(message->msg_iov, message->iov_count);
    if (message->rma_iov_count != 1 || message->rma_iov->len != size_of(parts)) return -FI_EINVAL;
    return Move(
        handle, parts,
        {message->addr, message->rma_iov->addr, message->rma_iov->key, message->context, flags});
}

enum class Form { kPlain, kFetching, kComparing };

// Without its operands. Nothing if libberth has no such operation.
std::optional<berth_atomic> atomic_for(fi_datatype type, fi_op op, Form form) {
    const bool is_narrow = type == FI_INT32 || type == FI_UINT32;
    if ((!is_narrow && type != FI_INT64 && type != FI_UINT64) ||
        (op == FI_CSWAP) != (form == Form::kComparing) ||
        (op == FI_ATOMIC_READ && form == Form::kPlain)) {
        return std::nullopt;
    }
    constexpr std::array<std::pair<fi_op, unsigned>, 7> kOps{{{FI_ATOMIC_READ, BERTH_ATOMIC_READ},
                                                              {FI_ATOMIC_WRITE, BERTH_ATOMIC_SWAP},
                                                              {FI_CSWAP, BERTH_ATOMIC_COMPARE_SWAP},
                                                              {FI_SUM, BERTH_ATOMIC_ADD},
                                                              {FI_BAND, BERTH_ATOMIC_AND},
                                                              {FI_BOR, BERTH_ATOMIC_OR},
                                                              {FI_BXOR, BERTH_ATOMIC_XOR}}};
    for (const auto& [theirs, ours] : kOps) {
        if (theirs == op) return berth_atomic{ours, is_narrow ? 4U : 8U};
    }
    return std::nullopt;
}

template <Form Which>
int is_valid(fid_ep* /*handle*/, fi_datatype type, fi_op op, size_t* count) {
    if (!atomic_for(type, op, Which)) return -FI_EOPNOTSUPP;
    *count = 1;
    return 0;
}

// One element each. Those that the form does not have are empty.
struct Elements {
    std::span<const fi_ioc> operands;
    std::span<const fi_ioc> expected;
    std::span<const fi_ioc> results;
};

bool is_one(std::span<const fi_ioc> elements) {
    return elements.size() == 1 && elements[0].count == 1;
}

uint64_t load(const fi_ioc& element, unsigned width) {
    uint32_t narrow = 0;
    uint64_t wide = 0;
    std::memcpy(width == sizeof narrow ? static_cast<void*>(&narrow) : &wide, element.addr, width);
    return narrow | wide;
}

ssize_t apply(fid_ep* handle, Form form, const Elements& elements, fi_datatype type, fi_op op,
              const Access& access) {
    std::optional<berth_atomic> atomic = atomic_for(type, op, form);
    if (!atomic) return -FI_EOPNOTSUPP;
    if ((op != FI_ATOMIC_READ && !is_one(elements.operands)) ||
        (form == Form::kComparing && !is_one(elements.expected)) ||
        (form != Form::kPlain && !is_one(elements.results))) {
        return -FI_EMSGSIZE;
    }
    if (op != FI_ATOMIC_READ) atomic->operand = load(elements.operands[0], atomic->width);
    if (form == Form::kComparing) atomic->expected = load(elements.expected[0], atomic->width);
    void* before = form == Form::kPlain ? nullptr : elements.results[0].addr;
    return start(handle, access, FI_ATOMIC | (form == Form::kPlain ? FI_WRITE : FI_READ),
                 [&](const berth_target& target, Operation& operation, bool) {
                     return berth_post_atomic(core.handle(), &target, &*atomic, before, &operation,
                                              &operation.request);
                 });
}

ssize_t apply_one(fid_ep* handle, Form form, std::array<const void*, 3> buffers, size_t count,
                  fi_datatype type, fi_op op, const Access& access) {
    const std::array<fi_ioc, 3> each{{{const_cast<void*>(buffers[0]), count},
                                      {const_cast<void*>(buffers[1]), count},
                                      {const_cast<void*>(buffers[2]), count}}};
    return apply(handle, form, {{each.data(), 1}, {&each[1], 1}, {&each[2], 1}}, type, op, access);
}

ssize_t apply_message(fid_ep* handle, Form form, const fi_msg_atomic& message, Elements elements,
                      uint64_t flags) {
    if (message.rma_iov_count != 1 || message.rma_iov->count != 1) return -FI_EMSGSIZE;
    elements.operands = {message.msg_iov, message.iov_count};
    return apply(
        handle, form, elements, message.datatype, message.op,
        {message.addr, message.rma_iov->addr, message.rma_iov->key, message.context, flags});
}

}  // namespace

int query_atomic(fid_domain* /*domain*/, fi_datatype type, fi_op op, fi_atomic_attr* attributes,
                 uint64_t flags) {
    if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC) return -FI_EBADFLAGS;
    const auto atomic = atomic_for(type, op,
                                   flags == 0                 ? Form::kPlain
                                   : flags == FI_FETCH_ATOMIC ? Form::kFetching
                                                              : Form::kComparing);
    if (!atomic) return -FI_EOPNOTSUPP;
    *attributes = {.count = 1, .size = atomic->width};
    return 0;
}

fi_ops_mr region_operations{
    .size = sizeof(fi_ops_mr),
    .reg =
        [](fid* domain, const void* start, size_t size, uint64_t access, uint64_t offset,
           uint64_t key, uint64_t flags, fid_mr** region, void* context) {
            const iovec part = part_of(start, size);
            return register_parts(domain, &part, 1, access, offset, key, flags, region, context);
        },
    .regv = register_parts,
    .regattr =
        [](fid* domain, const fi_mr_attr* wanted, uint64_t flags, fid_mr** region) {
            return register_parts(domain, wanted->mr_iov, wanted->iov_count, wanted->access,
                                  wanted->offset, wanted->requested_key, flags, region,
                                  wanted->context);
        }};

fi_ops_rma rma_operations{
    .size = sizeof(fi_ops_rma),
    .read =
        [](fid_ep* ep, void* buffer, size_t size, void*, fi_addr_t from, uint64_t offset,
           uint64_t key, void* context) {
            return move_one<read_parts>(ep, buffer, size, {from, offset, key, context});
        },
    .readv = move_vector<read_parts>,
    .readmsg = move_message<read_parts>,
    .write =
        [](fid_ep* ep, const void* buffer, size_t size, void*, fi_addr_t to, uint64_t offset,
           uint64_t key, void* context) {
            return move_one<write_parts>(ep, buffer, size, {to, offset, key, context});
        },
    .writev = move_vector<write_parts>,
    .writemsg = move_message<write_parts>,
    .inject =
        [](fid_ep* ep, const void* buffer, size_t size, fi_addr_t to, uint64_t offset,
           uint64_t key) {
            return move_one<write_parts>(ep, buffer, size,
                                         {to, offset, key, nullptr, FI_INJECT, true});
        },
    .writedata = kUnsupported,
    .injectdata = kUnsupported};

fi_ops_atomic atomic_operations{
    .size = sizeof(fi_ops_atomic),
    .write =
        [](fid_ep* ep, const void* operand, size_t count, void*, fi_addr_t to, uint64_t offset,
           uint64_t key, fi_datatype type, fi_op op, void* context) {
            return apply_one(ep, Form::kPlain, {operand}, count, type, op,
                             {to, offset, key, context});
        },
    .writev =
        [](fid_ep* ep, const fi_ioc* operands, void**, size_t count, fi_addr_t to, uint64_t offset,
           uint64_t key, fi_datatype type, fi_op op, void* context) {
            return apply(ep, Form::kPlain, {{operands, count}}, type, op,
                         {to, offset, key, context});
        },
    .writemsg = [](fid_ep* ep, const fi_msg_atomic* message,
                   uint64_t flags) { return apply_message(ep, Form::kPlain, *message, {}, flags); },
    .inject =
        [](fid_ep* ep, const void* operand, size_t count, fi_addr_t to, uint64_t offset,
           uint64_t key, fi_datatype type, fi_op op) {
            return apply_one(ep, Form::kPlain, {operand}, count, type, op,
                             {to, offset, key, nullptr, FI_INJECT, true});
        },
    .readwrite =
        [](fid_ep* ep, const void* operand, size_t count, void*, void* result, void*, fi_addr_t to,
           uint64_t offset, uint64_t key, fi_datatype type, fi_op op, void* context) {
            return apply_one(ep, Form::kFetching, {operand, nullptr, result}, count, type, op,
                             {to, offset, key, context});
        },
    .readwritev =
        [](fid_ep* ep, const fi_ioc* operands, void**, size_t count, fi_ioc* results, void**,
           size_t result_count, fi_addr_t to, uint64_t offset, uint64_t key, fi_datatype type,
           fi_op op, void* context) {
            return apply(ep, Form::kFetching, {{operands, count}, {}, {results, result_count}},
                         type, op, {to, offset, key, context});
        },
    .readwritemsg =
        [](fid_ep* ep, const fi_msg_atomic* message, fi_ioc* results, void**, size_t result_count,
           uint64_t flags) {
            return apply_message(ep, Form::kFetching, *message,
                                 {.results = {results, result_count}}, flags);
        },
    .compwrite =
        [](fid_ep* ep, const void* operand, size_t count, void*, const void* expected, void*,
           void* result, void*, fi_addr_t to, uint64_t offset, uint64_t key, fi_datatype type,
           fi_op op, void* context) {
            return apply_one(ep, Form::kComparing, {operand, expected, result}, count, type, op,
                             {to, offset, key, context});
        },
    .compwritev =
        [](fid_ep* ep, const fi_ioc* operands, void**, size_t count, const fi_ioc* expected, void**,
           size_t expected_count, fi_ioc* results, void**, size_t result_count, fi_addr_t to,
           uint64_t offset, uint64_t key, fi_datatype type, fi_op op, void* context) {
            return apply(ep, Form::kComparing,
                         {{operands, count}, {expected, expected_count}, {results, result_count}},
                         type, op, {to, offset, key, context});
        },
    .compwritemsg =
        [](fid_ep* ep, const fi_msg_atomic* message, const fi_ioc* expected, void**,
           size_t expected_count, fi_ioc* results, void**, size_t result_count, uint64_t flags) {
            return apply_message(ep, Form::kComparing, *message,
                                 {{}, {expected, expected_count}, {results, result_count}}, flags);
        },
    .writevalid = is_valid<Form::kPlain>,
    .readwritevalid = is_valid<Form::kFetching>,
    .compwritevalid = is_valid<Form::kComparing>};

}  // namespace berth::provider

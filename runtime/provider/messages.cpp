// Tagged and plain messages.
#include "runtime/provider/core.hpp"
#include "runtime/provider/parts.hpp"

namespace berth::provider {
namespace {

// `flags` hold FI_TAGGED or FI_MSG beside the caller's.
struct Message {
    Parts parts;
    fi_addr_t address;
    uint64_t tag;
    uint64_t data_or_ignored;  // A send's data, or the tag bits that a receive ignores.
    void* context;
    uint64_t flags;
};

unsigned lane_of_kind(uint64_t flags) {
    return (flags & FI_TAGGED) != 0 ? 0 : lanes::kUntagged;
}

[[gnu::noinline]] berth_status try_send_gathered(const berth_envelope& envelope, Parts parts,
                                                 size_t size) {
    std::array<std::byte, kInjectBytes> bytes;
    gather(parts, bytes.data());
    return berth_try_send(core.handle(), &envelope, bytes.data(), size);
}

// What a send's completion says of it, with FI_COMPLETION if that is wanted.
uint64_t flags_of_send(const Message& message) {
    return (message.flags & (FI_TAGGED | FI_MSG | FI_COMPLETION)) | FI_SEND;
}

// The rare paths take the message by value, so that the usual ones can keep it in registers.
[[gnu::noinline]] ssize_t post_send(FiEndpoint& endpoint, Message message,
                                    const berth_envelope& envelope) {
    const bool is_injected = (message.flags & FI_INJECT) != 0;
    if (is_injected && size_of(message.parts) > kInjectBytes) return -FI_EMSGSIZE;
    Operation& operation = core.take(endpoint, message.context, flags_of_send(message));
    const Parts kept = is_injected ? operation.keep_copy(message.parts) : message.parts;
    const unsigned how = (message.flags & FI_MATCH_COMPLETE) != 0 ? BERTH_SYNCHRONOUS : 0;
    return core.posted(operation,
                       berth_post_send(core.handle(), &envelope, kept.data(), kept.size(), how,
                                       &operation, &operation.request));
}

[[gnu::always_inline]] inline ssize_t start_send(FiEndpoint& endpoint, const Message& message) {
    const Remote* remote = endpoint.find(message.address);
    if (remote == nullptr) return -FI_EINVAL;
    const Parts parts = message.parts;
    const bool has_data = (message.flags & FI_REMOTE_CQ_DATA) != 0;
    const berth_envelope envelope{remote->peer,
                                  remote->endpoint | endpoint.number << lanes::kSenderShift |
                                      lane_of_kind(message.flags) |
                                      (has_data ? lanes::kHasData : 0),
                                  message.tag, has_data ? message.data_or_ignored : 0};
    const size_t size = size_of(parts);
    if (size > kInjectBytes || (message.flags & FI_MATCH_COMPLETE) != 0)
        return post_send(endpoint, message, envelope);
    const berth_status status =
        parts.size() == 1 ? berth_try_send(core.handle(), &envelope, parts[0].iov_base, size)
                          : try_send_gathered(envelope, parts, size);
    if (status == BERTH_OK) [[likely]] {
        const uint64_t flags = flags_of_send(message);
        core.report(endpoint, flags, {{message.context, flags & ~FI_COMPLETION}});
        return 0;
    }
    if ((message.flags & FI_INJECT) == 0) return post_send(endpoint, message, envelope);
    if (status != BERTH_PENDING) return -core.complain(status);
    // A copy would wait here for this process's next call, which the program need never make.
    core.progress();
    return -FI_EAGAIN;
}

[[gnu::always_inline]] inline Operation& take_receive(FiEndpoint& endpoint,
                                                      const Message& message) {
    Operation& operation =
        core.take(endpoint, message.context,
                  (message.flags & (FI_TAGGED | FI_MSG | FI_COMPLETION)) | FI_RECV);
    operation.buffer = {message.parts.empty() ? nullptr : message.parts[0].iov_base,
                        size_of(message.parts)};
    return operation;
}

void discard(berth_message* message) {
    berth_post_claimed(core.handle(), message, nullptr, 0, nullptr, nullptr);
}

[[gnu::noinline]] ssize_t peek(FiEndpoint& endpoint, Message message, const berth_filter& filter) {
    berth_event found{};
    berth_message* claimed = nullptr;
    const berth_status status =
        berth_probe(core.handle(), &filter, &found,
                    (message.flags & (FI_CLAIM | FI_DISCARD)) != 0 ? &claimed : nullptr);
    const uint64_t flags = FI_TAGGED | FI_RECV;
    if (status != BERTH_OK) {
        // The entry that says so keeps the reader of the queue from ever being idle.
        if (!core.progress()) core.idle(core.unread == 0);
        core.report(endpoint, flags | FI_PEEK,
                    {.entry = {message.context, flags}, .error = FI_ENOMSG});
        return 0;
    }
    if ((message.flags & FI_DISCARD) != 0) {
        discard(claimed);
    } else if (claimed != nullptr) {
        endpoint.claims[message.context] = {claimed, found};
    }
    core.report(endpoint, flags | FI_PEEK | FI_COMPLETION,
                Core::describe_message(endpoint, message.context, flags, found));
    return 0;
}

[[gnu::noinline]] ssize_t receive_claimed(FiEndpoint& endpoint, Message message) {
    const auto claim = endpoint.claims.extract(message.context);
    if (!claim) return -FI_EINVAL;
    const auto& [claimed, found] = claim.mapped();
    if ((message.flags & FI_DISCARD) != 0) {
        discard(claimed);
        core.report(endpoint, FI_RECV | FI_PEEK | (message.flags & FI_COMPLETION),
                    Core::describe_message(endpoint, message.context, FI_TAGGED | FI_RECV, found));
        return 0;
    }
    Operation& operation = take_receive(endpoint, message);
    return core.posted(operation,
                       berth_post_claimed(core.handle(), claimed, message.parts.data(),
                                          message.parts.size(), &operation, &operation.request));
}

[[gnu::noinline]] ssize_t receive_many(FiEndpoint& endpoint, Message message,
                                       const berth_filter& filter) {
    if (message.parts.size() != 1) return -FI_EINVAL;
    Operation& operation = take_receive(endpoint, message);
    operation.flags |= FI_MULTI_RECV;
    operation.filter = filter;
    operation.is_cancelled = false;
    if (endpoint.multi_receives.empty()) {
        if (const int result = core.posted(operation, core.post_multi_receive(operation)))
            return result;
    }
    endpoint.multi_receives.push_back(&operation);
    return 0;
}

[[gnu::always_inline]] inline ssize_t start_receive(FiEndpoint& endpoint, const Message& message) {
    if (!endpoint.is_enabled) return -FI_EOPBADSTATE;
    if ((message.flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM)
        return receive_claimed(endpoint, message);
    berth_filter filter{BERTH_ANY_SOURCE,
                        static_cast<uint16_t>(endpoint.number | lane_of_kind(message.flags)),
                        lanes::kSender | lanes::kHasData, message.tag, ~message.data_or_ignored};
    if (message.address != FI_ADDR_UNSPEC && (endpoint.caps & FI_DIRECTED_RECV) != 0) {
        const Remote* remote = endpoint.find(message.address);
        if (remote == nullptr) return -FI_EINVAL;
        filter.source = remote->peer;
        filter.lane |= static_cast<uint16_t>(remote->endpoint << lanes::kSenderShift);
        filter.ignored_lane_bits = lanes::kHasData;
    }
    if ((message.flags & FI_PEEK) != 0) return peek(endpoint, message, filter);
    if ((message.flags & (FI_MULTI_RECV | FI_MSG)) == (FI_MULTI_RECV | FI_MSG))
        return receive_many(endpoint, message, filter);
    Operation& operation = take_receive(endpoint, message);
    return core.posted(operation,
                       berth_post_recv(core.handle(), &filter, message.parts.data(),
                                       message.parts.size(), &operation, &operation.request));
}

// Where a call's flags come from, beside its own.
enum class Flags { kGiven, kDefault, kInjection };

template <Flags From>
[[gnu::always_inline]] inline ssize_t send(fid_ep* handle, Message message) {
    return locked([&]() __attribute__((always_inline)) {
        auto& endpoint = *static_cast<FiEndpoint*>(handle);
        if (From == Flags::kDefault) message.flags |= endpoint.transmit.default_flags;
        message.flags |= From == Flags::kInjection ? FI_INJECT : endpoint.transmit.forced_flags;
        return start_send(endpoint, message);
    });
}

template <Flags From>
[[gnu::always_inline]] inline ssize_t receive(fid_ep* handle, Message message) {
    return locked([&]() __attribute__((always_inline)) {
        auto& endpoint = *static_cast<FiEndpoint*>(handle);
        if (From == Flags::kDefault) message.flags |= endpoint.receive.default_flags;
        message.flags |= endpoint.receive.forced_flags;
        return start_receive(endpoint, message);
    });
}

// The calls with one buffer.
template <Flags From, uint64_t Own>
[[gnu::always_inline]] inline ssize_t send_one(fid_ep* handle, const void* buffer, size_t size,
                                               fi_addr_t to, uint64_t tag, uint64_t data,
                                               void* context) {
    const iovec part = part_of(buffer, size);
    return send<From>(handle, {{&part, 1}, to, tag, data, context, Own});
}

template <uint64_t Kind>
ssize_t receive_one(fid_ep* handle, void* buffer, size_t size, void* /*descriptor*/, fi_addr_t from,
                    uint64_t tag, uint64_t ignored, void* context) {
    const iovec part{buffer, size};
    return receive<Flags::kDefault>(handle, {{&part, 1}, from, tag, ignored, context, Kind});
}

// The table that a call is in tells its kind, whatever its flags say.
constexpr uint64_t kKinds = FI_MSG | FI_TAGGED;

}  // namespace

fi_ops_tagged tagged_operations{
    .size = sizeof(fi_ops_tagged),
    .recv = receive_one<FI_TAGGED>,
    .recvv =
        [](fid_ep* ep, const iovec* parts, void**, size_t count, fi_addr_t from, uint64_t tag,
           uint64_t ignored, void* context) {
            return receive<Flags::kDefault>(
                ep, {{parts, count}, from, tag, ignored, context, FI_TAGGED});
        },
    .recvmsg =
        [](fid_ep* ep, const fi_msg_tagged* m, uint64_t flags) {
            return receive<Flags::kGiven>(ep, {{m->msg_iov, m->iov_count},
                                               m->addr,
                                               m->tag,
                                               m->ignore,
                                               m->context,
                                               (flags & ~kKinds) | FI_TAGGED});
        },
    .send =
        [](fid_ep* ep, const void* buffer, size_t size, void*, fi_addr_t to, uint64_t tag,
           void* context) {
            return send_one<Flags::kDefault, FI_TAGGED>(ep, buffer, size, to, tag, 0, context);
        },
    .sendv =
        [](fid_ep* ep, const iovec* parts, void**, size_t count, fi_addr_t to, uint64_t tag,
           void* context) {
            return send<Flags::kDefault>(ep, {{parts, count}, to, tag, 0, context, FI_TAGGED});
        },
    .sendmsg =
        [](fid_ep* ep, const fi_msg_tagged* m, uint64_t flags) {
            return send<Flags::kGiven>(ep, {{m->msg_iov, m->iov_count},
                                            m->addr,
                                            m->tag,
                                            m->data,
                                            m->context,
                                            (flags & ~kKinds) | FI_TAGGED});
        },
    .inject =
        [](fid_ep* ep, const void* buffer, size_t size, fi_addr_t to, uint64_t tag) {
            return send_one<Flags::kInjection, FI_TAGGED>(ep, buffer, size, to, tag, 0, nullptr);
        },
    .senddata =
        [](fid_ep* ep, const void* buffer, size_t size, void*, uint64_t data, fi_addr_t to,
           uint64_t tag, void* context) {
            return send_one<Flags::kDefault, FI_TAGGED | FI_REMOTE_CQ_DATA>(ep, buffer, size, to,
                                                                            tag, data, context);
        },
    .injectdata =
        [](fid_ep* ep, const void* buffer, size_t size, uint64_t data, fi_addr_t to, uint64_t tag) {
            return send_one<Flags::kInjection, FI_TAGGED | FI_REMOTE_CQ_DATA>(ep, buffer, size, to,
                                                                              tag, data, nullptr);
        }};

fi_ops_msg plain_operations{
    .size = sizeof(fi_ops_msg),
    .recv =
        [](fid_ep* ep, void* buffer, size_t size, void*, fi_addr_t from, void* context) {
            return receive_one<FI_MSG>(ep, buffer, size, nullptr, from, 0, 0, context);
        },
    .recvv =
        [](fid_ep* ep, const iovec* parts, void**, size_t count, fi_addr_t from, void* context) {
            return receive<Flags::kDefault>(ep, {{parts, count}, from, 0, 0, context, FI_MSG});
        },
    .recvmsg =
        [](fid_ep* ep, const fi_msg* m, uint64_t flags) {
            return receive<Flags::kGiven>(ep, {{m->msg_iov, m->iov_count},
                                               m->addr,
                                               0,
                                               0,
                                               m->context,
                                               (flags & ~kKinds) | FI_MSG});
        },
    .send =
        [](fid_ep* ep, const void* buffer, size_t size, void*, fi_addr_t to, void* context) {
            return send_one<Flags::kDefault, FI_MSG>(ep, buffer, size, to, 0, 0, context);
        },
    .sendv =
        [](fid_ep* ep, const iovec* parts, void**, size_t count, fi_addr_t to, void* context) {
            return send<Flags::kDefault>(ep, {{parts, count}, to, 0, 0, context, FI_MSG});
        },
    .sendmsg =
        [](fid_ep* ep, const fi_msg* m, uint64_t flags) {
            return send<Flags::kGiven>(ep, {{m->msg_iov, m->iov_count},
                                            m->addr,
                                            0,
                                            m->data,
                                            m->context,
                                            (flags & ~kKinds) | FI_MSG});
        },
    .inject =
        [](fid_ep* ep, const void* buffer, size_t size, fi_addr_t to) {
            return send_one<Flags::kInjection, FI_MSG>(ep, buffer, size, to, 0, 0, nullptr);
        },
    .senddata =
        [](fid_ep* ep, const void* buffer, size_t size, void*, uint64_t data, fi_addr_t to,
           void* context) {
            return send_one<Flags::kDefault, FI_MSG | FI_REMOTE_CQ_DATA>(ep, buffer, size, to, 0,
                                                                         data, context);
        },
    .injectdata =
        [](fid_ep* ep, const void* buffer, size_t size, uint64_t data, fi_addr_t to) {
            return send_one<Flags::kInjection, FI_MSG | FI_REMOTE_CQ_DATA>(ep, buffer, size, to, 0,
                                                                           data, nullptr);
        }};

}  // namespace berth::provider

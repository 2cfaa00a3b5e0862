// Statuses, and each thread's last error.
#include "runtime/api.hpp"

namespace berth::runtime {
namespace {

static_assert(static_cast<int>(Code::kDenied) == BERTH_ERR_DENIED);
static_assert(static_cast<int>(transport::Resource::kVerbsObjects) == BERTH_RESOURCE_VERBS_OBJECTS);

constexpr std::array<const char*, BERTH_ERR_DENIED + 1> kStatusNames{"BERTH_OK",
                                                                     "BERTH_PENDING",
                                                                     "BERTH_ERR_TIMEOUT",
                                                                     "BERTH_ERR_INVALID",
                                                                     "BERTH_ERR_OVER_GRANT",
                                                                     "BERTH_ERR_EXHAUSTED",
                                                                     "BERTH_ERR_UNAVAILABLE",
                                                                     "BERTH_ERR_UNREACHABLE",
                                                                     "BERTH_ERR_PEER_DEAD",
                                                                     "BERTH_ERR_TRUNCATED",
                                                                     "BERTH_ERR_CANCELLED",
                                                                     "BERTH_ERR_SYSTEM",
                                                                     "BERTH_ERR_DENIED"};

thread_local std::string last_message;
thread_local berth_error last_error{BERTH_OK, "", BERTH_RESOURCE_NONE, 0, 0, 0};

}  // namespace

berth_status report(Fault fault) noexcept {
    last_message = std::move(fault.message);
    last_error = {static_cast<berth_status>(fault.code),
                  last_message.c_str(),
                  static_cast<berth_resource>(fault.resource),
                  fault.requested,
                  fault.in_use,
                  fault.granted};
    return last_error.status;
}

berth_status report(Code code, const char* message) noexcept {
    last_error = {static_cast<berth_status>(code), message, BERTH_RESOURCE_NONE, 0, 0, 0};
    return last_error.status;
}

berth_status report_exception() noexcept {
    try {
        throw;
    } catch (const std::bad_alloc&) {
        return report(Code::kExhausted, "out of memory");
    } catch (const std::exception& error) {
        return report({Code::kSystem, error.what()});
    }
}

berth_status refuse_peer(const transport::RankEndpoint& endpoint, int peer) {
    return report({Code::kInvalid,
                   endpoint.is_alone()
                       ? fmt::format("the endpoint has no peer {}", peer)
                       : fmt::format("there is no rank {} in a job of {}", peer, endpoint.size())});
}

berth_status refuse_more_requests() {
    return report(
        {Code::kExhausted, fmt::format("{} requests have not been collected, which is the limit",
                                       transport::RequestPool::kMaxRequests)});
}

berth_status explain(const transport::RankEndpoint& endpoint,
                     const transport::MessageRequest& request) {
    switch (request.code) {
        case Code::kPeerDead:
            return report({request.code, endpoint.explain_loss(request.peer)});
        case Code::kTruncated:
            return report({request.code, fmt::format("{} {} sent {} bytes, and the buffer holds {}",
                                                     endpoint.is_alone() ? "peer" : "rank",
                                                     request.peer, request.length, request.size)});
        case Code::kCancelled:
            return report(request.code, "the receive was cancelled");
        case Code::kDenied:
            return report(
                {request.code,
                 endpoint.name({request.peer}) +
                     " has no region with that key that holds those bytes and allows that use"});
        default:
            return report({request.code,
                           fmt::format("a message of {} bytes {} {} failed{}", request.length,
                                       transport::RankEndpoint::is_receive(request) ? "from" : "to",
                                       endpoint.name({request.peer}),
                                       request.code == Code::kExhausted
                                           ? ": memory, open files or a queue ran out"
                                           : "")});
    }
}

}  // namespace berth::runtime

const berth_error* berth_last_error(void) {
    return &berth::runtime::last_error;
}

const char* berth_status_name(berth_status status) {
    const auto index = static_cast<size_t>(status);
    return index < berth::runtime::kStatusNames.size() ? berth::runtime::kStatusNames[index]
                                                       : "unknown";
}

const char* berth_version(void) {
    return BERTH_VERSION;
}

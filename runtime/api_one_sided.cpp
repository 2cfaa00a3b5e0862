// Regions, and one-sided requests.
#include "runtime/api_posting.hpp"
#include "transport/random.hpp"

using namespace berth::runtime;
using berth::transport::AtomicOp;
using berth::transport::MessageRequest;
using berth::transport::OneSided;
using berth::transport::Staging;

static_assert(BERTH_MAY_READ == berth::transport::kMayRead &&
              BERTH_MAY_WRITE == berth::transport::kMayWrite);
static_assert(BERTH_ATOMIC_XOR == static_cast<int>(AtomicOp::kXor));

namespace {

// The command's length is that of the buffers, unless it has one.
berth_status start_one_sided(const Posting& posting, const berth_target* target,
                             OneSided::Command command) {
    return guarded([&] {
        if (posting.endpoint == nullptr || target == nullptr)
            return report(Code::kInvalid, "the endpoint or the target is NULL");
        berth::transport::RankEndpoint& inner = *posting.endpoint->inner;
        if (!has_peer(inner, target->peer)) return refuse_peer(inner, target->peer);
        const auto way =
            command.verb == OneSided::Verb::kWrite ? Staging::Way::kOut : Staging::Way::kIn;
        return post(posting, target->peer, 0, way, [&](MessageRequest& request) {
            command.key = target->key;
            command.offset = target->offset;
            if (command.length == 0) command.length = request.size;
            inner.one_sided().start(request, command);
        });
    });
}

class UnusedRegionGoal final : public berth::transport::Goal {
  public:
    UnusedRegionGoal(berth::transport::RankEndpoint& endpoint, uint64_t key)
        : endpoint_(endpoint), key_(key) {}

    bool reached() override { return endpoint_.one_sided().regions().remove(key_); }
    std::vector<int> missing() const override { return endpoint_.awaited_peers(); }
    std::string stall_text(const std::string& /*names*/) const override {
        return "for a peer to finish with a region";
    }

  private:
    berth::transport::RankEndpoint& endpoint_;
    uint64_t key_;
};

}  // namespace

berth_status berth_register(berth_endpoint* endpoint, void* start, size_t size, unsigned flags,
                            uint64_t* key) {
    return guarded([&] {
        constexpr unsigned kAccess = BERTH_MAY_READ | BERTH_MAY_WRITE;
        if (endpoint == nullptr || key == nullptr)
            return report(Code::kInvalid, "berth_register: an argument is NULL");
        if ((flags & ~(kAccess | BERTH_OWN_KEY)) != 0)
            return report(Code::kInvalid, "berth_register: a flag is unknown");
        if ((flags & BERTH_OWN_KEY) == 0) {
            const auto random = berth::transport::random_value<uint64_t>();
            if (!random) return report(random.error());
            *key = *random;
        }
        return status_of(endpoint->inner->one_sided().regions().add(
            *key, reinterpret_cast<uintptr_t>(start), size, flags & kAccess));
    });
}

berth_status berth_deregister(berth_endpoint* endpoint, uint64_t key, int64_t timeout_us) {
    return guarded([&] {
        if (endpoint == nullptr || !endpoint->inner->one_sided().regions().has(key))
            return report(Code::kInvalid,
                          "berth_deregister: the endpoint has no region with that key");
        UnusedRegionGoal goal(*endpoint->inner, key);
        if (endpoint->inner->wait(goal, berth::transport::Timeout(timeout_us))) return BERTH_OK;
        return report(Code::kTimeout, "a peer is still reading or writing the region");
    });
}

berth_status berth_post_read(berth_endpoint* endpoint, const berth_target* target,
                             const iovec* parts, size_t count, void* user,
                             berth_request** request) {
    return start_one_sided({endpoint, {parts, count}, user, request}, target,
                           {.verb = OneSided::Verb::kRead});
}

berth_status berth_post_write(berth_endpoint* endpoint, const berth_target* target,
                              const iovec* parts, size_t count, void* user,
                              berth_request** request) {
    return start_one_sided({endpoint, {parts, count}, user, request}, target,
                           {.verb = OneSided::Verb::kWrite});
}

berth_status berth_post_atomic(berth_endpoint* endpoint, const berth_target* target,
                               const berth_atomic* atomic, void* before, void* user,
                               berth_request** request) {
    if (atomic == nullptr || atomic->op > BERTH_ATOMIC_XOR ||
        (atomic->width != sizeof(uint32_t) && atomic->width != sizeof(uint64_t)))
        return report(Code::kInvalid,
                      "berth_post_atomic: the operation is unknown, or its width is not 4 or 8");
    const iovec result{before, before != nullptr ? atomic->width : 0};
    return start_one_sided({endpoint, {&result, 1}, user, request}, target,
                           {.length = atomic->width,
                            .operand = atomic->operand,
                            .expected = atomic->expected,
                            .verb = OneSided::Verb::kAtomic,
                            .op = static_cast<AtomicOp>(atomic->op)});
}

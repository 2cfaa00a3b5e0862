// Sending, receiving and completing.
#include "transport/psm2/psm2.hpp"

#include <algorithm>

#include "common/codec.hpp"
#include "transport/psm2/connector.hpp"
#include "transport/psm2/fast_path.hpp"

namespace berth::transport {
namespace {

// libpsm2 has nothing to sleep on, so an idle rank naps for longer and longer between these.
constexpr std::chrono::microseconds kPsm2ShortestNap{20};
constexpr std::chrono::microseconds kPsm2LongestNap{4000};

}  // namespace

FaultOr<std::unique_ptr<Psm2>> Psm2::open(const Wiring& wiring, const Psm2Options& options) {
    auto endpoint = Psm2Endpoint::open(options, wiring.budget);
    if (!endpoint) return pass_on(endpoint);
    const Psm2Calls& calls = (*endpoint)->calls();
    psm2_mq_t queue = nullptr;
    const psm2_error_t error =
        calls.mq_init((*endpoint)->handle(), PSM2_MQ_ORDERMASK_ALL, nullptr, 0, &queue);
    if (error != PSM2_OK) {
        return fault(Code::kSystem, "cannot open PSM2's matched queue: {}",
                     calls.error_get_string(error));
    }
    return std::unique_ptr<Psm2>(
        new Psm2(wiring, std::move(*endpoint), queue, options.serves_own_node));
}

Psm2::Psm2(const Wiring& wiring, std::unique_ptr<Psm2Endpoint> endpoint, psm2_mq_t queue,
           bool serves_own_node)
    : calls_(endpoint->calls()),
      queue_(queue),
      wiring_(wiring),
      inbox_(wiring.inbox),
      addresses_(static_cast<size_t>(wiring.size)),
      endpoint_(std::move(endpoint)) {
    uint32_t within_node = 0;
    calls_.mq_getopt(queue_, PSM2_MQ_RNDV_HFI_SZ, &eager_bytes_);
    calls_.mq_getopt(queue_, PSM2_MQ_RNDV_SHM_SZ, &within_node);
    if (serves_own_node) eager_bytes_ = std::min(eager_bytes_, within_node);
}

Psm2::~Psm2() {
    if (!busy_) calls_.mq_finalize(queue_);
}

std::string Psm2::address() const {
    return encode(endpoint_->id());
}

void Psm2::send(MessageRequest& request) {
    if (send_at_once(request.peer, request.tag, {request.data, request.size}))
        return request.finish_send();
    request.scratch = {};
    active_ = true;
    if (busy_ || addresses_[static_cast<size_t>(request.peer)] == nullptr) {
        held_sends_.push(request);
        if (!busy_) start_connecting();
        return;
    }
    if (request.size > eager_bytes_) return send_large(request);
    start_send(request, psm2_tag::make(request.tag, wiring_.rank), {request.data, request.size});
}

void Psm2::start_send(MessageRequest& request, psm2_mq_tag_t tag,
                      std::span<const std::byte> bytes) {
    request.scratch[kPsm2State] = kPsm2Sending;
    if (calls_.mq_isend2(queue_, addresses_[static_cast<size_t>(request.peer)], 0, &tag,
                         bytes.data(), static_cast<uint32_t>(bytes.size()), &request,
                         psm2_handle(request)) != PSM2_OK) {
        fail(request, Code::kSystem);
    }
}

void Psm2::fail(MessageRequest& request, Code why) {
    large_.erase(&request);
    request.fail(why);
}

void Psm2::post_slowly(MessageRequest& receive) {
    if (receive.peer == kAnySource || pulling_ || busy_) {
        pulling_ = true;
        inbox_.post(receive);
    } else if (!inbox_.match_waiting(receive)) {
        post_to_libpsm2(receive);
    }
}

void Psm2::fetch(MessageRequest& receive, uint64_t cookie) {
    receive.scratch = {cookie, kPsm2Matched};
    if (busy_) return held_fetches_.push(receive);
    if (calls_.mq_imrecv(queue_, 0, receive.data, psm2_room(receive.size), &receive,
                         psm2_handle(receive)) != PSM2_OK) {
        fail(receive, Code::kSystem);
    }
}

void Psm2::complete_slowly(MessageRequest& request, const psm2_mq_req_user& done) {
    const uint64_t state = request.scratch[kPsm2State];
    if (done.error_code != PSM2_OK && done.error_code != PSM2_MQ_TRUNCATION)
        return fail(request, Code::kSystem);
    if (state == kPsm2Sending) return continue_send(request);
    if (state == kPsm2AwaitingDescriptor || state == kPsm2AwaitingPiece)
        return continue_large_receive(request);
    request.tag = psm2_tag::own_bits(done.tag);
    if ((done.tag.tag2 & psm2_tag::kStandIn) != 0) return begin_large_receive(request);
    request.length = done.send_msglen;
    request.finish_receive();
}

bool Psm2::progress() {
    return poll();
}

bool Psm2::progress_slowly() {
    if (busy_) {
        if (!connector_ || !connector_->finished()) return false;
        finish_connecting();
        return true;
    }
    const bool pulled = pull();
    return take_completion() || pulled;
}

bool Psm2::pull() {
    if (!refused_) {
        pulling_ = !inbox_.posted().empty();
        if (!pulling_) return false;
        psm2_mq_tag_t tag = psm2_tag::make(0, 0);
        psm2_mq_tag_t mask = psm2_tag::make(0, 0, psm2_tag::kHidden);
        psm2_mq_req_t handle = nullptr;
        psm2_mq_status2_t status;
        if (calls_.mq_improbe2(queue_, PSM2_MQ_ANY_ADDR, &tag, &mask, &handle, &status) != PSM2_OK)
            return false;
        const auto source = static_cast<int>(status.msg_tag.tag2 & psm2_tag::kSource);
        refused_ = {{source, psm2_tag::own_bits(status.msg_tag), status.msg_length}, handle};
    }
    if (!inbox_.announce(refused_->envelope, *this, reinterpret_cast<uint64_t>(refused_->handle),
                         Inbox::WhenFull::kKeep)) {
        return false;
    }
    refused_.reset();
    active_ = true;
    return true;
}

Sleep Psm2::prepare_sleep() {
    if (connector_) return {connector_->fd()};
    if (busy_) return {};
    // A large message moves for a long time without completing anything.
    if (calls_.poll(endpoint_->handle()) == PSM2_OK || std::exchange(active_, false)) {
        nap_ = {};
    } else {
        nap_ = std::clamp(nap_ * 3 / 2, kPsm2ShortestNap, kPsm2LongestNap);
    }
    return {-1, nap_};
}

void Psm2::add_usage(Usage& usage) const {
    usage.connections += connections_;
}

}  // namespace berth::transport

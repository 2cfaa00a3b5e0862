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
    return std::unique_ptr<Psm2>(new Psm2(wiring, std::move(*endpoint), queue, options));
}

Psm2::Psm2(const Wiring& wiring, std::unique_ptr<Psm2Endpoint> endpoint, psm2_mq_t queue,
           const Psm2Options& options)
    : calls_(endpoint->calls()),
      queue_(queue),
      wiring_(wiring),
      inbox_(wiring.inbox),
      addresses_(alone() ? 1 : static_cast<size_t>(wiring.size)),
      endpoint_(std::move(endpoint)),
      connect_timeout_(options.connect_timeout) {
    if (alone()) always_pull();
    uint32_t within_node = 0;
    calls_.mq_getopt(queue_, PSM2_MQ_RNDV_HFI_SZ, &eager_bytes_);
    calls_.mq_getopt(queue_, PSM2_MQ_RNDV_SHM_SZ, &within_node);
    if (options.serves_own_node) eager_bytes_ = std::min(eager_bytes_, within_node);
}

Psm2::~Psm2() {
    if (!unanswering_.empty()) {
        // libpsm2 aborts if it closes with a connection half made, so the endpoint stays open.
        using Kept = std::pair<std::shared_ptr<Psm2Endpoint>, std::shared_ptr<Buffers>>;
        [[maybe_unused]] const Kept* kept = std::make_unique<Kept>(endpoint_, buffers_).release();
    } else if (!busy_) {
        calls_.mq_finalize(queue_);
    }
}

std::string Psm2::address() const {
    return encode(endpoint_->id());
}

std::optional<psm2_mq_tag_t> Psm2::whole_tag(uint64_t tag, const Extras& extras) const {
    if (alone() ? !psm2_tag::fits_word(extras) : !extras.bare()) return std::nullopt;
    return psm2_tag::make(tag, alone() ? psm2_tag::word_of(extras) : wiring_.rank);
}

void Psm2::send(MessageRequest& request) {
    const std::span<const std::byte> bytes(request.data, request.size);
    if (request.extras.bare() && send_at_once(request.peer, request.tag, bytes))
        return request.finish_send();
    request.scratch[kPsm2State] = kPsm2Held;
    active_ = true;
    if (busy_ || addresses_[static_cast<size_t>(request.peer)] == nullptr) {
        held_sends_.push(request);
        if (!busy_) start_connecting();
        return;
    }
    const auto tag = whole_tag(request.tag, request.extras);
    if (!tag || request.size > eager_bytes_) return send_large(request);
    start_send(request, *tag, bytes);
}

bool Psm2::try_send(int peer, uint64_t tag, const Extras& extras,
                    std::span<const std::byte> bytes) {
    if (busy_) return false;
    psm2_epaddr_t address = addresses_[static_cast<size_t>(peer)];
    if (address == nullptr) {
        start_connecting(peer);
        return false;
    }
    const auto send_now = [&](psm2_mq_tag_t as, std::span<const std::byte> body) {
        return calls_.mq_send2(queue_, address, 0, &as, body.data(),
                               static_cast<uint32_t>(body.size())) == PSM2_OK;
    };
    const auto whole = whole_tag(tag, extras);
    const Descriptor descriptor{bytes.size(), whole ? 0 : ++large_serial_, extras};
    const bool sent =
        whole ? send_now(*whole, bytes)
              : send_descriptor(address, tag, descriptor) &&
                    send_now(psm2_tag::make(descriptor.id, wiring_.rank, psm2_tag::kPiece), bytes);
    if (!sent) wiring_.peers.report_dead(peer, "PSM2 cannot send to it");
    return sent;
}

void Psm2::start_send(MessageRequest& request, psm2_mq_tag_t tag, std::span<const std::byte> bytes,
                      uint32_t flags) {
    request.scratch[kPsm2State] = kPsm2Sending;
    if (calls_.mq_isend2(queue_, addresses_[static_cast<size_t>(request.peer)], flags, &tag,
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
    receive.scratch[kPsm2State] = kPsm2Held;
    if (receive.peer == kAnySource || pulling_ || busy_) {
        pulling_ = true;
        inbox_.post(receive);
    } else if (!inbox_.match_waiting(receive)) {
        post_to_libpsm2(receive);
    }
}

void Psm2::fetch(MessageRequest& receive, uint64_t cookie) {
    receive.scratch = {cookie, kPsm2Held};
    if (busy_) return held_fetches_.push(receive);
    if ((cookie & 1) != 0) {
        large_[&receive] = {{receive.length, cookie >> 1, receive.extras}};
        return continue_large_receive(receive);
    }
    receive.scratch[kPsm2State] = kPsm2Matched;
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
    if (state == kPsm2AwaitingDescriptor && &request == &inspector_)
        return request.finish(Code::kOk);
    if (state == kPsm2AwaitingDescriptor || state == kPsm2AwaitingPiece)
        return continue_large_receive(request);
    request.tag = psm2_tag::own_bits(done.tag);
    if ((done.tag.tag2 & psm2_tag::kStandIn) != 0 && request.peer != kAnySource)
        return begin_large_receive(request);
    request.length = done.send_msglen;
    request.finish_receive();
}

bool Psm2::progress() {
    return poll();
}

bool Psm2::progress_slowly() {
    if (busy_) {
        if (!connector_ || !connector_->call().finished) return false;
        finish_connecting();
        return true;
    }
    const bool pulled = pull();
    return take_completion() || pulled;
}

Sleep Psm2::prepare_sleep() {
    if (connector_) return {connector_->call().event.get()};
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

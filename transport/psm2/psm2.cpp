// Sending, receiving and completing.
#include "transport/psm2/psm2.hpp"

#include <bit>

#include "transport/bytes.hpp"
#include "transport/psm2/connector.hpp"
#include "transport/psm2/request_state.hpp"
#include "transport/psm2/tag.hpp"

namespace berth::transport {
namespace {

// libpsm2 copies this much into its send descriptor, so the blocking call is the cheaper one.
constexpr size_t kPsm2ImmediateBytes = 64;
// libpsm2 has nothing to sleep on, so an idle rank naps for longer and longer between these.
constexpr std::chrono::microseconds kPsm2ShortestNap{20};
constexpr std::chrono::microseconds kPsm2LongestNap{4000};

uint32_t piece_of(size_t bytes) {
    return static_cast<uint32_t>(std::min(bytes, psm2_tag::kPieceBytes));
}

}  // namespace

Outcome<std::unique_ptr<Psm2>> Psm2::open(const Wiring& wiring, const Psm2Options& options) {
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
    return std::unique_ptr<Psm2>(new Psm2(wiring, std::move(*endpoint), queue));
}

Psm2::Psm2(const Wiring& wiring, std::shared_ptr<Psm2Endpoint> endpoint, psm2_mq_t queue)
    : calls_(endpoint->calls()),
      queue_(queue),
      wiring_(wiring),
      addresses_(static_cast<size_t>(wiring.size)),
      endpoint_(std::move(endpoint)) {}

Psm2::~Psm2() {
    if (!busy_) calls_.mq_finalize(queue_);
}

std::string Psm2::address() const {
    return to_bytes(endpoint_->id());
}

void Psm2::send(Request& request) {
    psm2_epaddr_t address = addresses_[static_cast<size_t>(request.peer)];
    if (address == nullptr || busy_ || request.size > kPsm2ImmediateBytes) [[unlikely]] {
        send_slowly(request);
        return;
    }
    psm2_mq_tag_t tag = psm2_tag::make(request.tag, static_cast<uint32_t>(wiring_.rank));
    const psm2_error_t error = calls_.mq_send2(queue_, address, 0, &tag, request.data,
                                               static_cast<uint32_t>(request.size));
    request.code = error == PSM2_OK ? Code::kOk : Code::kSystem;
}

[[gnu::noinline]] void Psm2::send_slowly(Request& request) {
    request.scratch = {};
    active_ = true;
    if (busy_ || addresses_[static_cast<size_t>(request.peer)] == nullptr) {
        held_sends_.push(request);
        if (!busy_) start_connecting();
        return;
    }
    request.scratch[kPsm2State] = kPsm2Sending;
    if (request.size > psm2_tag::kPieceBytes) {
        uint64_t& in_use = series_in_use_[request.peer];
        const int series = std::countr_one(in_use);
        if (series == 64) return request.fail(Code::kExhausted);
        in_use |= uint64_t{1} << series;
        request.scratch[kPsm2State] |= static_cast<uint64_t>(series) << psm2_tag::kSeriesShift;
    }
    send_piece(request);
}

void Psm2::send_piece(Request& request) {
    const size_t offset = request.scratch[kPsm2Offset];
    const uint32_t length = piece_of(request.size - offset);
    const uint32_t flags = static_cast<uint32_t>(request.scratch[kPsm2State]) |
                           (offset != 0 ? psm2_tag::kLaterPiece : 0) |
                           (offset + length < request.size ? psm2_tag::kMorePieces : 0);
    psm2_mq_tag_t tag = psm2_tag::make(request.tag, static_cast<uint32_t>(wiring_.rank) | flags);
    // A series may be used again only when the receiver has taken all of it.
    const uint32_t mode = offset != 0 ? PSM2_MQ_FLAG_SENDSYNC : 0;
    if (calls_.mq_isend2(queue_, addresses_[static_cast<size_t>(request.peer)], mode, &tag,
                         request.data + offset, length, &request,
                         psm2_handle(request)) != PSM2_OK) {
        request.fail(Code::kSystem);
    }
}

void Psm2::post(Request& receive) {
    if (receive.peer == kAnySource || pulling_ || busy_) [[unlikely]] {
        receive.scratch = {};
        pulling_ = true;
        wiring_.inbox.post(receive);
        return;
    }
    if (wiring_.inbox.has_waiting() && wiring_.inbox.match_waiting(receive)) return;
    receive.scratch[kPsm2State] = 0;
    psm2_mq_tag_t tag = psm2_tag::make(receive.tag, static_cast<uint32_t>(receive.peer));
    psm2_mq_tag_t mask = psm2_tag::make(receive.mask, psm2_tag::kSource | psm2_tag::kLaterPiece);
    if (calls_.mq_irecv2(queue_, PSM2_MQ_ANY_ADDR, &tag, &mask, 0, receive.data,
                         piece_of(receive.size), &receive, psm2_handle(receive)) != PSM2_OK) {
        receive.fail(Code::kSystem);
    }
}

void Psm2::fetch(Request& receive, uint64_t cookie) {
    receive.scratch = {cookie, 0, kPsm2Matched};
    if (busy_) return held_fetches_.push(receive);
    if (calls_.mq_imrecv(queue_, 0, receive.data, piece_of(receive.size), &receive,
                         psm2_handle(receive)) != PSM2_OK) {
        receive.fail(Code::kSystem);
    }
}

void Psm2::receive_piece(Request& receive, uint32_t series) {
    const size_t offset = receive.wanted();
    psm2_mq_tag_t tag =
        psm2_tag::make(0, static_cast<uint32_t>(receive.peer) | psm2_tag::kLaterPiece | series);
    psm2_mq_tag_t mask = psm2_tag::make(0, ~psm2_tag::kMorePieces);
    receive.scratch[kPsm2State] = kPsm2Matched | kPsm2InSeries;
    if (calls_.mq_irecv2(queue_, PSM2_MQ_ANY_ADDR, &tag, &mask, 0, receive.data + offset,
                         piece_of(receive.size - offset), &receive,
                         psm2_handle(receive)) != PSM2_OK) {
        receive.fail(Code::kSystem);
    }
}

[[gnu::always_inline]] inline void Psm2::complete(psm2_mq_req_t handle) {
    const psm2_mq_req_user& done = psm2_view(handle);
    auto* request = static_cast<Request*>(done.context);
    if (request != nullptr && request->scratch[kPsm2State] == 0 && done.error_code == PSM2_OK &&
        (done.tag.tag2 & psm2_tag::kMorePieces) == 0) [[likely]] {
        request->tag = psm2_tag::own_bits(done.tag);
        request->length = done.send_msglen;
        request->finish_receive();
    } else if (request != nullptr) {
        complete_piece(*request, done);
    }
    calls_.mq_req_free(queue_, handle);
}

[[gnu::noinline]] void Psm2::complete_piece(Request& request, const psm2_mq_req_user& done) {
    const uint64_t state = request.scratch[kPsm2State];
    if (done.error_code != PSM2_OK && done.error_code != PSM2_MQ_TRUNCATION) {
        request.fail(Code::kSystem);
    } else if ((state & kPsm2Sending) != 0) {
        request.scratch[kPsm2Offset] += piece_of(request.size - request.scratch[kPsm2Offset]);
        if (request.scratch[kPsm2Offset] < request.size) return send_piece(request);
        if (request.size > psm2_tag::kPieceBytes) {
            const uint32_t series = static_cast<uint32_t>(state) >> psm2_tag::kSeriesShift;
            series_in_use_[request.peer] &= ~(uint64_t{1} << series);
        }
        request.finish_send();
    } else {
        const bool first = (state & kPsm2InSeries) == 0;
        request.length = (first ? 0 : request.length) + done.send_msglen;
        request.tag = psm2_tag::own_bits(done.tag);
        if ((done.tag.tag2 & psm2_tag::kMorePieces) == 0) return request.finish_receive();
        receive_piece(request, done.tag.tag2 >> psm2_tag::kSeriesShift << psm2_tag::kSeriesShift);
    }
}

bool Psm2::progress() {
    if (busy_ || pulling_) [[unlikely]] {
        return progress_slowly();
    }
    return take_completion();
}

[[gnu::always_inline]] inline bool Psm2::take_completion() {
    psm2_mq_req_t handle;
    if (calls_.mq_ipeek_dequeue(queue_, &handle) != PSM2_OK) return false;
    complete(handle);
    active_ = true;
    return true;
}

[[gnu::noinline]] bool Psm2::progress_slowly() {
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
        pulling_ = !wiring_.inbox.posted().empty();
        if (!pulling_) return false;
        psm2_mq_tag_t tag = psm2_tag::make(0, 0);
        psm2_mq_tag_t mask = psm2_tag::make(0, psm2_tag::kLaterPiece);
        psm2_mq_req_t handle = nullptr;
        psm2_mq_status2_t status;
        if (calls_.mq_improbe2(queue_, PSM2_MQ_ANY_ADDR, &tag, &mask, &handle, &status) != PSM2_OK)
            return false;
        const auto source = static_cast<int>(status.msg_tag.tag2 & psm2_tag::kSource);
        refused_ = {{source, psm2_tag::own_bits(status.msg_tag), status.msg_length}, handle};
    }
    if (!wiring_.inbox.announce(refused_->envelope, *this,
                                reinterpret_cast<uint64_t>(refused_->handle))) {
        return false;
    }
    refused_.reset();
    active_ = true;
    return true;
}

Sleep Psm2::prepare_sleep() {
    if (connector_) {
        const int event = connector_->batch().event.get();
        return {event, event < 0 ? kPsm2LongestNap : std::chrono::microseconds::max()};
    }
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

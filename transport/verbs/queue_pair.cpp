#include "transport/verbs/queue_pair.hpp"

#include <bit>

namespace berth::transport::verbs {
namespace {

// The header and 88 bytes of a message. With the work request, that fills three cache lines.
constexpr uint32_t kInlineBytes = 128;
// Unsignalled work is known to have completed only when later work has.
constexpr uint64_t kSignalEvery = 32;

// Soft-RoCE would take 7 retries to mean for ever.
constexpr uint8_t kRetries = 6;
// A peer that is computing may have no buffer for hours. Try every 1.28 ms, for ever.
constexpr uint8_t kNotReadyTimer = 14;
constexpr uint8_t kNotReadyRetries = 7;

}  // namespace

FaultOr<std::unique_ptr<QueuePair>> QueuePair::create(const Device& device, Buffers& buffers,
                                                      ibv_cq* completions, ibv_qp_type type,
                                                      uint32_t serial) {
    ibv_qp_init_attr attributes{
        .send_cq = completions,
        .recv_cq = buffers.completions(),
        .srq = buffers.receive_queue(),
        .cap = {.max_send_wr = kDepth, .max_send_sge = 1, .max_inline_data = kInlineBytes},
        .qp_type = type};
    auto handle = device.create_qp(attributes);
    // A device's limit on inline data can be learnt only by trying.
    if (!handle && handle.error().code == Code::kSystem) {
        attributes.cap.max_inline_data = 0;
        handle = device.create_qp(attributes);
    }
    if (!handle) return pass_on(handle);
    return std::make_unique<QueuePair>(device, buffers, std::move(*handle),
                                       attributes.cap.max_inline_data, serial);
}

QueuePair::QueuePair(const Device& device, Buffers& buffers, Owned<ibv_qp> handle,
                     uint32_t inline_bytes, uint32_t serial)
    : device_(device),
      buffers_(buffers),
      handle_(std::move(handle)),
      inline_bytes_(inline_bytes),
      serial_(serial) {}

QueuePair::~QueuePair() {
    handle_.reset();
    retire(posted_ - 1);
}

QueuePairName QueuePair::name() const {
    // Devices reuse numbers, so each connection starts far from the last one's packets.
    constexpr uint32_t kGoldenRatio = 0x9e3779;
    return {handle_->qp_num, (serial_ * kGoldenRatio) & 0xffffff};
}

bool QueuePair::modify(ibv_qp_attr attributes, int mask) {
    attributes.pkey_index = device_.settings().pkey_index;
    attributes.port_num = device_.settings().port;
    attributes.sq_psn = name().first_psn;
    do {
        errno = device_.calls().modify_qp(handle_.get(), &attributes, IBV_QP_STATE | mask);
    } while (errno == EINTR);
    return errno == 0;
}

bool QueuePair::start_datagrams(uint32_t key) {
    return modify({.qp_state = IBV_QPS_INIT, .qkey = key},
                  IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) &&
           modify({.qp_state = IBV_QPS_RTR}, 0) && modify({.qp_state = IBV_QPS_RTS}, IBV_QP_SQ_PSN);
}

// A failed send should stop only the send queue. Soft-RoCE stops the whole queue pair, which must
// then start afresh. It keeps its number, and forgets the work that it had.
bool QueuePair::resume_datagrams(uint32_t key) {
    if (modify({.qp_state = IBV_QPS_RTS}, 0)) return true;
    if (!modify({.qp_state = IBV_QPS_RESET}, 0)) return false;
    retire(posted_ - 1);
    return start_datagrams(key);
}

bool QueuePair::connect(const Address& peer, QueuePairName remote) {
    const unsigned mtu = std::min(peer.mtu, device_.address().mtu);
    return modify({.qp_state = IBV_QPS_INIT, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE},
                  IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) &&
           modify({.qp_state = IBV_QPS_RTR,
                   .path_mtu = static_cast<ibv_mtu>(std::countr_zero(mtu / 128)),
                   .rq_psn = remote.first_psn,
                   .dest_qp_num = remote.number,
                   .ah_attr = device_.path_to(peer),
                   .max_dest_rd_atomic = 1,
                   .min_rnr_timer = kNotReadyTimer},
                  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) &&
           modify({.qp_state = IBV_QPS_RTS,
                   .max_rd_atomic = 1,
                   .timeout = static_cast<uint8_t>(device_.settings().timeout),
                   .retry_cnt = kRetries,
                   .rnr_retry = kNotReadyRetries},
                  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                      IBV_QP_MAX_QP_RD_ATOMIC);
}

bool QueuePair::stop() {
    return modify({.qp_state = IBV_QPS_ERR}, 0);
}

bool QueuePair::send(ibv_send_wr& work, Bytes packet) {
    ibv_sge place{reinterpret_cast<uintptr_t>(packet.data()), static_cast<uint32_t>(packet.size())};
    work.opcode = IBV_WR_SEND;
    work.sg_list = &place;
    work.num_sge = 1;
    if (packet.size() <= inline_bytes_) {
        work.send_flags |= IBV_SEND_INLINE;
        return post(work);
    }
    work.send_flags |= IBV_SEND_SIGNALED;
    return post(work, buffers_.fill(packet, place));
}

bool QueuePair::post(ibv_send_wr& work, int buffer) {
    work.wr_id = uint64_t{serial_} << 32 | static_cast<uint32_t>(posted_);
    if ((posted_ + 1) % kSignalEvery == 0) work.send_flags |= IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(handle_.get(), &work, &refused) != 0) {
        if (buffer >= 0) buffers_.release(buffer);
        return false;
    }
    buffer_of_[posted_++ % kDepth] = static_cast<int16_t>(buffer);
    return true;
}

bool QueuePair::holds(uint64_t work_id) const {
    return completed_ != posted_ &&
           !before(static_cast<uint32_t>(work_id), static_cast<uint32_t>(completed_));
}

void QueuePair::retire(uint64_t work_id) {
    while (holds(work_id)) {
        const int buffer = buffer_of_[completed_++ % kDepth];
        if (buffer >= 0) buffers_.release(buffer);
    }
}

}  // namespace berth::transport::verbs

// One queue pair, for datagrams or for a connection: its states, and the work that it has in hand.
// It receives through the shared queue, so all that it tracks is sending.
#pragma once

#include "transport/verbs/buffers.hpp"

namespace berth::transport::verbs {

class QueuePair {
  public:
    // A full window of packets, and room for reports and RDMA writes.
    static constexpr uint32_t kDepth = 128;

    // Its completions carry `serial` in the upper half of their wr_id.
    static FaultOr<std::unique_ptr<QueuePair>> create(const Device& device, Buffers& buffers,
                                                      ibv_cq* completions, ibv_qp_type type,
                                                      uint32_t serial);
    QueuePair(const Device& device, Buffers& buffers, Owned<ibv_qp> handle, uint32_t inline_bytes,
              uint32_t serial);
    QueuePair(const QueuePair&) = delete;
    QueuePair& operator=(const QueuePair&) = delete;
    ~QueuePair();

    // Each says whether it worked, and leaves errno set if not.
    bool start_datagrams(uint32_t key);
    bool resume_datagrams(uint32_t key);
    bool connect(const Address& peer, QueuePairName remote);
    bool stop();

    QueuePairName name() const;
    uint32_t serial() const { return serial_; }
    uint64_t posted() const { return posted_; }
    uint64_t completed() const { return completed_; }

    // Whether a packet of `size` bytes can be posted, leaving `spared` buffers for others.
    bool has_room(size_t size, size_t spared) const {
        return posted_ - completed_ < kDepth &&
               (size <= inline_bytes_ || buffers_.free_for_sending() > spared);
    }

    // Both need has_room(), complete `work`, and post it. send() copies the packet.
    bool send(ibv_send_wr& work, Bytes packet);
    bool post(ibv_send_wr& work, int buffer = -1);

    // Whether the work with this wr_id has yet to be retired.
    bool holds(uint64_t work_id) const;
    // The work with this wr_id has completed, and so has all before it.
    void retire(uint64_t work_id);

  private:
    bool modify(ibv_qp_attr attributes, int mask);

    const Device& device_;
    Buffers& buffers_;
    Owned<ibv_qp> handle_;
    const uint32_t inline_bytes_;
    const uint32_t serial_;
    uint64_t posted_ = 0;
    uint64_t completed_ = 0;
    std::array<int16_t, kDepth> buffer_of_{};  // For each piece of work in hand, or -1.
};

}  // namespace berth::transport::verbs

// An endpoint's registered memory, which is the same for any job: buffers for its one shared
// receive queue, and for packets too long to be sent inline.
#pragma once

#include <cstdlib>

#include "transport/mapping.hpp"
#include "transport/verbs/device.hpp"

namespace berth::transport::verbs {

class Buffers {
  public:
    // Four peers' full windows. Past that, connections wait and datagrams are sent again.
    static constexpr uint32_t kReceiving = 256;
    static constexpr uint32_t kSending = 64;

    FaultOr<> open(const Device& device, ibv_comp_channel* channel);

    ibv_srq* receive_queue() const { return queue_.get(); }
    ibv_cq* completions() const { return completions_.get(); }
    size_t bytes() const { return (kReceiving + kSending) * stride_; }

    // Passes what has arrived to `take`, oldest first, and says whether there was anything. Those
    // that came to `datagram_queue_pair` begin with a route header, which is left out.
    template <class Take>
    bool receive(uint32_t datagram_queue_pair, Take take) {
        if (arrived_ == 0) collect(kBatch);
        const bool any = arrived_ != 0;
        // `take` may call collect_all().
        for (size_t index = 0; index < arrived_; ++index) {
            const ibv_wc& arrival = arrivals_[index];
            const size_t skipped = arrival.qp_num == datagram_queue_pair ? sizeof(ibv_grh) : 0;
            if (arrival.status == IBV_WC_SUCCESS && arrival.byte_len > skipped) {
                take(Bytes{at(arrival.wr_id) + skipped, arrival.byte_len - skipped});
            }
            emptied_.push_back(arrival.wr_id);
        }
        arrived_ = 0;
        // Posting can wait for an idle moment, and then delays no message.
        if (emptied_.size() >= (any ? kBatch : 1)) post_emptied();
        return any;
    }

    // Takes every completion off the device. Destroying a queue pair discards those that are its
    // own, and their buffers would be lost for good.
    void collect_all() { collect(kReceiving); }

    size_t free_for_sending() const { return free_.size(); }
    // Copies a packet into a free buffer, points `place` at it, and returns its number.
    int fill(Bytes packet, ibv_sge& place);
    void release(int buffer) { free_.push_back(buffer); }

  private:
    static constexpr size_t kBatch = 32;

    std::byte* at(size_t buffer) const { return memory_.get() + buffer * stride_; }
    void collect(size_t most);
    void post_emptied();

    size_t stride_ = 0;
    Mapping memory_;
    Owned<ibv_mr> region_;
    Owned<ibv_cq> completions_;
    Owned<ibv_srq> queue_;
    std::array<ibv_wc, kReceiving> arrivals_{};
    size_t arrived_ = 0;
    std::vector<uint64_t> emptied_;
    std::vector<int> free_;
};

}  // namespace berth::transport::verbs

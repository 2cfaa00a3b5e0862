#include "transport/verbs/buffers.hpp"

namespace berth::transport::verbs {

FaultOr<> Buffers::open(const Device& device, ibv_comp_channel* channel) {
    // Room for a datagram's route header, in whole cache lines.
    stride_ = device.address().mtu + 64;
    // Pages of their own, so that registering them pins nothing of the program's. Before Linux 5.9,
    // a fork could part them from the device.
    void* pages =
        ::mmap(nullptr, bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return fault_errno("cannot allocate {} bytes of buffers", bytes());
    memory_ = Mapping(static_cast<std::byte*>(pages), Unmap{bytes()});
    ::madvise(pages, bytes(), MADV_DONTFORK);

    auto region = device.register_memory({memory_.get(), bytes()}, IBV_ACCESS_LOCAL_WRITE);
    if (!region) return pass_on(region);
    region_ = std::move(*region);
    auto completions = device.create_cq(kReceiving, channel);
    if (!completions) return pass_on(completions);
    completions_ = std::move(*completions);
    auto queue = device.create_srq(kReceiving);
    if (!queue) return pass_on(queue);
    queue_ = std::move(*queue);

    for (uint32_t index = 0; index < kSending; ++index)
        release(static_cast<int>(kReceiving + index));
    for (uint32_t index = 0; index < kReceiving; ++index) emptied_.push_back(index);
    post_emptied();
    if (!emptied_.empty()) return fault(Code::kSystem, "{}: cannot post receives", device.name());
    return {};
}

void Buffers::collect(size_t most) {
    const auto room = static_cast<int>(std::min(most, arrivals_.size() - arrived_));
    arrived_ += std::max(ibv_poll_cq(completions_.get(), room, arrivals_.data() + arrived_), 0);
}

void Buffers::post_emptied() {
    std::array<ibv_sge, kBatch> places;
    std::array<ibv_recv_wr, kBatch> chain;
    while (!emptied_.empty()) {
        const size_t count = std::min(emptied_.size(), kBatch);
        for (size_t index = 0; index < count; ++index) {
            const uint64_t buffer = emptied_[emptied_.size() - 1 - index];
            places[index] = {reinterpret_cast<uintptr_t>(at(buffer)),
                             static_cast<uint32_t>(stride_), region_->lkey};
            chain[index] = {buffer, index + 1 < count ? &chain[index + 1] : nullptr, &places[index],
                            1};
        }
        ibv_recv_wr* refused = chain.data();
        const bool posted = ibv_post_srq_recv(queue_.get(), chain.data(), &refused) == 0;
        emptied_.resize(emptied_.size() - (posted ? count : refused - chain.data()));
        if (!posted) return;
    }
}

int Buffers::fill(Bytes packet, ibv_sge& place) {
    const int buffer = free_.back();
    free_.pop_back();
    std::memcpy(at(buffer), packet.data(), packet.size());
    place.addr = reinterpret_cast<uintptr_t>(at(buffer));
    place.lkey = region_->lkey;
    return buffer;
}

}  // namespace berth::transport::verbs

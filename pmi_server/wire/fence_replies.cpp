#include "pmi_server/wire/fence_replies.hpp"

#include <vector>

namespace berth::pmi {

void FenceReplies::requested(RequestId request, FenceKey fence, bool has_timeout) {
    if (open_.size() < kMaxOpen) open_[request] = {fence, has_timeout ? timed_out_ : kSuccess};
}

FenceReplies::HostStatus FenceReplies::passed_to_host(FenceKey fence) {
    auto status = std::make_shared<std::atomic<int>>(kSuccess);
    for (auto& [request, open] : open_) {
        if (open.fence == fence && !open.host) open.host = status;
    }
    return status;
}

void FenceReplies::client_left(int socket) {
    any_client_left_ = true;
    open_.erase(open_.lower_bound({socket, 0}), open_.upper_bound({socket, UINT32_MAX}));
}

int FenceReplies::answer(RequestId request, int status) {
    const auto answered = open_.extract(request);
    if (!answered) return status;
    const OpenRequest& own = answered.mapped();
    if (own.host) return status == kSuccess ? own.host->load() : status;
    // The library may have turned a group's name into ranks, and passed the fence on as theirs.
    if (!own.fence) return status;

    // One rank's time-out ends the fence for all. With no cause in sight, the library is believed.
    std::vector<OpenRequest*> others;
    if (status == kSuccess) status = own.failure;
    for (auto& [other, open] : open_) {
        if (open.fence != own.fence || open.host) continue;
        others.push_back(&open);
        if (status == kSuccess) status = open.failure;
    }
    if (status == kSuccess && any_client_left_) status = rank_lost_;
    for (OpenRequest* other : others) other->failure = status;
    return status;
}

}  // namespace berth::pmi

// Decides the status that the PMIx library's reply to a fence should have, for the releases that
// lose it. Their loop over a node's ranks overwrites the status with PMIX_SUCCESS after the first
// reply, and the replies may then be written in any order. No I/O.
//
// A fence ends in one of two ways. Once all its local ranks are in it, the library passes it to its
// host, whose status is the true one. Before that the library may end it by itself, and that is
// always a failure: it has timed out, or has lost a rank.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>

namespace berth::pmi {

class FenceReplies {
  public:
    // A client has one fence open for each thread or non-blocking call. Further ones are passed on
    // as the library answers them.
    static constexpr size_t kMaxOpen = 65536;
    static constexpr int kSuccess = 0;

    // A client's socket, and the tag that ties a reply to its request.
    using RequestId = std::pair<int, uint32_t>;
    // A Group's key, or nothing if the fence names a process that cannot be one of Berth's.
    using FenceKey = std::optional<uint64_t>;
    // For the host to fill in, from any thread, before it gives the library the same.
    using HostStatus = std::shared_ptr<std::atomic<int>>;

    // The library's codes for a fence that has timed out, and for one that has lost a rank.
    FenceReplies(int timed_out, int rank_lost) : timed_out_(timed_out), rank_lost_(rank_lost) {}

    void requested(RequestId request, FenceKey fence, bool has_timeout);
    HostStatus passed_to_host(FenceKey fence);
    void client_left(int socket);

    bool is_open(RequestId request) const { return open_.contains(request); }
    // The library is about to answer `request` with `status`. Returns the true status.
    int answer(RequestId request, int status);

  private:
    struct OpenRequest {
        FenceKey fence;
        int failure = kSuccess;  // If the library ends the fence by itself.
        HostStatus host;
    };

    int timed_out_, rank_lost_;
    bool any_client_left_ = false;
    std::map<RequestId, OpenRequest> open_;
};

}  // namespace berth::pmi

// One rank's end of the job: its transports, its inbox and its requests. One thread at a time.
//
// endpoint.cpp routes and loses peers, and wait.cpp waits. The path of a small message is here, so
// that it is inlined into the API.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "transport/directory.hpp"
#include "transport/inbox.hpp"
#include "transport/loopback.hpp"
#include "transport/psm2/fast_path.hpp"
#include "transport/request_pool.hpp"
#include "transport/shm/shm.hpp"

namespace berth::transport {

using Clock = std::chrono::steady_clock;
// How long a wait may last. A negative one has already run out.
using Timeout = std::chrono::microseconds;
inline constexpr Timeout kForever = Timeout::max();

// Something to wait for.
class Goal {
  public:
    virtual ~Goal() = default;
    virtual bool reached() = 0;
    // The ranks that it is waiting for.
    virtual std::vector<int> missing() const = 0;
    // Completes "has waited 60 s ...", given their names. Empty if another rank will say the same.
    virtual std::string stall_text(const std::string& names) const = 0;
    // What becomes readable when it may have been reached, if no transport would tell.
    virtual int fd() const { return -1; }
};

enum class Idling {
    kSpin,
    kSleep,
    kAdaptive,  // Spins until it finds that something else wants the CPU.
};

struct WaitOptions {
    Idling idling = Idling::kAdaptive;
    std::chrono::milliseconds stall{60'000};  // 0: never report.
    std::string stall_advice;                 // Follows each report.
};

struct Transports {
    std::unique_ptr<Shm> shm;
    std::unique_ptr<Psm2> psm2;
    std::unique_ptr<Transport> verbs;
    std::unique_ptr<Transport> tcp;

    // By Kind, with null for those that are not open.
    std::array<Transport*, 4> all() const {
        return {shm.get(), psm2.get(), verbs.get(), tcp.get()};
    }
};

class RankEndpoint final : private Peers {
  public:
    RankEndpoint(int rank, int size, uint64_t job_id, Budget& budget)
        : wiring_{rank, size, job_id, budget, inbox_, *this} {}

    // Transports are opened with this, and then handed to start(), which closes those not needed.
    const Wiring& wiring() const { return wiring_; }
    void start(Transports transports, std::unique_ptr<Directory> directory,
               const WaitOptions& options);

    int rank() const { return wiring_.rank; }
    int size() const { return wiring_.size; }
    const Directory& directory() const { return *directory_; }
    Shm* shm() const { return transports_.shm.get(); }

    // Sends a small message with no request, if that can be done now.
    [[gnu::always_inline]] bool send_at_once(int peer, uint64_t tag, const void* data,
                                             size_t size) {
        const std::span bytes(static_cast<const std::byte*>(data), size);
        const auto route = static_cast<Kind>(routes_[static_cast<size_t>(peer)]);
        if (route == Kind::kShm) return transports_.shm->send_at_once(peer, tag, bytes);
        return route == Kind::kPsm2 && transports_.psm2->send_at_once(peer, tag, bytes);
    }

    // These two return null when RequestPool's limit is reached.
    MessageRequest* send(int peer, uint64_t tag, const void* data, size_t size) {
        MessageRequest* request = make_request(peer, tag, 0, data, size);
        if (request == nullptr) return nullptr;
        if (Transport* carrier = carriers_[routes_[static_cast<size_t>(peer)]]) [[likely]] {
            carrier->send(*request);
        } else {
            request->fail(Code::kPeerDead);
        }
        return request;
    }

    // With `awaited`, the caller is about to wait for it.
    [[gnu::always_inline]] MessageRequest* receive(int source, uint64_t tag, uint64_t mask,
                                                   void* data, size_t size, bool awaited = false) {
        MessageRequest* request = make_request(source, tag, mask | kInternalTag, data, size);
        if (request == nullptr) return nullptr;
        const uint8_t route =
            source == kAnySource ? any_route_ : routes_[static_cast<size_t>(source)];
        // PSM2 is marked likely since its path is counted in instructions, and the others' in cache
        // misses.
        if (route == static_cast<uint8_t>(Kind::kPsm2)) [[likely]] {
            Psm2& psm2 = *transports_.psm2;
            if (psm2.post(*request) && awaited) psm2.take_completion();
        } else if (route != kGone) {
            inbox_.post(*request);
        } else if (!inbox_.match_waiting(*request)) {
            request->fail(Code::kPeerDead);
        }
        return request;
    }

    // A receive that nothing has matched finishes as kCancelled. Anything else goes on.
    void cancel(MessageRequest& request);
    // For a request that has finished.
    void release(MessageRequest& request) { pool_.give_back(request); }
    static bool is_receive(const MessageRequest& request) { return request.mask != 0; }
    static std::vector<int> pending_peers(std::span<MessageRequest* const> requests);

    // Does what can be done now, and says whether anything happened.
    [[gnu::always_inline]] bool progress() {
        bool moved = transports_.shm && transports_.shm->progress();
        if (transports_.psm2) moved |= transports_.psm2->poll();
        if (transports_.verbs) moved |= transports_.verbs->progress();
        if (transports_.tcp) moved |= transports_.tcp->progress();
        return moved;
    }

    // These return false if the time ran out first. Null requests are skipped.
    [[gnu::always_inline]] bool wait(MessageRequest& request, Timeout timeout) {
        return request.code != Code::kPending || wait_longer(request, timeout);
    }
    bool wait_all(std::span<MessageRequest* const> requests, Timeout timeout);
    bool wait(Goal& goal, Timeout timeout);

    // Whether every finished send has left this process.
    bool settled() const;
    bool is_gone(int rank) const { return routes_[static_cast<size_t>(rank)] == kGone; }
    size_t losses() const { return losses_.size(); }
    // The first rank that died. One that closed its endpoint did not.
    std::optional<int> first_death() const { return first_death_; }
    // "rank 3 on n1 is gone: ...", or the like for kAnySource.
    std::string explain_loss(int rank) const;
    std::string name(std::vector<int> ranks) const;

    Usage usage() const;
    size_t pending_requests();
    size_t waiting_messages() const { return inbox_.waiting_messages(); }
    bool sleeps() const { return options_.idling == Idling::kSleep; }

  private:
    // Routes, after the values of Kind.
    static constexpr uint8_t kSelf = 4;
    static constexpr uint8_t kGone = 5;

    struct Loss {
        int rank;
        std::string reason;
        bool died;
    };

    FaultOr<std::string> address_of(int rank, Kind kind) override;
    bool reached_by(int rank, Kind kind) const override;
    void report_dead(int rank, std::string reason) override;
    void report_closed(int rank) override;

    MessageRequest* make_request(int peer, uint64_t tag, uint64_t mask, const void* data,
                                 size_t size) {
        MessageRequest* request = pool_.take();
        if (request == nullptr) return nullptr;
        request->code = Code::kPending;
        request->peer = peer;
        request->tag = tag;
        request->mask = mask;
        request->data = static_cast<std::byte*>(const_cast<void*>(data));
        request->size = size;
        request->length = size;
        return request;
    }

    bool wait_longer(MessageRequest& request, Timeout timeout);
    template <class SomeGoal>
    bool progress_until(SomeGoal& goal, Timeout timeout);
    void report_stall(const Goal& goal, Clock::duration waited) const;
    bool look_after(Goal& goal, Clock::time_point now);
    void idle(const Goal& goal, Clock::time_point now, Clock::duration idle_for,
              Clock::time_point until);
    void sleep(int fd, Timeout at_most);
    void check_peers(std::vector<int> ranks);
    void remove_lost_peers();
    void remove_peer(const Loss& loss);

    // Transports come after what they point into, so that they are destroyed first.
    RequestPool pool_;
    Inbox inbox_;
    Loopback loopback_{inbox_};
    Wiring wiring_;
    std::unique_ptr<Directory> directory_;
    std::vector<uint8_t> routes_;
    uint8_t any_route_ = kSelf;
    std::array<Transport*, 6> carriers_{};  // By route.

    std::vector<Loss> reported_;
    std::map<int, std::string> losses_;
    std::optional<int> first_death_;
    Transports transports_;

    WaitOptions options_;
    Clock::time_point next_check_;
    Clock::time_point next_yield_;
    Clock::time_point contended_until_;
    int slow_yields_ = 0;
    size_t check_cursor_ = 0;
};

}  // namespace berth::transport

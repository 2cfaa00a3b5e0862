// One rank's end of the job: its transports, its inbox and its requests. One thread at a time.
//
// endpoint.cpp routes and loses peers, wait.cpp waits, and polling.cpp serves a caller that has a
// loop of its own. The path of a small message is here, so that it is inlined into the API.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "transport/directory.hpp"
#include "transport/inbox.hpp"
#include "transport/loopback.hpp"
#include "transport/one_sided.hpp"
#include "transport/poll_descriptor.hpp"
#include "transport/poller.hpp"
#include "transport/psm2/fast_path.hpp"
#include "transport/request_pool.hpp"
#include "transport/shm/shm.hpp"
#include "transport/staging.hpp"
#include "transport/wait.hpp"

namespace berth::transport {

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

    // Makes it an endpoint that opens alone, before any transport is opened.
    void stand_alone(Introductions& introductions) { wiring_.introductions = &introductions; }
    bool is_alone() const { return wiring_.introductions != nullptr; }
    // Such an endpoint's next peer. Its transport must be open.
    int add_peer(Kind kind);

    // Transports are opened with this, and then handed to start(), which closes those that a job
    // does not need.
    const Wiring& wiring() const { return wiring_; }
    void start(Transports transports, std::unique_ptr<Directory> directory,
               const WaitOptions& options);

    int rank() const { return wiring_.rank; }
    int size() const { return size_; }
    const Directory& directory() const { return *directory_; }
    Shm* shm() const { return transports_.shm.get(); }

    // Sends a small message with no request, if that can be done now.
    [[gnu::always_inline]] bool send_at_once(int peer, uint64_t tag, const void* data,
                                             size_t size) {
        const std::span bytes(static_cast<const std::byte*>(data), size);
        const auto route = static_cast<Kind>(routes_[static_cast<size_t>(peer)]);
        if (route == Kind::kShm) return transports_.shm->try_send(peer, tag, {}, bytes);
        return route == Kind::kPsm2 && transports_.psm2->send_at_once(peer, tag, bytes);
    }

    // As Transport::try_send(), with kPending for false.
    [[gnu::always_inline]] Code try_send(int peer, uint64_t tag, const Extras& extras,
                                         std::span<const std::byte> bytes) {
        Transport* carrier = carriers_[routes_[static_cast<size_t>(peer)]];
        if (carrier == nullptr) return Code::kPeerDead;
        if (!carrier->try_send(peer, tag, extras, bytes)) {
            polling_.refused_by = peer;
            return Code::kPending;
        }
        polling_.note_activity();
        return Code::kOk;
    }

    // These three return null when RequestPool's limit is reached.
    MessageRequest* send(int peer, uint64_t tag, const void* data, size_t size) {
        MessageRequest* request = make_request(peer, tag, 0, data, size);
        if (request != nullptr) start_send(*request);
        return request;
    }

    // With `awaited`, the caller is about to wait for it.
    [[gnu::always_inline]] MessageRequest* receive(int source, uint64_t tag, uint64_t mask,
                                                   void* data, size_t size, bool awaited = false) {
        MessageRequest* request = make_request(source, tag, mask | kInternalTag, data, size);
        if (request != nullptr) post(*request, awaited);
        return request;
    }

    // One that next_finished() will give. The caller fills in the rest, and starts it.
    MessageRequest* make_listed_request(int peer, uint64_t tag, void* user) {
        MessageRequest* request = make_request(peer, tag, 0, nullptr, 0);
        if (request == nullptr) return nullptr;
        request->list = &finished_;
        request->user = user;
        polling_.note_activity();
        return request;
    }

    MessageRequest* make_own_request(int peer, uint64_t tag, void* data, size_t size) {
        return fill(pool_.take_past_limit(), peer, tag, 0, data, size);
    }

    void start_send(MessageRequest& request) {
        if (Transport* carrier = carriers_[routes_[static_cast<size_t>(request.peer)]]) [[likely]] {
            carrier->send(request);
        } else {
            request.fail(Code::kPeerDead);
        }
    }

    // Its mask must have kInternalTag.
    [[gnu::always_inline]] void start_receive(MessageRequest& request) {
        if (transports_.psm2 && (request.extras.lane != 0 || request.lane_mask != lanes::kCompared))
            transports_.psm2->always_pull();
        post(request, false);
    }

    // The oldest message that has come and that such a receive would match, or null.
    Inbox::Waiting* probe(const MessageRequest& receive);
    Inbox& inbox() { return inbox_; }
    Staging& staging() { return staging_; }
    OneSided& one_sided() { return one_sided_; }

    // A receive that nothing has matched finishes as kCancelled. Anything else goes on.
    void cancel(MessageRequest& request);
    // For a request that has finished.
    void release(MessageRequest& request) {
        if (request.list != nullptr) unlist(request);
        pool_.give_back(request);
    }
    // The oldest listed request that has finished and has not been released, or null.
    MessageRequest* next_finished() const { return finished_.front(); }
    static bool is_receive(const MessageRequest& request) { return request.mask != 0; }
    static std::vector<int> pending_peers(std::span<MessageRequest* const> requests);

    // Does what can be done now, and says whether anything happened.
    [[gnu::always_inline]] bool progress() {
        bool moved = transports_.shm && transports_.shm->progress();
        if (psm2_ != nullptr) moved |= psm2_->poll();
        if (verbs_ != nullptr) moved |= verbs_->progress();
        if (tcp_ != nullptr) moved |= tcp_->progress();
        if (one_sided_.has_work()) [[unlikely]] {
            moved |= one_sided_.serve();
        }
        return moved;
    }

    // The same for a caller that never waits, with all that a wait would see to now and then.
    [[gnu::always_inline]] void poll() {
        if (progress()) {
            polling_.note_activity();
            if (++polling_.busy_polls % Polling::kBusyPollsPerTick != 0) return;
        }
        if (const int64_t tick = coarse_tick(); tick != polling_.tick) [[unlikely]] {
            polling_.tick = tick;
            tend();
        }
    }

    // That caller has found nothing, and will poll again. It may have to give up its CPU.
    [[gnu::always_inline]] void rest(bool may_sleep) {
        if (polling_.caller.note_vain_poll()) rest_longer(may_sleep);
    }

    // Readable when poll() has something to do. Each call arms it afresh.
    FaultOr<int> arm();

    // These return false if the time ran out first. Null requests are skipped.
    [[gnu::always_inline]] bool wait(MessageRequest& request, Timeout timeout) {
        return request.code != Code::kPending || wait_longer(request, timeout);
    }
    bool wait_all(std::span<MessageRequest* const> requests, Timeout timeout);
    bool wait(Goal& goal, Timeout timeout);
    // Until next_finished() has one.
    bool wait_any(Timeout timeout);

    // Whether every finished send has left this process.
    bool settled() const;
    // As it closes, if no fence will tell its peers.
    void say_goodbye();
    void report_dead(int rank, std::string reason) override;
    // Those that unfinished requests name, and those that try_send() and probe() last failed for.
    std::vector<int> awaited_peers();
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
    // MPICH has shared memory of its own, and still polls here. Its polls are then not in vain,
    // and what it awaits would end no nap.
    bool is_bypassed() const {
        return options_.for_mpi && !polling_.has_awaited_neighbour && shm() != nullptr &&
               shm()->is_unused();
    }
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

    struct Polling {
        static constexpr uint32_t kBusyPollsPerTick = 16;

        void note_activity() {
            caller.note_activity();
            refused_by = probed_for = kAnySource;
        }

        int refused_by = kAnySource;
        int probed_for = kAnySource;
        uint32_t busy_polls = 0;
        bool has_awaited_neighbour = false;
        int64_t tick = 0;
        Poller caller;
        Clock::duration report_after{};
    };

    // It steps every 1 to 10 ms, and costs a few nanoseconds to read.
    static int64_t coarse_tick() {
        timespec now{};
        ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        return now.tv_sec ^ now.tv_nsec;
    }

    FaultOr<std::string> address_of(int rank, Kind kind) override;
    bool reached_by(int rank, Kind kind) const override;
    void report_closed(int rank) override;
    void for_each_pending(Kind kind, const std::function<void(MessageRequest&)>& action) override;

    static MessageRequest* fill(MessageRequest& request, int peer, uint64_t tag, uint64_t mask,
                                const void* data, size_t size) {
        request.code = Code::kPending;
        request.peer = peer;
        request.tag = tag;
        request.mask = mask;
        request.data = static_cast<std::byte*>(const_cast<void*>(data));
        request.size = size;
        request.length = size;
        request.extras = {};
        return &request;
    }

    MessageRequest* make_request(int peer, uint64_t tag, uint64_t mask, const void* data,
                                 size_t size) {
        MessageRequest* request = pool_.take();
        return request == nullptr ? nullptr : fill(*request, peer, tag, mask, data, size);
    }

    [[gnu::always_inline]] void post(MessageRequest& receive, bool awaited) {
        const uint8_t route =
            receive.peer == kAnySource ? any_route_ : routes_[static_cast<size_t>(receive.peer)];
        // PSM2 is marked likely since its path is counted in instructions, and the others' in cache
        // misses.
        if (route == static_cast<uint8_t>(Kind::kPsm2)) [[likely]] {
            Psm2& psm2 = *transports_.psm2;
            if (psm2.post(receive) && awaited) psm2.take_completion();
        } else if (route != kGone) {
            inbox_.post(receive);
        } else if (!inbox_.match_waiting(receive)) {
            receive.fail(Code::kPeerDead);
        }
    }

    void unlist(MessageRequest& request) {
        request.list->remove(request);
        if (request.staged) staging_.finish(request);
        request.lane_mask = lanes::kCompared;
        request.staged = request.one_sided = false;
        request.list = nullptr;
    }

    void use(Kind kind);
    bool is_dormant(const Transport* transport) const;
    bool poll_dormant();
    void start_polling();
    bool tend();
    Poller::Awaits caller_awaits() const;
    void rest_longer(bool may_sleep);
    bool is_crowded() const;
    void say_stalled(Clock::duration waited, const std::string& stall_text) const;
    bool wait_longer(MessageRequest& request, Timeout timeout);
    template <class SomeGoal>
    bool progress_until(SomeGoal& goal, Timeout timeout);
    void report_stall(const Goal& goal, Clock::duration waited) const;
    // Says whether anything happened. The caller must then not sleep.
    template <class Missing>
    bool look_after(Clock::time_point now, Missing missing) {
        const bool moved = now >= next_glance_ && glance(now);
        if (now >= next_check_) {
            // The first wait only starts the clock.
            if (next_check_ != Clock::time_point()) check_peers(missing());
            next_check_ = now + std::chrono::seconds(1);
        }
        if (reported_.empty()) return moved;
        remove_lost_peers();
        return true;
    }
    bool glance(Clock::time_point now);
    void idle(int fd, Clock::time_point now, Clock::duration idle_for, Clock::time_point until);
    void sleep(int fd, Timeout at_most);
    Timeout prepare_sleep(std::array<int, 4>& fds);
    void check_peers(std::vector<int> ranks);
    void remove_lost_peers();
    void remove_peer(const Loss& loss);

    // Transports come after what they point into, so that they are destroyed first.
    RequestPool pool_;
    Inbox inbox_;
    Loopback loopback_{inbox_};
    FinishedList finished_;
    Staging staging_;
    OneSided one_sided_{*this, inbox_};
    Wiring wiring_;
    int size_ = wiring_.size;
    std::unique_ptr<Directory> directory_;
    std::vector<uint8_t> routes_;
    uint8_t any_route_ = kSelf;
    std::array<Transport*, 6> carriers_{};  // By route.

    std::vector<Loss> reported_;
    std::map<int, std::string> losses_;
    std::optional<int> first_death_;
    Transports transports_;
    // Those that have a peer. The others are *dormant*: they are polled only now and then.
    Psm2* psm2_ = nullptr;
    Transport* verbs_ = nullptr;
    Transport* tcp_ = nullptr;

    Polling polling_;
    PollDescriptor descriptor_;

    WaitOptions options_;
    Clock::time_point next_glance_;
    Clock::time_point next_check_;
    Clock::time_point next_yield_;
    Clock::time_point contended_until_;
    int slow_yields_ = 0;
    size_t check_cursor_ = 0;
};

}  // namespace berth::transport

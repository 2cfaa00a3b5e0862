// Shared memory between the ranks of a node. It takes no queue pair and no context, and its memory
// has no name, so nothing is left behind however the ranks end.
//
// shm.cpp moves small messages, large.cpp large ones, sleep.cpp sleeps, wakes and notices deaths,
// node_barrier.cpp is the node's part of a barrier, and neighbours.cpp finds the mailboxes of
// endpoints that opened alone.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/codec.hpp"
#include "common/fd.hpp"
#include "transport/inbox.hpp"
#include "transport/mapping.hpp"
#include "transport/shm/own_segment.hpp"
#include "transport/transport.hpp"

namespace berth::transport {

struct ShmOptions {
    std::vector<int> ranks;   // The node's, in rising order, this one among them.
    bool single_copy = true;  // Whether to try process_vm_readv for large messages.
};

class Shm final : public Transport {
  public:
    // Up to here a message goes through the mailbox without waiting for its receive.
    static constexpr size_t kEagerBytes = 16 << 10;

    static FaultOr<std::unique_ptr<Shm>> open(const Wiring& wiring, ShmOptions options);
    // Comes before any other call but address(). `fd` is one file for the whole node, which
    // starts with Segment::bytes_for() zeros.
    FaultOr<> attach(int fd);
    // In its place, for an endpoint that opened alone. Its address() is then a SegmentName.
    FaultOr<> make_own_mailbox(uint64_t mark);
    ~Shm() override;

    std::string address() const override;
    void send(MessageRequest& request) override;
    // False if the message is large or must wait its turn.
    bool try_send(int peer, uint64_t tag, const Extras& extras,
                  std::span<const std::byte> bytes) override;
    void add_peer(int rank) override;
    void fetch(MessageRequest& receive, uint64_t cookie) override;
    bool progress() override {
        const bool received = has_mail() && drain();
        return (!backlogs_.empty() && flush_backlogs()) || received;
    }
    Sleep prepare_sleep() override;
    void finish_sleep();
    void check_peer(int rank) override;
    void abandon(int rank) override;
    bool settled() const override;
    void say_goodbye() override { leave(shm::Presence::kClosed); }
    void add_usage(Usage& usage) const override;

    // Tells the node that this rank takes no more messages. The first call counts.
    void leave(shm::Presence how) { depart(me_, how); }
    // Whether it has neighbours, and none has ever sent to it.
    bool is_unused() const { return senders_.empty() && ranks().size() > 1; }
    // Whether a sender is writing to the buffer of a receive.
    bool is_written_to() const { return !assisted_.empty(); }

    // For an endpoint with no other transport, in place of prepare_sleep(): a futex is cheaper.
    void sleep(std::chrono::microseconds at_most);
    // Reports the ranks that others have found gone, and skips a cell that one left half written.
    void notice_departures();

    // The node's barrier. With `hold`, the node's first rank releases it; otherwise the last to
    // come.
    void enter_barrier(bool hold);
    bool all_entered() const;
    void release_barrier();
    bool barrier_released() const {
        return header_->barriers_released.load(std::memory_order_acquire) == barriers_;
    }
    void leave_barrier() { barrier_role_ = BarrierRole::kOutside; }
    std::vector<int> absent_from_barrier() const;
    void break_barriers(int dead_rank);
    std::optional<int> barriers_broken_by() const;
    const std::vector<int>& ranks() const { return options_.ranks; }

  private:
    struct Neighbour {
        shm::Mailbox mailbox;
        shm::Seat seat;        // This rank's, there.
        bool greeted = false;  // The owner can tell whose seat that is.
        std::optional<bool> readable;
        std::optional<shm::Process> process;
        shm::Attachment attachment;
        std::string loss;  // Why its mailbox could not be attached.
    };
    // The body of every record about a large message.
    struct Transfer {
        uint64_t send;     // The sender's request.
        uint64_t receive;  // The receiver's.
        uint64_t address;  // Of the bytes, in the process that wrote the record.
        uint64_t offset;
        uint64_t length;
    };
    struct Control {
        shm::Record record;
        uint64_t word;
        Transfer transfer;
        MessageRequest* concluded = nullptr;  // A receive that finishes once this has left.
        Extras extras;
    };
    // What waits for room in one mailbox.
    struct Backlog {
        std::deque<Control> controls;
        Queue<MessageRequest> sends;
        Queue<MessageRequest> streams;

        bool empty() const { return controls.empty() && sends.empty() && streams.empty(); }
    };
    struct Announced {
        size_t sender;
        Transfer transfer;
    };
    enum class BarrierRole { kOutside, kAwaitingRelease, kAwaitingArrivals };

    static constexpr uint32_t kNobody = UINT32_MAX;

    Shm(const Wiring& wiring, ShmOptions options, Fd doorbell, uint64_t id);

    static uint32_t record_bytes(const MessageRequest& send) {
        return static_cast<uint32_t>(send.is_eager(kEagerBytes) ? send.size : sizeof(Transfer));
    }
    bool goes_whole(size_t to, size_t bytes) const {
        return bytes <= kEagerBytes && !slot(to).inbox_full.load(std::memory_order_relaxed);
    }
    bool has_backlog(size_t to) const { return !backlogs_.empty() && backlogs_.contains(to); }
    bool has_mail() const {
        return next_->stamp.load(std::memory_order_acquire) == tail_.cell + shm::Position::kStep;
    }
    shm::Slot& slot(size_t index) const { return *neighbours_[index].mailbox.slot; }
    shm::Process process() const;
    size_t local(int rank) const;
    const shm::Process* process_of(size_t index);
    void start_reading();
    bool push(size_t to, shm::Record record, uint64_t word, const Extras& extras,
              std::span<const std::byte> bytes);
    bool push_record(size_t to, shm::Record record, uint64_t word, const Extras& extras,
                     std::span<const std::byte> bytes);
    bool push_control(size_t to, const Control& control);
    bool start_send(size_t to, MessageRequest& request);
    void send_control(size_t to, const Control& control);
    bool drain();
    void advance(shm::Position to);
    bool flush_backlogs();
    bool flush(size_t to, Backlog& backlog);

    bool announce(size_t to, MessageRequest& request);
    bool handle_large(size_t from, const shm::Cell& cell, std::span<const std::byte> bytes);
    bool can_read(size_t sender);
    bool copy_remote(size_t other, bool write, std::byte* here, uint64_t there, size_t length);
    void read_directly(MessageRequest& receive, const Announced& message);
    void conclude(MessageRequest& receive, size_t sender, uint64_t send, bool copied);
    void help(size_t receiver, uint64_t offer, const Transfer& transfer);
    bool stream(size_t to, Queue<MessageRequest>& sends);
    void take_piece(int peer, uint64_t id, std::span<const std::byte> bytes);

    std::optional<std::chrono::microseconds> fall_asleep(shm::Asleep how);
    void wake(size_t rank, shm::Asleep how);
    void wake_if_asleep(size_t rank);
    void wake_senders();
    void wake_barrier();
    void depart(size_t rank, shm::Presence presence);
    void skip_orphan();
    bool is_being_written();
    bool has_gap() const;
    bool can_go_on() const;
    static bool is_closed(uint64_t doorbell);

    bool attach_neighbour(size_t index);
    bool greet(size_t to);
    void take_greeting(uint16_t seat, std::span<const std::byte> greeting);
    bool sender_is_writing(uint64_t claim) const;
    void look_at_neighbours();
    void let_go(size_t index);

    // For an endpoint that opened alone: the slots of neighbours whose own are not attached, and a
    // header that it shares with nobody.
    shm::Slot unattached_{};
    shm::Slot gone_{};
    shm::Header unshared_{};

    shm::Mailbox mailbox_;
    std::vector<Neighbour> neighbours_;  // In the order of ranks(), this rank among them.
    std::vector<uint32_t> senders_;      // The neighbour in each seat.
    shm::Header* header_ = &unshared_;
    shm::Cell* next_ = nullptr;
    shm::Position tail_;
    shm::Position published_tail_;
    size_t me_;
    bool consecutive_;
    Wiring wiring_;
    ShmOptions options_;
    std::map<size_t, Backlog> backlogs_;

    Queue<MessageRequest> unfetched_;  // Large sends that have been announced.
    Queue<MessageRequest> assisted_;   // Receives that their sender is writing to.
    Queue<MessageRequest> streaming_;  // Receives that come in pieces.
    std::map<uint64_t, Announced> announced_;
    uint64_t serial_ = 0;

    uint32_t barriers_ = 0;
    uint64_t arrivals_needed_ = 0;
    BarrierRole barrier_role_ = BarrierRole::kOutside;
    uint32_t departures_seen_ = 0;
    bool on_socket_ = false;

    Mapping mapping_;
    Fd doorbell_;
    uint64_t id_;
    shm::OwnSegment* own_ = nullptr;
    shm::SegmentName name_{};
    size_t doorbell_cursor_ = 0;
};

}  // namespace berth::transport

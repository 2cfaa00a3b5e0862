// Omni-Path, through libpsm2's matched queue. A peer is connected when it is first sent to.
//
// libpsm2 matches tags itself, so a receive that names a PSM2 peer goes straight to it. A receive
// from any source may be matched by another transport, so it stays in the inbox, and so does every
// receive after it. Until the inbox has none left, messages are pulled out of libpsm2 and
// announced. An endpoint that opened alone, or that uses lanes, always pulls.
//
// psm2.cpp sends and completes, pull.cpp pulls, large.cpp moves what needs a descriptor, and
// peers.cpp connects.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "transport/inbox.hpp"
#include "transport/psm2/library.hpp"
#include "transport/transport.hpp"

namespace berth::transport {

class Psm2Connector;

class Psm2 final : public Transport {
  public:
    static FaultOr<std::unique_ptr<Psm2>> open(const Wiring& wiring, const Psm2Options& options);
    ~Psm2() override;

    std::string address() const override;
    void send(MessageRequest& request) override;
    bool try_send(int peer, uint64_t tag, const Extras& extras,
                  std::span<const std::byte> bytes) override;
    void add_peer(int rank) override;
    void fetch(MessageRequest& receive, uint64_t cookie) override;
    bool progress() override;
    Sleep prepare_sleep() override;
    void abandon(int rank) override;
    // libpsm2 delivers what it still holds while the ranks wait for each other to close.
    bool settled() const override { return !connector_; }
    void add_usage(Usage& usage) const override;

    // These four are in fast_path.hpp. A message that cannot leave at once needs send().
    inline bool send_at_once(int peer, uint64_t tag, std::span<const std::byte> bytes);
    // In place of Inbox::post(), for a receive that names a PSM2 peer or any source.
    // If it returns true, take_completion() may follow in place of poll().
    inline bool post(MessageRequest& receive);
    inline bool take_completion();
    // The same as progress().
    inline bool poll();

    // From now on, no receive goes straight to libpsm2.
    void always_pull() { always_pulls_ = pulling_ = true; }
    // Starts that if a message in a lane is waiting, as a one-sided request may be.
    void look_for_lanes();
    // Announces the next message that libpsm2 has, for a probe.
    bool pull_one() { return !busy_ && (pull_next() || take_completion()); }

    // Asks for a receive that is not in the inbox to be cancelled, if nothing has matched it.
    void cancel(MessageRequest& receive);
    // Fails a request that abandon() left, because libpsm2 has it. It stays pending if libpsm2
    // cannot be called again and may still use its buffer.
    void forget(MessageRequest& request);

  private:
    struct Pulled {
        Envelope envelope;
        uint64_t cookie;  // libpsm2's handle, or twice a descriptor's id and 1.
    };

    struct Descriptor {
        uint64_t length;
        uint64_t id;    // The tag of its pieces.
        Extras extras;  // They are not sent if they are bare.
    };

    struct Large {
        Descriptor descriptor{};
        size_t moved = 0;
        std::unique_ptr<std::byte[]> overflow;  // For pieces that do not fit the receive's buffer.
    };

    struct Greeter {
        int rank;
        psm2_epid_t id;
    };

    // What libpsm2 may write to.
    struct Buffers {
        std::map<const MessageRequest*, Large> large;
        std::array<std::byte, Introductions::kMaxGreetingBytes> greeting;
    };

    Psm2(const Wiring& wiring, std::unique_ptr<Psm2Endpoint> endpoint, psm2_mq_t queue,
         const Psm2Options& options);

    bool alone() const { return wiring_.introductions != nullptr; }
    // The tag of a message that needs no descriptor, if there is one.
    std::optional<psm2_mq_tag_t> whole_tag(uint64_t tag, const Extras& extras) const;
    void post_slowly(MessageRequest& receive);
    inline void post_to_libpsm2(MessageRequest& receive);
    void start_send(MessageRequest& request, psm2_mq_tag_t tag, std::span<const std::byte> bytes,
                    uint32_t flags = 0);
    inline void start_receive(MessageRequest& receive, psm2_epaddr_t source, psm2_mq_tag_t tag,
                              psm2_mq_tag_t mask, std::span<std::byte> into);
    void complete_slowly(MessageRequest& request, const psm2_mq_req_user& done);
    void fail(MessageRequest& request, Code why);
    bool progress_slowly();

    bool pull();
    bool pull_next();
    void inspect(psm2_mq_req_t handle, const psm2_mq_status2_t& status, int source);
    void finish_inspecting();
    void take_greeting(psm2_epaddr_t sender);

    int word_for(int source, const Extras& extras) const;
    bool send_descriptor(psm2_epaddr_t address, uint64_t tag, const Descriptor& descriptor);
    void send_large(MessageRequest& request);
    void send_piece(MessageRequest& request, const Large& large);
    void continue_send(MessageRequest& request);
    void receive_hidden(MessageRequest& receive, uint64_t tag, uint32_t flag,
                        std::span<std::byte> into);
    void begin_large_receive(MessageRequest& receive);
    void continue_large_receive(MessageRequest& receive);

    void start_connecting(std::optional<int> also = std::nullopt);
    void take_back_receives();
    bool withdraw(MessageRequest& receive);
    bool greet(int rank, psm2_epaddr_t address);
    void finish_connecting();
    void lose_unconnected(int rank, std::string_view why);
    void fail_held_sends(int rank, Code why);
    void give_up(int dead_rank);

    Psm2Calls calls_;
    psm2_mq_t queue_;
    Wiring wiring_;
    Inbox& inbox_;
    std::vector<psm2_epaddr_t> addresses_;  // Null until connected.
    bool busy_ = false;                     // Connecting, or given up: libpsm2 must not be called.
    bool pulling_ = false;  // The inbox may hold a receive that a PSM2 message matches.
    bool always_pulls_ = false;
    bool active_ = false;  // Something has happened since the last sleep.
    std::chrono::microseconds nap_{};

    // Before the endpoint, which may write to them.
    std::shared_ptr<Buffers> buffers_ = std::make_shared<Buffers>();
    std::map<const MessageRequest*, Large>& large_ = buffers_->large;
    std::shared_ptr<Psm2Endpoint> endpoint_;
    std::unique_ptr<Psm2Connector> connector_;
    Queue<MessageRequest> held_sends_;
    Queue<MessageRequest> held_fetches_;
    std::vector<MessageRequest*> held_forgets_;
    std::chrono::seconds connect_timeout_;
    std::set<psm2_epid_t> unanswering_;  // libpsm2 aborts if it is asked for one of them again.
    std::set<int> dead_;                 // Unlike those given up with them.
    std::optional<Pulled> pulled_;       // It has yet to be announced.
    // Receives a greeting, or a stand-in and its descriptor. Nothing is pulled meanwhile.
    MessageRequest inspector_{Code::kOk};
    psm2_epaddr_t inspected_ = nullptr;
    // Peers that have greeted an endpoint that opened alone.
    std::unordered_map<psm2_epaddr_t, Greeter> greeters_;
    std::vector<psm2_epaddr_t> sources_;
    uint64_t turn_ = 0;         // Of receives in libpsm2.
    uint32_t eager_bytes_ = 0;  // libpsm2's rendezvous threshold.
    uint64_t large_serial_ = 0;
    uint64_t connections_ = 0;
};

}  // namespace berth::transport

// Omni-Path, through libpsm2's matched queue. A peer is connected when it is first sent to.
//
// libpsm2 matches tags itself, so a receive that names a PSM2 peer goes straight to it. A receive
// from any source may be matched by another transport, so it stays in the inbox, and so does every
// receive after it. Until the inbox has none left, messages are pulled out of libpsm2 and
// announced.
#pragma once

#include <map>
#include <memory>
#include <optional>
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

    // Asks for a receive that is not in the inbox to be cancelled, if nothing has matched it.
    void cancel(MessageRequest& receive);
    // Fails a request that abandon() left, because libpsm2 has it.
    void forget(MessageRequest& request);

  private:
    struct Pulled {
        Envelope envelope;
        psm2_mq_req_t handle;
    };

    struct Large {
        struct Descriptor {
            uint64_t length;
            uint64_t id;  // The tag of its pieces.
        } descriptor{};
        size_t moved = 0;
        std::unique_ptr<std::byte[]> overflow;  // For pieces that do not fit the receive's buffer.
    };

    Psm2(const Wiring& wiring, std::unique_ptr<Psm2Endpoint> endpoint, psm2_mq_t queue,
         bool serves_own_node);

    void post_slowly(MessageRequest& receive);
    inline void post_to_libpsm2(MessageRequest& receive);
    void start_send(MessageRequest& request, psm2_mq_tag_t tag, std::span<const std::byte> bytes);
    inline void start_receive(MessageRequest& receive, psm2_mq_tag_t tag, psm2_mq_tag_t mask,
                              std::span<std::byte> into);
    void complete_slowly(MessageRequest& request, const psm2_mq_req_user& done);
    void fail(MessageRequest& request, Code why);
    bool pull();
    bool progress_slowly();

    void send_large(MessageRequest& request);
    void send_piece(MessageRequest& request, const Large& large);
    void continue_send(MessageRequest& request);
    void receive_hidden(MessageRequest& receive, uint64_t tag, uint32_t flag,
                        std::span<std::byte> into);
    void begin_large_receive(MessageRequest& receive);
    void continue_large_receive(MessageRequest& receive);

    void start_connecting();
    void finish_connecting();
    void fail_held_sends(int rank, Code why);
    void give_up(int dead_rank);

    Psm2Calls calls_;
    psm2_mq_t queue_;
    Wiring wiring_;
    Inbox& inbox_;
    std::vector<psm2_epaddr_t> addresses_;  // Null until connected.
    bool busy_ = false;                     // Connecting, or given up: libpsm2 must not be called.
    bool pulling_ = false;  // The inbox may hold a receive that a PSM2 message matches.
    bool active_ = false;   // Something has happened since the last sleep.
    std::chrono::microseconds nap_{};

    std::map<const MessageRequest*, Large> large_;  // Before the endpoint, which may write to it.
    std::unique_ptr<Psm2Endpoint> endpoint_;
    std::unique_ptr<Psm2Connector> connector_;
    Queue<MessageRequest> held_sends_;
    Queue<MessageRequest> held_fetches_;
    std::vector<MessageRequest*> held_cancels_;
    std::vector<MessageRequest*> held_forgets_;
    std::optional<Pulled> refused_;  // By the inbox, for lack of memory.
    uint32_t eager_bytes_ = 0;       // libpsm2's rendezvous threshold.
    uint64_t large_serial_ = 0;
    uint64_t connections_ = 0;
};

}  // namespace berth::transport

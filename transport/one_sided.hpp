// One-sided reads, writes and atomics, as messages that the target's endpoint answers by itself. So
// they work on every transport, and a large one is copied no more often than a large message.
//
// The initiator posts a receive for the reply and sends a Command. A long write's bytes follow as a
// message of their own. The reply carries a Code as its immediate, and whatever was read. The
// target serves one command at a time for each peer, so a peer's requests take effect in the order
// made.
#pragma once

#include <list>
#include <unordered_map>
#include <vector>

#include "transport/inbox.hpp"
#include "transport/regions.hpp"

namespace berth::transport {

class RankEndpoint;

class OneSided {
  public:
    enum class Verb : uint8_t { kRead, kWrite, kAtomic };

    struct Command {
        uint64_t key = 0;
        uint64_t offset = 0;
        uint64_t length = 0;
        uint64_t operand = 0;
        uint64_t expected = 0;
        Verb verb = Verb::kRead;
        AtomicOp op = AtomicOp::kRead;
        std::array<uint8_t, 6> unused{};
    };

    // Up to here a write's bytes travel with its command.
    static constexpr size_t kInlineBytes = 2048;
    // Further requests to that peer wait here, which bounds what waits at the target.
    static constexpr size_t kMaxUnderWay = 128;

    OneSided(RankEndpoint& endpoint, Inbox& inbox) : endpoint_(endpoint), inbox_(inbox) {}

    Regions& regions() { return regions_; }

    // The request names the peer and the local buffer, which an atomic may lack.
    void start(MessageRequest& request, const Command& command);

    bool has_finished() const { return finished_.front() != nullptr; }
    bool has_work() const { return has_finished() || inbox_.has_commands(); }
    // Says whether anything happened.
    bool serve();
    // Whether no command is being answered.
    bool settled() const { return answering_ == 0; }

  private:
    enum class Stage { kAsking, kReadingCommand, kReadingBytes, kReplying };

    // One request's messages, at either end.
    struct Exchange {
        Stage stage;
        int peer;
        uint64_t id = 0;
        MessageRequest* request = nullptr;  // The initiator's.
        std::vector<std::byte> bytes;       // The command, and then an atomic's result.
        std::optional<uint64_t> key;        // Of the region that it is using.
        int unfinished = 0;
        Code code = Code::kOk;
        std::list<Exchange>::iterator place;
    };

    struct Peer {
        size_t under_way = 0;
        std::list<std::pair<MessageRequest*, Command>> waiting;
        bool is_answered = false;
    };

    Exchange& open(Stage stage, int peer);
    MessageRequest* message(Exchange& exchange, uint64_t lane, std::byte* data, size_t size);
    void send(Exchange& exchange, Extras extras, std::byte* data, size_t size);
    void receive(Exchange& exchange, uint64_t lane, std::byte* data, size_t size);
    void take_finished(MessageRequest& finished);
    void advance(Exchange& exchange);

    void ask(MessageRequest& request, const Command& command);
    void conclude(Exchange& exchange);

    void read_command(Inbox::Waiting& command);
    void obey(Exchange& exchange);
    void reply(Exchange& exchange, std::byte* data = nullptr, size_t size = 0);

    RankEndpoint& endpoint_;
    Inbox& inbox_;
    FinishedList finished_;
    Regions regions_;
    std::list<Exchange> exchanges_;
    std::unordered_map<int, Peer> peers_;
    uint64_t serial_ = 0;
    size_t answering_ = 0;
};

}  // namespace berth::transport

// A rank's messages to itself.
#pragma once

#include "transport/inbox.hpp"

namespace berth::transport {

class Loopback final : public Transport {
  public:
    explicit Loopback(Inbox& inbox) : inbox_(inbox) {}

    void send(MessageRequest& request) override {
        const Envelope envelope = request.envelope(request.peer);
        // OneSided bounds its own messages, and would wait for ever for a reply that was refused.
        const auto when_full = (request.extras.lane & lanes::kLibrary) != 0
                                   ? Inbox::WhenFull::kKeep
                                   : Inbox::WhenFull::kRefuse;
        if (request.is_eager(Inbox::kMaxEagerBytes)) {
            const bool taken = inbox_.deliver(envelope, request.data, when_full);
            request.finish(taken ? Code::kOk : Code::kExhausted);
        } else if (!inbox_.announce(envelope, *this, reinterpret_cast<uint64_t>(&request),
                                    when_full)) {
            request.fail(Code::kExhausted);
        }
    }

    bool try_send(int peer, uint64_t tag, const Extras& extras,
                  std::span<const std::byte> bytes) override {
        return inbox_.deliver({peer, tag, bytes.size(), extras}, bytes.data());
    }

    void fetch(MessageRequest& receive, uint64_t cookie) override {
        MessageRequest& send = *reinterpret_cast<MessageRequest*>(cookie);
        copy_bytes(receive.data, send.data, receive.wanted());
        send.finish_send();
        receive.finish_receive();
    }

    std::string address() const override { return {}; }
    bool progress() override { return false; }
    Sleep prepare_sleep() override { return {}; }
    void abandon(int /*rank*/) override {}
    bool settled() const override { return true; }
    void add_usage(Usage& /*usage*/) const override {}

  private:
    Inbox& inbox_;
};

}  // namespace berth::transport

// A rank's messages to itself.
#pragma once

#include "transport/inbox.hpp"

namespace berth::transport {

class Loopback final : public Transport {
  public:
    explicit Loopback(Inbox& inbox) : inbox_(inbox) {}

    void send(MessageRequest& request) override {
        if (request.size <= Inbox::kMaxEagerBytes) {
            const bool taken =
                inbox_.deliver(request.peer, request.tag, {request.data, request.size});
            request.code = taken ? Code::kOk : Code::kExhausted;
        } else if (!inbox_.announce({request.peer, request.tag, request.size}, *this,
                                    reinterpret_cast<uint64_t>(&request))) {
            request.fail(Code::kExhausted);
        }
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

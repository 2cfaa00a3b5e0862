// Addressed, typed messages and their replies, with no I/O. Every agent and every hub of a job has
// a mailbox, and any of them can reach any other.
//
// A message is a struct with BERTH_FIELDS and a kType. On a link, its body is a Header and then
// the struct.
#pragma once

#include <functional>

#include "pmi_server/protocol/layout.hpp"
#include "rendezvous/net/channel.hpp"

namespace berth::pmi {

inline constexpr int kHub = -1;

struct Address {
    StepId step = 0;
    int member = kHub;
    BERTH_FIELDS(step, member)
    auto operator<=>(const Address&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Header {
    Address from, to;
    uint64_t ticket = 0;  // Ties a reply to its request. 0: no reply is wanted.
    BERTH_FIELDS(from, to, ticket)
};

enum class Status : uint8_t {
    ok,
    not_found,
    exists,
    timeout,
    peer_ended,  // A rank that was needed has exited or died.
    unreachable,
    too_large,
    invalid,
    no_room,
    not_started,
};

std::string_view describe(Status status);

struct Reply {
    static constexpr uint16_t kType = 64;
    Status status = Status::ok;
    std::string bytes;
    BERTH_FIELDS(status, bytes)

    bool ok() const { return status == Status::ok; }
};

using OnReply = std::function<void(Reply)>;

Result<Header> header_of(const Message& message);

class Mailbox {
  public:
    // Must not deliver to this mailbox before it returns.
    using Transmit = std::function<void(const Header&, Message)>;
    Mailbox(Address self, Transmit transmit);
    Mailbox(const Mailbox&) = delete;

    const Address& self() const { return self_; }
    Address hub() const { return {self_.step, kHub}; }

    // `handler` takes the Header and the T.
    template <class T, class Handler>
    void on(Handler handler) {
        handlers_[T::kType] = [handler = std::move(handler)](const Header& header,
                                                             std::string_view bytes) -> Result<> {
            auto content = decode<T>(bytes);
            if (!content) return pass_on(content);
            handler(header, std::move(*content));
            return {};
        };
    }

    template <class T>
    void send(const Address& to, const T& content, uint64_t ticket = 0) {
        const Header header{self_, to, ticket};
        transmit_(header, {T::kType, encode(header, content)});
    }

    // `done` is called once.
    template <class T>
    void ask(const Address& to, const T& content, OnReply done) {
        asked_[++tickets_] = {to.step, std::move(done)};
        send(to, content, tickets_);
    }

    void answer(const Header& request, const Reply& reply);

    // Fails if the message is malformed or of a type that has no handler.
    Result<> deliver(const Message& message);

    // Answers every open request to `step`, or to anyone, with `unreachable`.
    void give_up_on(std::optional<StepId> step);

  private:
    Address self_;
    Transmit transmit_;
    std::map<uint16_t, std::function<Result<>(const Header&, std::string_view)>> handlers_;
    std::map<uint64_t, std::pair<StepId, OnReply>> asked_;
    uint64_t tickets_ = 0;
};

}  // namespace berth::pmi

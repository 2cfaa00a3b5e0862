#include "pmi_server/protocol/mailbox.hpp"

#include <array>

namespace berth::pmi {

std::string_view describe(Status status) {
    static constexpr std::array<std::string_view, 10> kTexts = {
        "success",     "not found", "already exists",  "timed out", "a peer has ended",
        "unreachable", "too large", "invalid request", "no room",   "did not start"};
    const auto index = static_cast<size_t>(status);
    return index < kTexts.size() ? kTexts[index] : "failed";
}

Result<Header> header_of(const Message& message) {
    Reader reader(message.body);
    const auto header = reader.get<Header>();
    if (!reader.ok()) return fail("a message of type {} has no header", message.type);
    return header;
}

Mailbox::Mailbox(Address self, Transmit transmit) : self_(self), transmit_(std::move(transmit)) {
    on<Reply>([this](const Header& header, Reply reply) {
        if (auto asked = asked_.extract(header.ticket)) asked.mapped().second(std::move(reply));
    });
}

void Mailbox::answer(const Header& request, const Reply& reply) {
    if (request.ticket != 0) send(request.from, reply, request.ticket);
}

Result<> Mailbox::deliver(const Message& message) {
    Reader reader(message.body);
    const auto header = reader.get<Header>();
    const auto handler = handlers_.find(message.type);
    if (!reader.ok() || handler == handlers_.end()) {
        return fail("an unexpected message of type {}", message.type);
    }
    return handler->second(header, reader.rest());
}

void Mailbox::give_up_on(std::optional<StepId> step) {
    std::vector<OnReply> waiting;
    std::erase_if(asked_, [&](const auto& entry) {
        const auto& [asked_step, done] = entry.second;
        if (step && *step != asked_step) return false;
        waiting.push_back(done);
        return true;
    });
    for (const OnReply& done : waiting) done({Status::unreachable});
}

}  // namespace berth::pmi

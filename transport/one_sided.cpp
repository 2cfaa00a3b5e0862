#include "transport/one_sided.hpp"

#include "transport/endpoint.hpp"

namespace berth::transport {
namespace {

// Enough to keep up with a mailbox, and an end to a flood.
constexpr int kMaxStepsAtOnce = 1024;

unsigned access_for(const OneSided::Command& command) {
    if (command.verb == OneSided::Verb::kWrite) return kMayWrite;
    const bool reads = command.verb == OneSided::Verb::kRead || command.op == AtomicOp::kRead;
    return reads ? kMayRead : kMayRead | kMayWrite;
}

}  // namespace

OneSided::Exchange& OneSided::open(Stage stage, int peer) {
    Exchange& exchange = exchanges_.emplace_front(Exchange{stage, peer});
    exchange.place = exchanges_.begin();
    return exchange;
}

// The library's own requests are few for each of a user's, and are not held to the pool's limit.
MessageRequest* OneSided::message(Exchange& exchange, uint64_t lane, std::byte* data, size_t size) {
    MessageRequest* request = endpoint_.make_own_request(exchange.peer, exchange.id, data, size);
    request->extras.lane = lane;
    request->list = &finished_;
    request->user = &exchange;
    ++exchange.unfinished;
    return request;
}

void OneSided::send(Exchange& exchange, Extras extras, std::byte* data, size_t size) {
    MessageRequest* request = message(exchange, extras.lane, data, size);
    request->extras = extras;
    endpoint_.start_send(*request);
}

void OneSided::receive(Exchange& exchange, uint64_t lane, std::byte* data, size_t size) {
    MessageRequest* request = message(exchange, lane, data, size);
    request->mask = ~uint64_t{0};
    endpoint_.start_receive(*request);
}

void OneSided::start(MessageRequest& request, const Command& command) {
    request.one_sided = true;
    Peer& peer = peers_[request.peer];
    if (peer.under_way < kMaxUnderWay) return ask(request, command);
    peer.waiting.emplace_back(&request, command);
}

void OneSided::ask(MessageRequest& request, const Command& command) {
    ++peers_[request.peer].under_way;
    Exchange& exchange = open(Stage::kAsking, request.peer);
    exchange.id = ++serial_;
    exchange.request = &request;
    const bool writes = command.verb == Verb::kWrite;
    const size_t inlined = writes && request.size <= kInlineBytes ? request.size : 0;
    exchange.bytes.resize(sizeof command + inlined);
    std::memcpy(exchange.bytes.data(), &command, sizeof command);
    copy_bytes(exchange.bytes.data() + sizeof command, request.data, inlined);

    receive(exchange, lanes::kReply, request.data, writes ? 0 : request.size);
    send(exchange, {lanes::kCommand}, exchange.bytes.data(), exchange.bytes.size());
    if (writes && request.size > kInlineBytes)
        send(exchange, {lanes::kWritten}, request.data, request.size);
}

void OneSided::conclude(Exchange& exchange) {
    Peer& peer = peers_[exchange.peer];
    if (exchange.stage == Stage::kAsking) {
        exchange.request->finish(exchange.code);
        --peer.under_way;
    } else {
        if (exchange.key) regions_.release(*exchange.key);
        peer.is_answered = false;
        --answering_;
    }
    exchanges_.erase(exchange.place);
    if (peer.waiting.empty() || peer.under_way == kMaxUnderWay) return;
    const auto [request, command] = peer.waiting.front();
    peer.waiting.pop_front();
    ask(*request, command);
}

bool OneSided::serve() {
    const auto is_free = [&](int source) { return !peers_[source].is_answered; };
    int steps = 0;
    for (; steps < kMaxStepsAtOnce; ++steps) {
        if (MessageRequest* finished = finished_.front()) {
            take_finished(*finished);
        } else if (Inbox::Waiting* command = inbox_.take_command(is_free)) {
            read_command(*command);
        } else {
            break;
        }
    }
    return steps != 0;
}

void OneSided::take_finished(MessageRequest& finished) {
    Exchange& exchange = *static_cast<Exchange*>(finished.user);
    // What is not wanted is received into no room.
    Code code = finished.code == Code::kTruncated ? Code::kOk : finished.code;
    const bool is_reply = exchange.stage == Stage::kAsking && RankEndpoint::is_receive(finished);
    if (is_reply && code == Code::kOk && finished.extras.immediate != 0) code = Code::kDenied;
    if (exchange.code == Code::kOk) exchange.code = code;
    // No reply will come to what could not be sent.
    if (code != Code::kOk && code != Code::kDenied && !endpoint_.is_gone(exchange.peer))
        endpoint_.report_dead(exchange.peer, "a one-sided request's message has failed");
    endpoint_.release(finished);
    if (--exchange.unfinished == 0) advance(exchange);
}

void OneSided::advance(Exchange& exchange) {
    if (exchange.stage == Stage::kReadingCommand && exchange.code == Code::kOk) {
        obey(exchange);
    } else if (exchange.stage == Stage::kReadingBytes) {
        reply(exchange);
    } else {
        conclude(exchange);
    }
}

void OneSided::read_command(Inbox::Waiting& command) {
    Exchange& exchange = open(Stage::kReadingCommand, command.envelope.source);
    peers_[exchange.peer].is_answered = true;
    ++answering_;
    exchange.id = command.envelope.tag;
    exchange.bytes.resize(std::min(command.envelope.length, sizeof(Command) + kInlineBytes));
    inbox_.receive_set_aside(&command, *message(exchange, lanes::kCommand, exchange.bytes.data(),
                                                exchange.bytes.size()));
}

void OneSided::obey(Exchange& exchange) {
    if (exchange.bytes.size() < sizeof(Command)) return conclude(exchange);
    Command command;
    std::memcpy(static_cast<void*>(&command), exchange.bytes.data(), sizeof command);
    const std::span inlined = std::span(exchange.bytes).subspan(sizeof command);
    std::byte* target =
        regions_.acquire(command.key, command.offset, command.length, access_for(command));
    if (target != nullptr) {
        exchange.key = command.key;
    } else {
        exchange.code = Code::kDenied;
    }

    const size_t allowed = target != nullptr ? command.length : 0;
    if (command.verb == Verb::kRead) return reply(exchange, target, allowed);
    if (command.verb == Verb::kWrite && command.length > kInlineBytes) {
        exchange.stage = Stage::kReadingBytes;
        return receive(exchange, lanes::kWritten, target, allowed);
    }
    if (command.verb == Verb::kWrite) {
        copy_bytes(target, inlined.data(), std::min(allowed, inlined.size()));
        return reply(exchange);
    }
    const Atomic atomic{command.op, command.operand, command.expected};
    if (command.verb == Verb::kAtomic &&
        apply_atomic(atomic, target, allowed, exchange.bytes.data()))
        return reply(exchange, exchange.bytes.data(), allowed);
    exchange.code = Code::kDenied;
    reply(exchange);
}

void OneSided::reply(Exchange& exchange, std::byte* data, size_t size) {
    exchange.stage = Stage::kReplying;
    send(exchange, {lanes::kReply, static_cast<uint64_t>(exchange.code)}, data, size);
}

}  // namespace berth::transport

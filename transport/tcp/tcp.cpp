#include "transport/tcp/tcp.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include <map>
#include <set>

#include "transport/inbox.hpp"
#include "transport/missing.hpp"
#include "transport/random.hpp"
#include "transport/tcp/connection.hpp"
#include "transport/tcp/socket.hpp"

namespace berth::transport {
namespace tcp {
namespace {

// Connections that have not shown the token, beyond one for each rank. The oldest makes way.
constexpr size_t kSpareUnauthenticated = 64;

// Strangers must leave descriptors for the process's peers, each of which needs two.
size_t most_unauthenticated(int ranks) {
    rlimit files{RLIM_INFINITY, RLIM_INFINITY};
    ::getrlimit(RLIMIT_NOFILE, &files);
    return std::clamp<size_t>(files.rlim_cur / 2, 1,
                              static_cast<size_t>(ranks) + kSpareUnauthenticated);
}

Head head_of(bool whole, uint64_t tag, const Extras& extras, size_t length, uint64_t id) {
    const Type bare = whole ? Type::kMessage : Type::kAnnounce;
    const Type with = whole ? Type::kMessageWith : Type::kAnnounceWith;
    return {{extras.bare() ? bare : with, tag, length, id}, extras};
}

// An epoll key is a writer's rank, a reader's serial number with this bit, or the listener's key.
constexpr uint64_t kReaderBit = uint64_t{1} << 62;
constexpr uint64_t kListenerKey = uint64_t{1} << 63;

class Tcp final : public Transport {
  public:
    Tcp(const Wiring& wiring, Listener listener, const std::array<uint64_t, 2>& token)
        : wiring_(wiring), address_{token, listener.place}, listener_(std::move(listener.socket)) {}

    bool start() { return epoll_ && watch(listener_.get(), EPOLLIN, kListenerKey); }

    std::string address() const override { return encode(address_); }

    void send(MessageRequest& request) override {
        const bool whole = request.is_eager(kEagerBytes);
        const Head head =
            head_of(whole, request.tag, request.extras, request.size, whole ? 0 : ++serial_);
        if (!whole) return await(request, head, unfetched_);
        if (const Code code = write(request.peer, head, &request); code != Code::kOk)
            request.fail(code);
    }

    bool try_send(int peer, uint64_t tag, const Extras& extras,
                  std::span<const std::byte> bytes) override {
        const auto writer = writer_for(peer);
        if (!writer) {
            // With no request to fail, the caller would try for ever.
            if (writer.error() != Code::kPeerDead)
                wiring_.peers.report_dead(peer, "this process has no socket left to reach it with");
            return false;
        }
        const int error =
            (*writer)->write_at_once(head_of(true, tag, extras, bytes.size(), 0), bytes);
        if (error != 0 && error != EAGAIN) report_unwritable(peer, error);
        return error == 0;
    }

    void fetch(MessageRequest& receive, uint64_t cookie) override {
        await(receive, {{Type::kFetch, 0, receive.wanted(), cookie}}, fetching_);
    }

    bool progress() override {
        bool moved = false;
        for (const uint64_t key : std::exchange(held_back_, {})) moved |= read(key);
        std::array<epoll_event, 64> events;
        const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), 0);
        for (const epoll_event& event : std::span(events.data(), std::max(count, 0))) {
            const uint64_t key = event.data.u64;
            if (key == kListenerKey) {
                moved |= accept();
            } else if ((key & kReaderBit) != 0) {
                moved |= read(key);
            } else {
                on_writable(static_cast<int>(key), event.events);
                moved = true;
            }
        }
        return moved;
    }

    Sleep prepare_sleep() override {
        // A connection that is held back stays readable.
        if (!held_back_.empty()) return {-1, std::chrono::milliseconds(1)};
        return {epoll_.get()};
    }

    // A connection to a rank that has ended is refused, or reset. writer_for() reports a death,
    // and any other failure says nothing of the peer.
    void check_peer(int rank) override { (void)writer_for(rank); }

    void abandon(int rank) override {
        if (auto writer = writers_.extract(rank)) writer.mapped().fail_all(Code::kPeerDead);
        std::erase_if(readers_, [&](auto& entry) {
            if (entry.second.rank != rank) return false;
            if (entry.second.filling != nullptr) entry.second.filling->fail(Code::kPeerDead);
            return true;
        });
        for (Transfers* transfers : {&unfetched_, &fetching_}) {
            std::erase_if(*transfers, [&](auto& entry) {
                if (entry.first.first == rank) entry.second->fail(Code::kPeerDead);
                return entry.first.first == rank;
            });
        }
    }

    bool settled() const override {
        return std::all_of(writers_.begin(), writers_.end(),
                           [](const auto& entry) { return entry.second.idle(); });
    }

    void add_usage(Usage& usage) const override {
        usage.connections += writers_.size() + readers_.size();
        usage.buffer_bytes += readers_.size() * Reader::kBufferBytes;
    }

  private:
    using Transfers = std::map<std::pair<int, uint64_t>, MessageRequest*>;  // By peer and id.
    enum class Parsed { kNeedsMore, kTaken, kRefused, kInvalid };

    bool watch(int fd, uint32_t events, uint64_t key) const {
        epoll_event event{events, {.u64 = key}};
        return ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
    }

    void report_broken(int rank, int error) {
        wiring_.peers.report_dead(rank, error == 0 ? "its TCP connection has closed"
                                                   : "its TCP connection failed: " +
                                                         std::generic_category().message(error));
    }

    // A peer whose kernel has hung up may have messages on their way, and the end of its own
    // connection will tell.
    void report_unwritable(int rank, int error) {
        const bool hung_up =
            error == 0 || error == EPIPE || error == ECONNRESET || error == ECONNREFUSED;
        const auto is_theirs = [&](const auto& entry) { return entry.second.rank == rank; };
        if (!hung_up || std::ranges::none_of(readers_, is_theirs)) report_broken(rank, error);
    }

    int say_hello(Writer& writer, int rank, const Address& address) const {
        if (wiring_.introductions == nullptr) {
            const auto own = static_cast<uint64_t>(wiring_.rank);
            return writer.write({{Type::kHello, own, address.token[0], address.token[1]}}, {},
                                nullptr);
        }
        const std::string greeting = wiring_.introductions->greeting_for(rank);
        return writer.write({{Type::kGreeting, 0, greeting.size(), 0}},
                            std::as_bytes(std::span(greeting)), nullptr);
    }

    tl::expected<Writer*, Code> writer_for(int rank) {
        const auto known = writers_.find(rank);
        if (known != writers_.end()) return &known->second;
        const auto address =
            decode<Address>(wiring_.peers.address_of(rank, Kind::kTcp).value_or(""));
        if (!address) return tl::unexpected(Code::kUnreachable);
        auto socket = connect_to(address->place);
        if (!socket) {
            if (socket.error().code == Code::kPeerDead)
                wiring_.peers.report_dead(rank, socket.error().message);
            return tl::unexpected(socket.error().code);
        }
        if (!watch(socket->get(), EPOLLOUT | EPOLLRDHUP | EPOLLET, static_cast<uint64_t>(rank))) {
            return tl::unexpected(Code::kExhausted);
        }
        Writer& writer = writers_.emplace(rank, std::move(*socket)).first->second;
        if (const int error = say_hello(writer, rank, *address)) report_unwritable(rank, error);
        return &writer;
    }

    // With `send`, the frame's `length` bytes of it follow.
    Code write(int rank, const Head& head, MessageRequest* send) {
        const auto writer = writer_for(rank);
        if (!writer) return writer.error();
        const auto body =
            send == nullptr ? std::span<std::byte>() : std::span(send->data, head.frame.length);
        if (const int error = (*writer)->write(head, body, send)) report_unwritable(rank, error);
        return Code::kOk;
    }

    // Sends a frame, and keeps the request until the answer comes.
    void await(MessageRequest& request, const Head& head, Transfers& transfers) {
        const Code code = write(request.peer, head, nullptr);
        if (code != Code::kOk) return request.fail(code);
        transfers[{request.peer, head.frame.id}] = &request;
    }

    void on_writable(int rank, uint32_t events) {
        const auto writer = writers_.find(rank);
        if (writer == writers_.end()) return;
        int error = writer->second.flush();
        if (error == 0 && (events & (EPOLLERR | EPOLLHUP | EPOLLRDHUP)) == 0) return;
        socklen_t size = sizeof error;
        if (error == 0) ::getsockopt(writer->second.fd(), SOL_SOCKET, SO_ERROR, &error, &size);
        report_unwritable(rank, error);
    }

    bool accept() {
        Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (!socket && (errno == EMFILE || errno == ENFILE)) {
            if (!std::exchange(has_run_out_, true))
                tell_user("a TCP peer was turned away, as `ulimit -n` leaves no descriptor for it");
            // The peer is turned away, so that it gets an error and does not wait for ever.
            reserve_.reset();
            ::close(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
            reserve_.reset(::fcntl(epoll_.get(), F_DUPFD_CLOEXEC, 0));
        }
        const uint64_t key = kReaderBit | ++serial_;
        if (!socket || !watch(socket.get(), EPOLLIN, key)) return false;
        if (unauthenticated_.size() >= most_unauthenticated(wiring_.size)) {
            readers_.erase(unauthenticated_.extract(unauthenticated_.begin()).value());
        }
        readers_.emplace(key, std::move(socket));
        unauthenticated_.insert(key);
        return true;
    }

    // Reads once, so that one busy peer cannot starve the rest.
    bool read(uint64_t key) {
        const auto found = readers_.find(key);
        if (found == readers_.end()) return false;
        Reader& reader = found->second;
        bool moved = false;
        Parsed parsed = parse_all(reader, moved);
        int error = EPROTO;
        if (parsed == Parsed::kNeedsMore) {
            const ssize_t count = reader.read();
            if (count < 0 && errno == EAGAIN) return moved;
            if (count <= 0) error = count < 0 ? errno : 0;
            parsed = count <= 0 ? Parsed::kInvalid : parse_all(reader, moved);
            moved = true;
        }
        if (reader.rank >= 0) unauthenticated_.erase(key);
        if (parsed == Parsed::kRefused) held_back_.insert(key);
        if (parsed != Parsed::kInvalid) return moved;
        if (reader.rank >= 0) report_broken(reader.rank, error);
        if (reader.filling != nullptr) reader.filling->fail(Code::kPeerDead);
        unauthenticated_.erase(key);
        readers_.erase(found);
        return true;
    }

    Parsed parse_all(Reader& reader, bool& moved) {
        Parsed parsed = parse(reader);
        for (; parsed == Parsed::kTaken; parsed = parse(reader)) moved = true;
        return parsed;
    }

    Parsed parse(Reader& reader) {
        const auto bytes = reader.buffered();
        if (MessageRequest* receive = reader.filling) {
            const size_t count = std::min(bytes.size(), receive->wanted() - reader.filled);
            copy_bytes(receive->data + reader.filled, bytes.data(), count);
            reader.consume(count);
            reader.filled += count;
            if (reader.filled < receive->wanted()) return Parsed::kNeedsMore;
            std::exchange(reader.filling, nullptr)->finish_receive();
            return Parsed::kTaken;
        }
        if (bytes.size() < sizeof(Frame)) return Parsed::kNeedsMore;
        Head head{};
        std::memcpy(&head.frame, bytes.data(), sizeof head.frame);
        if (bytes.size() < head.size()) return Parsed::kNeedsMore;
        std::memcpy(static_cast<void*>(&head), bytes.data(), head.size());
        const auto body = bytes.subspan(head.size());
        const Parsed parsed = reader.rank >= 0                   ? handle(reader, head, body)
                              : wiring_.introductions != nullptr ? admit(reader, head.frame, body)
                                                                 : authenticate(reader, head.frame);
        if (parsed == Parsed::kTaken)
            reader.consume(head.size() + (head.has_body() ? head.frame.length : 0));
        return parsed;
    }

    Parsed admit(Reader& reader, const Frame& frame, std::span<const std::byte> body) const {
        if (frame.type != Type::kGreeting || frame.length > Introductions::kMaxGreetingBytes)
            return Parsed::kInvalid;
        if (body.size() < frame.length) return Parsed::kNeedsMore;
        reader.rank =
            wiring_.introductions->admit(body.first(frame.length), Kind::kTcp).value_or(-1);
        return reader.rank < 0 ? Parsed::kInvalid : Parsed::kTaken;
    }

    Parsed authenticate(Reader& reader, const Frame& frame) const {
        const uint64_t difference =
            (frame.length ^ address_.token[0]) | (frame.id ^ address_.token[1]);
        if (frame.type != Type::kHello || difference != 0 ||
            frame.word >= static_cast<uint64_t>(wiring_.size)) {
            return Parsed::kInvalid;
        }
        reader.rank = static_cast<int>(frame.word);
        return Parsed::kTaken;
    }

    Parsed handle(Reader& reader, const Head& head, std::span<const std::byte> body) {
        const Frame& frame = head.frame;
        const Envelope envelope{reader.rank, frame.word, frame.length, head.extras};
        const auto offer = [](bool accepted) {
            return accepted ? Parsed::kTaken : Parsed::kRefused;
        };
        const std::pair key(reader.rank, frame.id);
        switch (frame.type) {
            case Type::kMessage:
            case Type::kMessageWith:
                if (frame.length > kEagerBytes) return Parsed::kInvalid;
                if (body.size() < frame.length) return Parsed::kNeedsMore;
                return offer(wiring_.inbox.deliver(envelope, body.data()));
            case Type::kAnnounce:
            case Type::kAnnounceWith:
                return offer(wiring_.inbox.announce(envelope, *this, frame.id));
            case Type::kFetch:
                if (!unfetched_.contains(key) || frame.length > unfetched_[key]->size)
                    return Parsed::kInvalid;
                return send_data(*unfetched_.extract(key).mapped(), frame);
            case Type::kData:
                if (!fetching_.contains(key) || frame.length != fetching_[key]->wanted())
                    return Parsed::kInvalid;
                reader.filling = fetching_.extract(key).mapped();
                reader.filled = 0;
                return Parsed::kTaken;
            default:
                return Parsed::kInvalid;
        }
    }

    Parsed send_data(MessageRequest& send, const Frame& fetch) {
        const Code code = write(send.peer, {{Type::kData, 0, fetch.length, fetch.id}}, &send);
        if (code != Code::kOk) send.fail(code);
        return Parsed::kTaken;
    }

    Wiring wiring_;
    Address address_;
    Fd listener_;
    Fd epoll_{::epoll_create1(EPOLL_CLOEXEC)};
    Fd reserve_{::fcntl(epoll_.get(), F_DUPFD_CLOEXEC, 0)};  // Given up when descriptors run out.
    std::map<int, Writer> writers_;
    std::map<uint64_t, Reader> readers_;
    std::set<uint64_t> unauthenticated_;
    std::set<uint64_t> held_back_;  // Readers whose next message a full inbox has refused.
    Transfers unfetched_;
    Transfers fetching_;
    uint64_t serial_ = 0;
    bool has_run_out_ = false;
};

}  // namespace
}  // namespace tcp

FaultOr<std::unique_ptr<Transport>> open_tcp(const Wiring& wiring, tcp::Listener listener) {
    const auto token = random_value<std::array<uint64_t, 2>>();
    if (!token) return pass_on(token);
    auto transport = std::make_unique<tcp::Tcp>(wiring, std::move(listener), *token);
    if (!transport->start()) return fault_errno("cannot wait for TCP connections");
    return transport;
}

}  // namespace berth::transport

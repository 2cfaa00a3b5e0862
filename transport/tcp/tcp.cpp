#include "transport/tcp/tcp.hpp"

#include <fcntl.h>
#include <sys/epoll.h>

#include <map>
#include <set>

#include "transport/inbox.hpp"
#include "transport/random.hpp"
#include "transport/tcp/connection.hpp"
#include "transport/tcp/socket.hpp"

namespace berth::transport {
namespace tcp {
namespace {

struct Address {
    std::array<uint64_t, 2> token;
    Place place;
    uint32_t unused = 0;  // Part of the released format.
    BERTH_FIELDS(token, place, unused)
};

// Connections that have not shown the token, beyond one for each rank. The oldest makes way.
constexpr size_t kSpareUnauthenticated = 64;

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
        if (request.size <= kEagerBytes) {
            const Code code =
                write(request.peer, {Type::kMessage, request.tag, request.size, 0}, &request);
            if (code != Code::kOk) request.fail(code);
            return;
        }
        await(request, {Type::kAnnounce, request.tag, request.size, ++serial_}, unfetched_);
    }

    void fetch(MessageRequest& receive, uint64_t cookie) override {
        await(receive, {Type::kFetch, 0, receive.wanted(), cookie}, fetching_);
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
        const Frame hello{Type::kHello, static_cast<uint64_t>(wiring_.rank), address->token[0],
                          address->token[1]};
        if (const int error = writer.write(hello, {}, nullptr)) report_broken(rank, error);
        return &writer;
    }

    // With `send`, the frame's `length` bytes of it follow.
    Code write(int rank, const Frame& frame, MessageRequest* send) {
        const auto writer = writer_for(rank);
        if (!writer) return writer.error();
        const auto body =
            send == nullptr ? std::span<std::byte>() : std::span(send->data, frame.length);
        if (const int error = (*writer)->write(frame, body, send)) report_broken(rank, error);
        return Code::kOk;
    }

    // Sends a frame, and keeps the request until the answer comes.
    void await(MessageRequest& request, const Frame& frame, Transfers& transfers) {
        const Code code = write(request.peer, frame, nullptr);
        if (code != Code::kOk) return request.fail(code);
        transfers[{request.peer, frame.id}] = &request;
    }

    void on_writable(int rank, uint32_t events) {
        const auto writer = writers_.find(rank);
        if (writer == writers_.end()) return;
        int error = writer->second.flush();
        if (error == 0 && (events & (EPOLLERR | EPOLLHUP | EPOLLRDHUP)) == 0) return;
        socklen_t size = sizeof error;
        if (error == 0) ::getsockopt(writer->second.fd(), SOL_SOCKET, SO_ERROR, &error, &size);
        report_broken(rank, error);
    }

    bool accept() {
        Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (!socket && (errno == EMFILE || errno == ENFILE)) {
            // The peer is turned away, so that it gets an error and does not wait for ever.
            reserve_.reset();
            ::close(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
            reserve_.reset(::fcntl(epoll_.get(), F_DUPFD_CLOEXEC, 0));
        }
        const uint64_t key = kReaderBit | ++serial_;
        if (!socket || !watch(socket.get(), EPOLLIN, key)) return false;
        if (unauthenticated_.size() >= static_cast<size_t>(wiring_.size) + kSpareUnauthenticated) {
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
        Frame frame{};
        std::memcpy(&frame, bytes.data(), sizeof frame);
        const Parsed parsed = reader.rank < 0 ? authenticate(reader, frame)
                                              : handle(reader, frame, bytes.subspan(sizeof frame));
        if (parsed == Parsed::kTaken) {
            reader.consume(sizeof frame + (frame.type == Type::kMessage ? frame.length : 0));
        }
        return parsed;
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

    Parsed handle(Reader& reader, const Frame& frame, std::span<const std::byte> body) {
        const auto offer = [](bool accepted) {
            return accepted ? Parsed::kTaken : Parsed::kRefused;
        };
        const std::pair key(reader.rank, frame.id);
        switch (frame.type) {
            case Type::kMessage:
                if (frame.length > kEagerBytes) return Parsed::kInvalid;
                if (body.size() < frame.length) return Parsed::kNeedsMore;
                return offer(
                    wiring_.inbox.deliver(reader.rank, frame.word, body.first(frame.length)));
            case Type::kAnnounce:
                return offer(wiring_.inbox.announce({reader.rank, frame.word, frame.length}, *this,
                                                    frame.id));
            case Type::kFetch:
                if (!unfetched_.contains(key) || frame.length > unfetched_[key]->size)
                    return Parsed::kInvalid;
                write(reader.rank, {Type::kData, 0, frame.length, frame.id},
                      unfetched_.extract(key).mapped());
                return Parsed::kTaken;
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
};

}  // namespace
}  // namespace tcp

FaultOr<std::unique_ptr<Transport>> open_tcp(const Wiring& wiring, const TcpOptions& options) {
    const auto token = random_value<std::array<uint64_t, 2>>();
    if (!token) return pass_on(token);
    auto listener = tcp::listen_on(options.interface);
    if (!listener) return pass_on(listener);
    auto transport = std::make_unique<tcp::Tcp>(wiring, std::move(*listener), *token);
    if (!transport->start()) return fault_errno("cannot wait for TCP connections");
    return transport;
}

}  // namespace berth::transport

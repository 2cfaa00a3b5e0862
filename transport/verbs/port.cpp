#include "transport/verbs/port.hpp"

#include <fcntl.h>
#include <sys/epoll.h>

#include "transport/missing.hpp"

namespace berth::transport::verbs {
namespace {

// A connection to a peer that is computing can hold buffers for any time. Datagrams always
// complete, so with these to themselves no peer can stop the traffic to another.
constexpr size_t kBuffersForDatagrams = Buffers::kSending / 4;

}  // namespace

Port::Port(Device device, const Shares& shares, uint32_t key)
    : device_(std::move(device)),
      handles_(device_, shares.address_handles),
      exposed_((shares.regions + 1) / 2),
      connections_(shares.connections),
      health_(device_.name(), device_.settings().port,
              std::chrono::seconds(device_.settings().port_grace)),
      most_regions_(shares.regions),
      key_(key & 0x7fffffff) {}  // Keys with the top bit are for privileged users.

FaultOr<> Port::open() {
    auto channel = device_.create_channel();
    if (!channel) return pass_on(channel);
    channel_ = std::move(*channel);
    if (auto watched = watch_descriptors(); !watched) return watched;
    // One queue's worth to spare, for what a destroyed connection leaves behind.
    const auto entries = static_cast<int>((connections_.size() + 2) * QueuePair::kDepth);
    auto sent = device_.create_cq(entries, channel_.get());
    if (!sent) return pass_on(sent);
    sent_ = std::move(*sent);
    if (auto opened = buffers_.open(device_, channel_.get()); !opened) return opened;

    auto datagrams = QueuePair::create(device_, buffers_, sent_.get(), IBV_QPT_UD, 0);
    if (!datagrams) return pass_on(datagrams);
    datagrams_ = std::move(*datagrams);
    datagram_number_ = datagrams_->name().number;
    if (!datagrams_->start_datagrams(key_)) {
        return fault_errno("{}: cannot start the datagram queue pair", device_.name());
    }
    // With one handle in hand there is always one to exchange, however full the device gets.
    if (const auto handle = handles_.use(address(), -1, 0); !handle) return pass_on(handle);
    return {};
}

FaultOr<> Port::watch_descriptors() {
    wakeups_.reset(epoll_create1(EPOLL_CLOEXEC));
    const auto watch = [&](int fd) {
        epoll_event readable{.events = EPOLLIN, .data = {.fd = fd}};
        return epoll_ctl(wakeups_.get(), EPOLL_CTL_ADD, fd, &readable) == 0;
    };
    const int events = device_.context()->async_fd;
    if (wakeups_ && fcntl(events, F_SETFL, O_NONBLOCK) == 0 && watch(events) &&
        watch(channel_->fd)) {
        return {};
    }
    return fault_errno("{}: cannot watch the device's events", device_.name());
}

Address Port::address() const {
    Address address = device_.address();
    address.queue_pair = datagram_number_;
    return address;
}

size_t Port::regions() const {
    return writes_ + std::ranges::count_if(exposed_, [](const auto& each) { return !!each; });
}

void Port::add_usage(Usage& usage) const {
    usage.address_handles += handles_.size();
    usage.memory_regions += 1 + regions();
    usage.buffer_bytes += buffers_.bytes();
    usage.registered_bytes += buffers_.bytes();
    for (const auto& region : exposed_) usage.registered_bytes += region ? region->length : 0;
    for (const Connection& connection : connections_) {
        for (const Write& write : connection.writes) {
            usage.registered_bytes += write.source ? write.source->length : 0;
        }
    }
}

int Port::arm(bool any_send, Time now) {
    // Asking which descriptor is ready takes the place of a read that finds nothing. A second
    // completion event, which is rare, only ends the sleep early.
    std::array<epoll_event, 2> ready;
    const int count = epoll_wait(wakeups_.get(), ready.data(), ready.size(), 0);
    for (int index = 0; index < count; ++index) {
        ibv_cq* queue = nullptr;
        void* context = nullptr;
        if (ready[index].data.fd != channel_->fd) {
            read_events(now, false);
        } else if (device_.calls().get_cq_event(channel_.get(), &queue, &context) == 0) {
            device_.calls().ack_cq_events(queue, 1);
        }
    }
    // The descriptors of a device that has been removed stay readable.
    if (!failure_.empty()) return -1;

    ibv_req_notify_cq(buffers_.completions(), 0);
    if (any_send || writes_ != 0) ibv_req_notify_cq(sent_.get(), 0);
    return wakeups_.get();
}

void Port::read_events(Time now, bool needed) {
    ibv_async_event event{};
    while (device_.calls().get_async_event(device_.context(), &event) == 0) {
        health_.take(event, now);
        // Destroying the object of an event waits for this.
        device_.calls().ack_async_event(&event);
    }
    if (errno == EIO) health_.fail("the device has been removed");
    if (std::exchange(any_arrival_, false)) health_.take_arrival(now);
    health_.start_grace(now);
    fail(health_.failure(now, needed));
}

void Port::fail(std::optional<std::string> reason) {
    if (!reason || !failure_.empty()) return;
    failure_ = std::move(*reason);
    has_news_ = true;
}

bool Port::receive(Listener& listener) {
    return buffers_.receive(datagram_number_, [&](Bytes packet) {
        any_arrival_ = true;
        listener.on_packet(packet);
    });
}

bool Port::poll(Listener& listener) {
    const bool received = receive(listener);
    if (!received || writes_ != 0) reap();
    if (!has_news_) return received;
    tell(listener);
    return true;
}

void Port::tell(Listener& listener) {
    has_news_ = false;
    for (Connection& connection : connections_) {
        for (uint32_t slot = 0; slot < kSlots; ++slot) {
            if (std::exchange(connection.writes[slot].finished, false)) {
                listener.on_written(connection.rank, slot);
            }
        }
        if (connection.broken && !std::exchange(connection.told, true)) {
            listener.on_broken(connection.rank);
        }
    }
    if (!failure_.empty()) listener.on_failure(failure_);
}

// What the listener must hear is kept for poll().
bool Port::reap() {
    std::array<ibv_wc, 32> completions;
    const int count = ibv_poll_cq(sent_.get(), completions.size(), completions.data());
    for (int index = 0; index < count; ++index) {
        const ibv_wc& completion = completions[index];
        const uint64_t serial = completion.wr_id >> 32;
        if (serial == 0) {
            complete_datagram(completion);
            continue;
        }
        for (Connection& connection : connections_) {
            if (connection.queue_pair && connection.queue_pair->serial() == serial) {
                complete(connection, completion);
            }
        }
    }
    return count > 0;
}

void Port::complete_datagram(const ibv_wc& completion) {
    if (!datagrams_->holds(completion.wr_id)) return;
    datagrams_->retire(completion.wr_id);
    if (completion.status == IBV_WC_SUCCESS) return health_.take_send();
    if (!failure_.empty()) return;
    const char* status = device_.calls().wc_status_str(completion.status);
    buffers_.collect_all();  // A reset may discard its completions.
    if (datagrams_->resume_datagrams(key_)) return health_.take_failed_send(status);
    health_.fail(fmt::format("it can send no more datagrams ({})", status));
    fail(health_.fatal_error());
}

void Port::complete(Connection& connection, const ibv_wc& completion) {
    connection.queue_pair->retire(completion.wr_id);
    const bool failed = completion.status != IBV_WC_SUCCESS;
    if (!failed) health_.take_send();
    for (Write& write : connection.writes) {
        if (!write.source || (!failed && write.work_id != completion.wr_id)) continue;
        end_write(write);
        write.finished = !failed;
        has_news_ = true;
    }
    if (failed && !connection.broken) connection.broken = has_news_ = true;
}

void Port::end_write(Write& write) {
    write.source.reset();
    --writes_;
}

bool Port::make_room(QueuePair& queue_pair, size_t size, size_t spared) {
    while (!queue_pair.has_room(size, spared)) {
        if (!reap()) return false;
    }
    return true;
}

bool Port::send_datagram(const Address& to, Bytes packet) {
    if (!make_room(*datagrams_, packet.size(), 0)) return false;
    auto handle = handles_.use(to, datagrams_->posted(), datagrams_->completed());
    while (handle && *handle == nullptr) {
        if (!reap()) return false;
        handle = handles_.use(to, datagrams_->posted(), datagrams_->completed());
    }
    // With no route to the peer the packet is as good as lost, and is tried again as rarely.
    if (!handle) {
        if (!std::exchange(told_of_no_route_, true)) {
            tell_user(
                handle.error().message +
                ", so a peer cannot be reached; check the route to it, and BERTH_VERBS_GID_INDEX");
        }
        return true;
    }

    ibv_send_wr work{.send_flags = IBV_SEND_SIGNALED};
    work.wr.ud = {*handle, to.queue_pair, key_};
    return datagrams_->send(work, packet);
}

bool Port::send_connected(int link, Bytes packet) {
    Connection& connection = connections_[link];
    ibv_send_wr work{};
    return make_room(*connection.queue_pair, packet.size(), kBuffersForDatagrams) &&
           !connection.broken && connection.queue_pair->send(work, packet);
}

std::optional<Fabric::Link> Port::create_link(int rank) {
    const auto place =
        std::ranges::find_if(connections_, [](const Connection& each) { return !each.queue_pair; });
    if (place == connections_.end()) return std::nullopt;
    auto queue_pair = QueuePair::create(device_, buffers_, sent_.get(), IBV_QPT_RC, next_serial_);
    if (!queue_pair) return std::nullopt;
    next_serial_ = std::max(next_serial_ + 1, 1U);
    *place = {.rank = rank, .queue_pair = std::move(*queue_pair)};
    return Link{static_cast<int>(place - connections_.begin()), place->queue_pair->name()};
}

bool Port::join(int link, const Address& to, QueuePairName remote) {
    return connections_[link].queue_pair->connect(to, remote);
}

void Port::destroy_link(int link) {
    Connection& connection = connections_[link];
    connection.queue_pair->stop();
    buffers_.collect_all();
    connection.queue_pair.reset();
    for (Write& write : connection.writes) {
        if (write.source) end_write(write);
    }
    connection = {};
    while (reap()) {
    }
}

// A write of no bytes is answered by the peer's device, whatever its program is doing.
void Port::probe(int link) {
    Connection& connection = connections_[link];
    ibv_send_wr work{.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    if (make_room(*connection.queue_pair, 0, 0) && !connection.broken) {
        connection.queue_pair->post(work);
    }
}

Owned<ibv_mr> Port::register_chunk(Bytes memory, int access) {
    if (regions() >= most_regions_) return nullptr;
    auto region = device_.register_memory(memory, access);
    return region ? std::move(*region) : nullptr;
}

std::optional<Fabric::Region> Port::expose(std::span<std::byte> memory) {
    const auto place = std::ranges::find_if(exposed_, [](const auto& each) { return !each; });
    if (place == exposed_.end()) return std::nullopt;
    *place = register_chunk(memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!*place) return std::nullopt;
    return Region{static_cast<int>(place - exposed_.begin()),
                  {reinterpret_cast<uintptr_t>(memory.data()), (*place)->rkey}};
}

void Port::revoke(int region) {
    exposed_[region].reset();
}

bool Port::write(int link, Bytes source, Target target, uint32_t slot) {
    Connection& connection = connections_[link];
    if (!make_room(*connection.queue_pair, 0, 0) || connection.broken) return false;
    Owned<ibv_mr> region = register_chunk(source, 0);
    if (!region) return false;

    ibv_sge place{reinterpret_cast<uintptr_t>(source.data()), static_cast<uint32_t>(source.size()),
                  region->lkey};
    ibv_send_wr work{.sg_list = &place,
                     .num_sge = 1,
                     .opcode = IBV_WR_RDMA_WRITE,
                     .send_flags = IBV_SEND_SIGNALED};
    work.wr.rdma = {target.address, static_cast<uint32_t>(target.key)};
    if (!connection.queue_pair->post(work)) return false;
    connection.writes[slot] = {std::move(region), work.wr_id};
    ++writes_;
    return true;
}

}  // namespace berth::transport::verbs

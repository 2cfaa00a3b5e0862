// The real Fabric: one datagram queue pair and a few connections on a verbs device, all receiving
// through one shared queue. It decides nothing, and holds no more than its shares.
#pragma once

#include "common/fd.hpp"
#include "transport/transport.hpp"
#include "transport/verbs/address_handles.hpp"
#include "transport/verbs/peer.hpp"
#include "transport/verbs/port_health.hpp"
#include "transport/verbs/queue_pair.hpp"
#include "transport/verbs/shares.hpp"

namespace berth::transport::verbs {

class Port final : public Fabric {
  public:
    // Only datagrams with the same `key` are received.
    Port(Device device, const Shares& shares, uint32_t key);
    FaultOr<> open();

    Address address() const;
    void add_usage(Usage& usage) const;

    // Makes the returned descriptor readable at the next packet, event of the device or finished
    // write, or with `any_send`, finished send. Poll once more before sleeping on it.
    int arm(bool any_send, Time now);
    // Something waits for the port. If that has failed, the next poll() says so. Costs a system
    // call.
    void check_health(Time now) { read_events(now, true); }
    // The same for a fatal error alone.
    void check_device(Time now) { read_events(now, false); }

    bool poll(Listener& listener) override;
    bool receive(Listener& listener) override;
    bool reap() override;
    bool down() const override { return health_.down(); }
    bool send_datagram(const Address& to, Bytes packet) override;
    bool send_connected(int link, Bytes packet) override;
    std::optional<Link> create_link(int rank) override;
    bool join(int link, const Address& to, QueuePairName remote) override;
    void destroy_link(int link) override;
    void probe(int link) override;
    std::optional<Region> expose(std::span<std::byte> memory) override;
    void revoke(int region) override;
    bool write(int link, Bytes source, Target target, uint32_t slot) override;

  private:
    struct Write {
        Owned<ibv_mr> source;  // Null when there is no write in flight.
        uint64_t work_id = 0;
        bool finished = false;  // The listener has yet to hear.
    };

    struct Connection {
        int rank = 0;
        bool broken = false;
        bool told = false;  // The listener has heard that it is broken.
        std::array<Write, kSlots> writes;
        std::unique_ptr<QueuePair> queue_pair;  // Null when the place is free.
    };

    FaultOr<> watch_descriptors();
    void read_events(Time now, bool needed);
    void fail(std::optional<std::string> reason);
    bool make_room(QueuePair& queue_pair, size_t size, size_t spared);
    void complete_datagram(const ibv_wc& completion);
    void complete(Connection& connection, const ibv_wc& completion);
    void end_write(Write& write);
    void tell(Listener& listener);
    Owned<ibv_mr> register_chunk(Bytes memory, int access);
    size_t regions() const;

    // In the order of creation, so that each goes before what it rests on.
    Device device_;
    Owned<ibv_comp_channel> channel_;
    Fd wakeups_;  // An epoll set of the channel and the device's events.
    Owned<ibv_cq> sent_;
    Buffers buffers_;
    AddressHandles handles_;
    std::vector<Owned<ibv_mr>> exposed_;
    std::unique_ptr<QueuePair> datagrams_;
    std::vector<Connection> connections_;

    PortHealth health_;
    const size_t most_regions_;
    const uint32_t key_;
    uint32_t datagram_number_ = 0;
    uint32_t next_serial_ = 1;
    size_t writes_ = 0;
    bool has_news_ = false;
    bool any_arrival_ = false;  // Since the events were last read.
    bool told_of_no_route_ = false;
    std::string failure_;
};

}  // namespace berth::transport::verbs

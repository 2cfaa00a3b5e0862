// All that the protocol asks of a device. Port is the real one, and the simulation has its own.
// No call blocks, and only poll() and receive() call back.
#pragma once

#include <optional>
#include <string>

#include "common/codec.hpp"
#include "transport/verbs/packet.hpp"

namespace berth::transport::verbs {

// Where a rank takes datagrams.
struct Address {
    uint32_t version = kWireVersion;
    uint32_t queue_pair = 0;
    uint16_t lid = 0;  // 0 on Ethernet.
    uint16_t mtu = 0;
    std::array<uint8_t, 16> gid{};
    BERTH_FIELDS(version, queue_pair, lid, mtu, gid)
};

class Fabric {
  public:
    class Listener {
      public:
        virtual ~Listener() = default;
        virtual void on_packet(Bytes packet) = 0;
        virtual void on_written(int rank, uint32_t slot) = 0;
        // The connection carries nothing more, and its writes have ended, finished or not.
        virtual void on_broken(int rank) = 0;
        // The device carries nothing more.
        virtual void on_failure(const std::string& reason) = 0;
    };

    // This side's end of a connection.
    struct Link {
        int id;
        QueuePairName name;
    };

    // Memory that peers may write to.
    struct Region {
        int id;
        Target target;
    };

    virtual ~Fabric() = default;

    // Both say whether the listener has heard anything. receive() tells only of packets.
    virtual bool poll(Listener& listener) = 0;
    virtual bool receive(Listener& listener) = 0;
    // Takes in finished sends, as poll() does. A failed one may have stopped all datagrams.
    virtual bool reap() { return false; }

    // Whether this rank's own port is known to be down, which may pass.
    virtual bool down() const = 0;

    // Both copy the packet, and may lose it. False if there is no room for it now.
    virtual bool send_datagram(const Address& to, Bytes packet) = 0;
    virtual bool send_connected(int link, Bytes packet) = 0;

    // Nothing if the budget or the device refuses.
    virtual std::optional<Link> create_link(int rank) = 0;
    virtual bool join(int link, const Address& to, QueuePairName remote) = 0;
    // Nothing more is heard of it, and its writes no longer read their sources.
    virtual void destroy_link(int link) = 0;
    // Leads to on_broken() if the other end is gone.
    virtual void probe(int link) = 0;

    // Nothing, or false, if the memory cannot be registered now.
    virtual std::optional<Region> expose(std::span<std::byte> memory) = 0;
    virtual void revoke(int region) = 0;
    virtual bool write(int link, Bytes source, Target target, uint32_t slot) = 0;
};

}  // namespace berth::transport::verbs

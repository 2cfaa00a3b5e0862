// A bounded cache of address handles, one for each remote port. When it is full, or the device
// refuses another, the one that was used longest ago makes way.
#pragma once

#include <list>
#include <map>

#include "transport/verbs/device.hpp"

namespace berth::transport::verbs {

class AddressHandles {
  public:
    AddressHandles(const Device& device, size_t most) : device_(device), most_(most) {}

    // The handle for the datagram that is posted after `posted` others, of which `completed` have
    // completed. Null if none can be had until more have.
    FaultOr<ibv_ah*> use(const Address& peer, uint64_t posted, uint64_t completed);

    size_t size() const { return entries_.size(); }

  private:
    using Key = std::pair<uint16_t, std::array<uint8_t, 16>>;

    struct Entry {
        Key key;
        Owned<ibv_ah> handle;
        uint64_t needed_until = 0;  // This many datagrams have completed.
    };

    FaultOr<bool> add(const Key& key, const Address& peer, uint64_t completed);

    const Device& device_;
    const size_t most_;
    std::list<Entry> entries_;  // The latest first.
    std::map<Key, std::list<Entry>::iterator> by_key_;
};

}  // namespace berth::transport::verbs

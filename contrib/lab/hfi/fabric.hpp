// All HFIs of a lab and the wire between them.
//
// One thread both assigns contexts and moves packets, so a context is never reused under a
// packet that is being read from it or written to it.
#pragma once

#include <map>

#include "contrib/lab/hfi/device.hpp"

namespace berth::lab {

class Fabric {
  public:
    Result<> add(DeviceSettings settings);

    // An ioctl on `fd`. ENOTTY if that is none of these devices.
    Reply ioctl(int fd, uid_t uid, const DriverCall& request);

    // Frees the contexts whose holders have gone, and brings each nfreectxts up to date.
    Result<> settle();

    // Carries what has been sent, and says whether anything moved.
    bool move_packets();

    bool has_open_contexts();

  private:
    bool carry_from(Device::Assignment& sender);
    void release_abandoned(Device& device);

    std::map<int, Device> devices_;  // By LID.
};

}  // namespace berth::lab

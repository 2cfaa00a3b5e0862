#include "contrib/lab/hfi/fabric.hpp"

#include <algorithm>

namespace berth::lab {

Result<> Fabric::add(DeviceSettings settings) {
    auto device = Device::open(std::move(settings));
    if (!device) return pass_on(device);
    const int lid = device->lid();
    if (!devices_.emplace(lid, std::move(*device)).second) return fail("LID {} is taken", lid);
    return {};
}

Reply Fabric::ioctl(int fd, uid_t uid, const DriverCall& request) {
    for (auto& [lid, device] : devices_) {
        if (!device.is(fd)) continue;
        if (request.command == HFI1_IOCTL_ASSIGN_CTXT) release_abandoned(device);
        Reply reply = device.ioctl(fd, uid, request);
        if (const auto published = device.publish_free_count(); !published) {
            reply.error = published.error().code;
        }
        return reply;
    }
    return {.error = ENOTTY};
}

void Fabric::release_abandoned(Device& device) {
    auto& assignments = device.assignments();
    for (auto next = assignments.begin(); next != assignments.end();) {
        auto& [index, assigned] = *next++;
        if (device.is_held(index)) continue;
        carry_from(assigned);  // Its last packets, which a chip would have sent long ago.
        device.release(int{index});
    }
}

Result<> Fabric::settle() {
    for (auto& [lid, device] : devices_) {
        release_abandoned(device);
        if (auto published = device.publish_free_count(); !published) return published;
    }
    return {};
}

bool Fabric::carry_from(Device::Assignment& sender) {
    // At most one ring's worth, so that a fast sender cannot keep the wire to itself.
    size_t words = 0;
    while (words < kSendWords) {
        auto packet = sender.context.take_sent();
        if (!packet) break;
        words += packet->words.size();
        const auto device = devices_.find(packet->destination_lid());
        if (device == devices_.end()) continue;
        auto& assignments = device->second.assignments();
        const auto receiver = assignments.find(packet->destination_context() - kFirstUserContext);
        // The chip checks the job key, which the driver makes from the uid.
        if (receiver == assignments.end() || receiver->second.uid != sender.uid) continue;
        receiver->second.context.accept(std::move(*packet));
        receiver->second.context.deliver();
    }
    return words > 0;
}

bool Fabric::move_packets() {
    bool moved = false;
    for (auto& [lid, device] : devices_) {
        for (auto& [index, assigned] : device.assignments()) {
            moved |= assigned.context.deliver();
            moved |= carry_from(assigned);
        }
    }
    return moved;
}

bool Fabric::has_open_contexts() {
    return std::ranges::any_of(devices_,
                               [](auto& entry) { return !entry.second.assignments().empty(); });
}

}  // namespace berth::lab

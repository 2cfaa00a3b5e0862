// One emulated HFI: who holds its contexts, and its answers to hfi1's ioctls.
//
// The device is a sparse file of ContextMemory, so mmap needs no emulation. What the real driver
// keeps for each open file lives in the kernel's open file description: the holder of a
// subcontext has an OFD lock on one byte, and its file position names that byte. So dup, fork,
// exec and death behave as they do with the real driver, and nothing in the process tracks them.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <string>

#include "common/fd.hpp"
#include "common/result.hpp"
#include "contrib/lab/hfi/context.hpp"

namespace berth::lab {

inline constexpr int kFirstUserContext = 3;  // The kernel keeps those below for itself.

struct DeviceSettings {
    int unit = 0;
    int lid = 0;
    int contexts = 0;
    std::string file;             // It must exist.
    std::string free_count_file;  // nfreectxts.
};

class Device {
  public:
    struct Assignment {
        uid_t uid;
        hfi1_user_info request;
        Context context;
    };

    static Result<Device> open(DeviceSettings settings);

    int lid() const { return settings_.lid; }
    bool is(int fd) const;

    // `fd` is the caller's descriptor of this device. Call release() first, or contexts
    // whose holders have gone still count as taken.
    Reply ioctl(int fd, uid_t uid, const DriverCall& request);

    // Whether a process still holds the context.
    bool is_held(int index) const { return is_locked(index * kSharers, kSharers); }
    void release(int index);
    Result<> publish_free_count();

    // By index, from 0.
    std::map<int, Assignment>& assignments() { return assignments_; }

  private:
    static constexpr int kSharers = HFI1_MAX_SHARED_CTXTS;
    struct Unmap {
        size_t bytes;
        void operator()(ContextMemory* memory) const;
    };
    using Mapping = std::unique_ptr<ContextMemory[], Unmap>;

    Device(DeviceSettings settings, Fd file, Mapping memory);
    bool is_locked(int first, int count) const;
    int assign(int fd, uid_t uid, const hfi1_user_info& request);

    DeviceSettings settings_;
    Fd file_;
    Mapping memory_;
    std::map<int, Assignment> assignments_;
    int published_free_ = -1;
};

}  // namespace berth::lab

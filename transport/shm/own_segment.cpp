#include "transport/shm/own_segment.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "transport/signals.hpp"

namespace berth::transport::shm {
namespace {

Attachment map_segment(int number) {
    void* start = ::shmat(number, nullptr, 0);
    if (reinterpret_cast<intptr_t>(start) == -1) return nullptr;
    // A child would keep it in being.
    ::madvise(start, sizeof(OwnSegment), MADV_DONTFORK);
    return Attachment(static_cast<OwnSegment*>(start));
}

}  // namespace

std::optional<Seat> OwnSegment::take_seat(uint64_t doorbell) {
    for (uint32_t tries = 0; tries < kSeats; ++tries) {
        const uint32_t number = seats_tried++ % kSeats;
        uint64_t free = 0;
        if (senders[number].doorbell.compare_exchange_strong(free, doorbell))
            return Seat{&senders[number].writing, 0, static_cast<uint16_t>(number)};
    }
    return std::nullopt;
}

FaultOr<Attachment> make_segment(SegmentName& name, const Process& owner) {
    // Until it is marked for removal, it would outlast the process.
    const SignalsHeld quiet;
    name.number = ::shmget(IPC_PRIVATE, sizeof(OwnSegment), SHM_NORESERVE | S_IRUSR | S_IWUSR);
    if (name.number < 0) {
        return fault_errno(
            "cannot make a System V segment of {} bytes, within kernel.shmmni, shmmax and shmall",
            sizeof(OwnSegment));
    }
    Attachment segment = map_segment(name.number);
    const int error = errno;
    ::shmctl(name.number, IPC_RMID, nullptr);
    errno = error;
    if (!segment) return fault_errno("cannot attach a System V segment");
    segment->mark = name.mark;
    segment->owner = owner;
    return segment;
}

FaultOr<Attachment> attach_segment(const SegmentName& name) {
    shmid_ds status{};
    if (::shmctl(name.number, IPC_STAT, &status) == 0 && status.shm_perm.cuid == ::geteuid() &&
        status.shm_segsz == sizeof(OwnSegment)) {
        Attachment segment = map_segment(name.number);
        if (!segment && errno == ENOMEM) return fault_errno("cannot attach its mailbox");
        if (segment && segment->mark == name.mark) return segment;
    }
    return fault(Code::kPeerDead, "it has ended, or closed its endpoint");
}

}  // namespace berth::transport::shm

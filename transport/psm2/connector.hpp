// Runs psm2_ep_connect on a thread of its own.
//
// That call returns only once the peers have answered, and a peer that is computing does not. It
// cannot be given a short timeout and repeated either: libpsm2 aborts on the second try. So it runs
// here, while the owner keeps its deadlines and serves its other transports. It holds libpsm2's
// lock and drives the endpoint meanwhile, so the owner must not call libpsm2 until finished().
//
// Nothing can safely end the call, and for a dead peer it returns only if it has a timeout. So an
// owner that stops waiting leaves the thread to run on, at the lowest priority, with all that it
// needs.
#pragma once

#include <pthread.h>
#include <sys/eventfd.h>

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "common/fd.hpp"
#include "transport/psm2/library.hpp"
#include "transport/signals.hpp"

namespace berth::transport {

class Psm2Connector {
  public:
    struct Call {
        std::vector<int> ranks;
        std::vector<psm2_epid_t> ids;
        std::chrono::nanoseconds timeout{};  // 0: none.
        std::shared_ptr<Psm2Endpoint> endpoint;
        std::shared_ptr<void> buffers;  // Berth's own, which libpsm2 may write to meanwhile.
        // The results.
        std::vector<psm2_error_t> errors;
        std::vector<psm2_epaddr_t> addresses;
        std::atomic<bool> finished = false;
        Fd event{::eventfd(0, EFD_CLOEXEC)};  // Readable once it has finished.
    };

    // Null if the process can have no more threads or descriptors.
    static std::unique_ptr<Psm2Connector> start(std::unique_ptr<Call> call) {
        if (!call->event) return nullptr;
        call->errors.assign(call->ids.size(), PSM2_EPID_UNKNOWN);
        call->addresses.assign(call->ids.size(), nullptr);
        const SignalsHeld inherited;
        try {
            return std::unique_ptr<Psm2Connector>(new Psm2Connector(std::move(call)));
        } catch (const std::system_error&) {
            return nullptr;
        }
    }

    Psm2Connector(const Psm2Connector&) = delete;
    Psm2Connector& operator=(const Psm2Connector&) = delete;

    // A call that is left behind keeps its endpoint open until the process ends.
    ~Psm2Connector() {
        if (call_->finished) {
            thread_.join();
            return;
        }
        const sched_param none{};
        ::pthread_setschedparam(thread_.native_handle(), SCHED_IDLE, &none);
        thread_.detach();
        (void)call_.release();
    }

    const Call& call() const { return *call_; }

  private:
    explicit Psm2Connector(std::unique_ptr<Call> call)
        : call_(std::move(call)), thread_(run, std::ref(*call_)) {}

    static void run(Call& call) {
        call.endpoint->calls().ep_connect(
            call.endpoint->handle(), static_cast<int>(call.ids.size()), call.ids.data(), nullptr,
            call.errors.data(), call.addresses.data(), call.timeout.count());
        call.finished = true;
        ::eventfd_write(call.event.get(), 1);
    }

    std::unique_ptr<Call> call_;
    std::thread thread_;
};

}  // namespace berth::transport

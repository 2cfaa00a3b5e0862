// Runs psm2_ep_connect on a thread of its own.
//
// That call returns only once the peers have answered, and a peer that is computing does not. It
// cannot be given a short timeout and repeated either: libpsm2 aborts on the second try. So it runs
// here, while the owner keeps its deadlines and serves its other transports. It holds libpsm2's
// lock and drives the endpoint meanwhile, so the owner must not call libpsm2 until finished().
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
    struct Batch {
        std::vector<int> ranks;
        std::vector<psm2_epid_t> ids;
        std::vector<psm2_error_t> errors;
        std::vector<psm2_epaddr_t> addresses;
        std::atomic<bool> finished = false;
        Fd event{::eventfd(0, EFD_CLOEXEC)};
    };

    Psm2Connector(std::shared_ptr<Psm2Endpoint> endpoint, std::shared_ptr<Batch> batch)
        : batch_(std::move(batch)) {
        batch_->errors.assign(batch_->ids.size(), PSM2_EPID_UNKNOWN);
        batch_->addresses.assign(batch_->ids.size(), nullptr);
        const SignalsHeld inherited;
        thread_ = std::thread([endpoint = std::move(endpoint), work = batch_] {
            endpoint->calls().ep_connect(endpoint->handle(), static_cast<int>(work->ids.size()),
                                         work->ids.data(), nullptr, work->errors.data(),
                                         work->addresses.data(), 0);
            work->finished = true;
            ::eventfd_write(work->event.get(), 1);
        });
    }
    Psm2Connector(const Psm2Connector&) = delete;
    Psm2Connector& operator=(const Psm2Connector&) = delete;

    // A call to a dead peer never returns. Its thread then keeps the endpoint, and idle time only.
    ~Psm2Connector() {
        if (finished()) {
            thread_.join();
            return;
        }
        const sched_param none{};
        ::pthread_setschedparam(thread_.native_handle(), SCHED_IDLE, &none);
        thread_.detach();
    }

    bool finished() const { return batch_->finished; }
    const Batch& batch() const { return *batch_; }

  private:
    std::shared_ptr<Batch> batch_;
    std::thread thread_;
};

}  // namespace berth::transport

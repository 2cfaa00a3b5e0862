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
#include <vector>

#include "common/fd.hpp"
#include "transport/psm2/library.hpp"
#include "transport/signals.hpp"

namespace berth::transport {

class Psm2Connector {
  public:
    std::vector<int> ranks;
    std::vector<psm2_epid_t> ids;
    // The results.
    std::vector<psm2_error_t> errors;
    std::vector<psm2_epaddr_t> addresses;

    explicit Psm2Connector(Psm2Endpoint& endpoint) : endpoint_(endpoint) {}
    Psm2Connector(const Psm2Connector&) = delete;
    Psm2Connector& operator=(const Psm2Connector&) = delete;

    // A call to a dead peer never returns, and goes on writing to posted buffers. Cancelling the
    // thread is the only way to stop it, and leaves the endpoint locked for good.
    ~Psm2Connector() {
        if (!started_) return;
        if (!finished()) ::pthread_cancel(thread_);
        ::pthread_join(thread_, nullptr);
        if (!finished()) endpoint_.never_close();
    }

    // False if the process can have no more threads or descriptors.
    bool start() {
        errors.assign(ids.size(), PSM2_EPID_UNKNOWN);
        addresses.assign(ids.size(), nullptr);
        const SignalsHeld inherited;
        started_ = event_ && ::pthread_create(&thread_, nullptr, run, this) == 0;
        return started_;
    }

    bool finished() const { return finished_; }
    // Readable once it has.
    int fd() const { return event_.get(); }

  private:
    static void* run(void* argument) {
        Psm2Connector& self = *static_cast<Psm2Connector*>(argument);
        const auto connect = self.endpoint_.calls().ep_connect;
        psm2_ep_t endpoint = self.endpoint_.handle();
        const auto count = static_cast<int>(self.ids.size());
        const psm2_epid_t* wanted = self.ids.data();
        psm2_error_t* outcomes = self.errors.data();
        psm2_epaddr_t* found = self.addresses.data();
        // libpsm2 spins with no cancellation point. No C++ call may run while this holds.
        ::pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);
        connect(endpoint, count, wanted, nullptr, outcomes, found, 0);
        ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
        self.finished_ = true;
        ::eventfd_write(self.fd(), 1);
        return nullptr;
    }

    Psm2Endpoint& endpoint_;
    Fd event_{::eventfd(0, EFD_CLOEXEC)};
    pthread_t thread_{};
    bool started_ = false;
    std::atomic<bool> finished_ = false;
};

}  // namespace berth::transport

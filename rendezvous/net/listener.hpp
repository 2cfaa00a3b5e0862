// Accepts links. Its owner hears only of peers that have proved that they know the secret.
//
// The first callers are answered on the owner's loop. If many come, threads take over the
// handshakes, and hand each link to that loop once it is ready.
#pragma once

#include <map>

#include "rendezvous/net/link.hpp"

namespace berth {

// Further callers wait in the kernel's backlog. A quarter of the usual limit on descriptors.
inline constexpr size_t kMaxPendingHandshakes = 256;

// Fewer callers take less time than starting threads would save.
inline constexpr size_t kCallersBeforeThreads = 64;
// With these, the owner's own work for each link is the greater part.
inline constexpr size_t kHandshakeThreads = 4;

class Listener {
  public:
    // Must keep the link and set its handlers. It may destroy the listener.
    using OnLink = std::function<void(LinkPtr)>;

    // An empty `address` means every address of this host.
    static Result<std::unique_ptr<Listener>> open(Loop& loop, const Secret& secret, PortRange ports,
                                                  OnLink on_link, const std::string& address = "");

    ~Listener();

    uint16_t port() const { return local_host_port(socket_.get()).port; }

  private:
    class Worker;
    Listener(Loop& loop, const Secret& secret, Fd socket, OnLink on_link, size_t most_pending);
    void start_workers();
    Result<> resume();
    void accept();
    void pause();
    LinkPtr settle(uint64_t number);

    Loop& loop_;
    Secret secret_;
    Fd socket_;
    OnLink on_link_;
    Watch watch_;
    Timer pause_;
    std::map<uint64_t, LinkPtr> pending_;  // By order of arrival.
    uint64_t arrivals_ = 0;
    size_t most_pending_;
    bool may_start_workers_ = false;
    std::vector<std::unique_ptr<Worker>> workers_;  // While there are any, only they accept.
};

}  // namespace berth

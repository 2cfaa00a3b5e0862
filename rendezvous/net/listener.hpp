// Accepts links. Its owner hears only of peers that have proved that they know the secret.
#pragma once

#include <map>

#include "rendezvous/net/link.hpp"

namespace berth {

// Further callers wait in the kernel's backlog. A quarter of the usual limit on descriptors.
inline constexpr size_t kMaxPendingHandshakes = 256;

class Listener {
  public:
    // Must keep the link and set its handlers. It may destroy the listener.
    using OnLink = std::function<void(LinkPtr)>;

    // An empty `address` means every address of this host.
    static Result<std::unique_ptr<Listener>> open(Loop& loop, const Secret& secret, PortRange ports,
                                                  OnLink on_link, const std::string& address = "");

    uint16_t port() const { return local_host_port(socket_.get()).port; }

  private:
    Listener(Loop& loop, const Secret& secret, Fd socket, OnLink on_link);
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
};

}  // namespace berth

// The message channel: cuts short messages into packets and joins them again, and announces long
// ones, all in the order sent.
#pragma once

#include "transport/inbox.hpp"
#include "transport/verbs/transfers.hpp"

namespace berth::transport::verbs {

class Messages {
  public:
    // `carrier` is asked to fetch what is announced to the inbox.
    Messages(const Tuning& tuning, Pool& pool, Outbox& outbox, Connections& connections,
             Transfers& transfers, Inbox& inbox, Transport& carrier)
        : tuning_(tuning),
          pool_(pool),
          outbox_(outbox),
          connections_(connections),
          transfers_(transfers),
          inbox_(inbox),
          carrier_(carrier) {}

    static void queue(Peer& peer, MessageRequest& send);

    // Sends as far as there is room. A send finishes once its last packet has left, so that it does
    // not depend on the caller's coming back.
    void pump(Peer& peer);

    // Copies a short message into the channel, unless it would have to wait. It keeps no request.
    bool send_at_once(Peer& peer, MessageRequest& send);

    // The channel's next packet. False if the inbox is full, and it must be offered again.
    bool take(Peer& peer, Type type, Bytes body);

    void abandon(Peer& peer);

  private:
    void pack(Peer& peer, MessageRequest& send);
    bool take_opening(Peer& peer, const Extras& extras, Bytes body);
    bool take_more(Peer& peer, Bytes body);

    const Tuning& tuning_;
    Pool& pool_;
    Outbox& outbox_;
    Connections& connections_;
    Transfers& transfers_;
    Inbox& inbox_;
    Transport& carrier_;
};

}  // namespace berth::transport::verbs

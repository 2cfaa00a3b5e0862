// Carries an agent's mail. Mail for a member of the same step follows the tree. All other mail
// goes to the hub, and so does mail whose next hop has left, since the hub has a link to everyone.
// An agent thus has at most kRadix + 2 links, and any member may leave at any time.
#pragma once

#include "pmi_server/protocol/messages.hpp"
#include "rendezvous/net/listener.hpp"

namespace berth::pmi {

class Router {
  public:
    Router(Loop& loop, LinkPtr srun, Address self, const Secret& secret);

    Mailbox& mail() { return mail_; }

    // Awaits the parent's call, on the address by which this node reaches srun.
    Result<HostPort> listen(PortRange ports);

    // For the link to srun, and every link that is yet to be made.
    void tolerate_silence(std::chrono::seconds limit);

    // Calls the children and passes `start` on to them.
    void call_children(const Start& start);

    void route(const Message& message);

    // Calls `done` once no neighbour can send anything more this way.
    void leave_tree(Task done);

  private:
    void transmit(const Header& header, Message message);
    void adopt(int member, const LinkPtr& link);
    void close_link_to(int member);
    void forget(int member);

    Loop& loop_;
    LinkPtr srun_;
    Secret secret_;
    std::chrono::seconds silence_limit_ = kDefaultSilenceLimit;
    Mailbox mail_;
    std::unique_ptr<Listener> listener_;
    std::map<int, LinkPtr> neighbours_;
    std::vector<Message> to_self_;
    Timer self_delivery_;
    bool leaving_ = false;
    Task on_alone_;
};

}  // namespace berth::pmi

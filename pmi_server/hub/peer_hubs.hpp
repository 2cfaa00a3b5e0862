// How the sruns of one job find each other, for published names, connects and spawns.
//
// Each writes a contact file, with its port and a secret, in a folder that only the user can read,
// and then connects to everyone whose file it finds. Of two that do so at once, at least one sees
// the other. A step joins only when it first needs to.
//
// The file's name has the latest version that its hub speaks, since earlier releases refuse a file
// with more in it. A caller that finds a version there says hello first, in the latest that both
// speak. In every other case a hub waits for the other's hello, and answers in that version.
#pragma once

#include <list>

#include "pmi_server/protocol/versions.hpp"
#include "rendezvous/net/listener.hpp"

namespace berth::pmi {

// The folder of this job's contact files. It is under BERTH_MEETING_DIR, or else /tmp.
std::string contact_folder(const Environment& environment, uint32_t job);

class PeerHubs {
  public:
    struct Setup {
        std::string folder;
        bool other_hosts = false;  // The folder is shared with other hosts.
        PortRange ports;
        std::function<void(const Message&)> on_message;
        std::function<void(StepId)> on_joined, on_gone;
        std::function<void(const std::string&)> say;
    };
    PeerHubs(Loop& loop, Address self, Setup setup);
    PeerHubs(const PeerHubs&) = delete;
    ~PeerHubs() { remove_contact(); }

    // Calls `done` once all who were there first are connected. If the folder cannot be used, the
    // user is told, and the step stays alone.
    void join(const Layout& own, Task done);
    void leave(Task done);

    bool is_open() const { return listener_ != nullptr; }
    const std::string& folder() const { return setup_.folder; }

    // Null for a step that is unknown.
    const Layout* layout_of(StepId step) const;
    std::vector<StepId> present() const;

    // False if the step is unknown, has gone, or is of a version that lacks the message.
    bool send(StepId step, const Message& message);

  private:
    struct Peer {
        LinkPtr link;
        std::optional<StepId> step;  // Once it has introduced itself.
        bool called = false;         // By this hub, which waits for its hello.
        bool greeted = false;
    };
    struct KnownPeer {
        Layout layout;
        Translator translator;
    };
    using Peers = std::list<Peer>;

    Result<> write_contact();
    void remove_contact();
    void connect_to_all();
    Peers::iterator adopt(const LinkPtr& link, bool called);
    void greet(Peer& peer, uint32_t version);
    void hear(Peers::iterator peer, const Message& message);
    void drop(Peers::iterator peer);
    void complete_joins();
    Link* link_to(StepId step) const;

    Loop& loop_;
    Address self_;
    Setup setup_;
    std::optional<Layout> own_;  // From join() on.
    std::string contact_path_;
    std::unique_ptr<Listener> listener_;
    Peers peers_;
    std::map<StepId, KnownPeer> known_;
    std::vector<Task> joining_;
    Task on_left_;
};

}  // namespace berth::pmi

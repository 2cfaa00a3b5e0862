// How the sruns of one job find each other, for published names, connects and spawns.
//
// Each leaves a card, with its port and a secret, in a folder that only the user can read, and then
// calls everyone whose card it finds. Of two that do so at once, at least one sees the other. A
// step comes to the meeting only when it first needs to.
#pragma once

#include <list>

#include "pmi_server/protocol/messages.hpp"
#include "rendezvous/net/listener.hpp"

namespace berth::pmi {

// The folder where this job's steps meet. It is under BERTH_MEETING_DIR, or else /tmp.
std::string meeting_folder(const Environment& environment, uint32_t job);

class Meeting {
  public:
    struct Setup {
        std::string folder;
        bool other_hosts = false;  // The folder is shared with other hosts.
        PortRange ports;
        std::function<void(const Message&)> on_message;
        std::function<void(StepId)> on_met, on_gone;
        std::function<void(const std::string&)> say;
    };
    Meeting(Loop& loop, Address self, Setup setup);
    Meeting(const Meeting&) = delete;
    ~Meeting() { withdraw_card(); }

    // Calls `done` once all who were there first have been met. If the meeting cannot be joined,
    // the user is told, and the step stays alone.
    void join(const Layout& own, Task done);
    void leave(Task done);

    bool is_open() const { return listener_ != nullptr; }
    const std::string& folder() const { return setup_.folder; }

    // These are null for a step that is unknown, and the link also for one that has gone.
    const Layout* layout_of(StepId step) const;
    Link* link_to(StepId step) const;
    std::vector<StepId> present() const;

  private:
    struct Guest {
        LinkPtr link;
        std::optional<StepId> step;  // Once it has introduced itself.
        bool called = false;         // By this hub, which waits for its introduction.
    };
    using Guests = std::list<Guest>;

    Result<> leave_card();
    void withdraw_card();
    void call_everyone();
    void adopt(const LinkPtr& link, bool called);
    void hear(Guests::iterator guest, const Message& message);
    void drop(Guests::iterator guest);
    void settle();

    Loop& loop_;
    Address self_;
    Setup setup_;
    std::string introduction_;  // Empty until join().
    std::string card_path_;
    std::unique_ptr<Listener> listener_;
    Guests guests_;
    std::map<StepId, Layout> layouts_;
    std::vector<Task> joining_;
    Task on_left_;
};

}  // namespace berth::pmi

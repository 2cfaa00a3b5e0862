// srun's listener for one step. On a thread of its own it holds the vote, and then runs the PMI
// hub if the step uses Berth's PMI.
#pragma once

#include <thread>

#include "pmi_server/hub.hpp"
#include "rendezvous/net/listener.hpp"
#include "rendezvous/vote/tally.hpp"

namespace berth::spank {

class Session {
  public:
    // Starts no thread yet, because srun still has to fork.
    static Result<std::unique_ptr<Session>> open(PortRange ports);
    ~Session() { finish(); }

    uint16_t port() const { return listener_->port(); }
    const Secret& secret() const { return secret_; }

    // The session fills in the hub's secret and callbacks.
    void start(vote::TallySetup tally, pmi::HubSetup hub);

    struct Ending {
        bool heard_anyone = false;
        std::optional<int> exit_code;  // That srun must exit with.
    };
    Ending finish();

  private:
    struct Caller {
        LinkPtr link;
        std::optional<int> member;
        std::optional<Offers> offers;  // Known from its first ballot.
    };

    Session(std::unique_ptr<Loop> loop, const Secret& secret)
        : loop_(std::move(loop)), secret_(secret) {}
    void greet(LinkPtr link);
    void hear(Link* link, Message message);
    void hear_ballot(Caller& caller, std::string_view body);
    void lose(Link* link, const Error& why);
    void apply(const vote::Effects& effects);
    void start_hub();
    void kill_step(int exit_code);

    std::unique_ptr<Loop> loop_;
    Secret secret_;
    std::unique_ptr<Listener> listener_;
    std::map<Link*, Caller> callers_;
    std::map<int, LinkPtr> members_;
    std::optional<vote::Tally> tally_;
    std::map<vote::Alarm, Timer> alarms_;
    pmi::HubSetup hub_setup_;
    std::unique_ptr<pmi::Hub> hub_;
    std::optional<int> exit_code_;
    bool finishing_ = false;
    std::thread thread_;
};

}  // namespace berth::spank

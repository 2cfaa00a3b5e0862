// One step's agent on one node: it carries the vote, and then serves PMI if the step wants that.
#pragma once

#include "common/packet.hpp"
#include "pmi_server/service.hpp"
#include "rendezvous/vote/agent_protocol.hpp"

namespace berth::agent {

class Agent {
  public:
    Agent(Loop& loop, Fd keeper) : loop_(loop), keeper_(std::move(keeper)) {}

    // Until the keeper closes its socket.
    Result<> run();

  private:
    void hear_keeper();
    Result<> obey(Packet packet);
    Result<> call(const Call& call);
    void hear_srun(Message message);
    void lose_srun(const Error& why);
    Result<std::unique_ptr<pmi::Service>> start_service(Serve serve);
    void attach(const Attach& task, Fd reply);
    void shut_down();

    Loop& loop_;
    Fd keeper_;
    Watch watch_;
    Secret secret_;
    LinkPtr srun_;
    std::optional<Error> srun_lost_;
    std::vector<Message> early_;  // For the service, from before it started.
    std::string scratch_;
    Result<std::unique_ptr<pmi::Service>> service_ = fail("the PMI server has not started");
};

}  // namespace berth::agent

// Tells agents how long the job has left. Only the controller knows, since a limit can be changed,
// and it may be slow to answer, so a thread asks it.
#pragma once

#include <thread>

#include "pmi_server/protocol/messages.hpp"
#include "rendezvous/net/loop.hpp"

namespace berth::pmi {

class TimeLeft {
  public:
    TimeLeft(Loop& loop, Mailbox& mail, uint32_t job);

  private:
    void ask_slurm();
    void answer(long seconds);

    Loop& loop_;
    Mailbox& mail_;
    uint32_t job_;
    std::vector<Header> requests_;  // Each client waits for its answer, so there are few.
    std::shared_ptr<bool> alive_ = std::make_shared<bool>();
    std::jthread asker_;
};

}  // namespace berth::pmi

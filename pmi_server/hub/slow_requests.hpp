// Answers the requests that may block for long, each kind on a thread of its own: how long the job
// has left, which only the controller knows, and text for srun's output, which may be a full pipe.
#pragma once

#include <mutex>

#include "common/io_thread.hpp"
#include "pmi_server/protocol/messages.hpp"
#include "rendezvous/net/loop.hpp"

namespace berth::pmi {

class SlowRequests {
  public:
    SlowRequests(Loop& loop, Mailbox& mail, uint32_t job);
    // Waits only for text, and briefly, so that srun can exit.
    ~SlowRequests();

  private:
    // How a thread reaches the loop, for as long as there is one.
    struct WayBack {
        std::mutex mutex;
        Loop* loop = nullptr;
    };

    void run(IoThread& thread, std::function<Reply()> work, const OnReply& done);

    std::shared_ptr<WayBack> way_back_ = std::make_shared<WayBack>();
    IoThread controller_{"the controller", {}};
    IoThread output_{"srun's output", std::chrono::seconds(2)};
    std::vector<Header> asking_time_;
};

}  // namespace berth::pmi

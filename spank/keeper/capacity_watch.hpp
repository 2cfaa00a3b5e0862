// Tells a step that waits for capacity when to look at the ledger again:
//
// - when another keeper wakes it;
// - when the driver has more contexts free, if the ledger alone would have let it in;
// - now and then, for a holder that has ended with no keeper to say so. The more there are that
//   wait, the less often each does that.
#pragma once

#include "rendezvous/net/loop.hpp"
#include "reservation/ledger/wakeups.hpp"
#include "spank/keeper/node_storage.hpp"

namespace berth::keeper {

class CapacityWatch {
  public:
    enum class Waiter { vote, launches };

    CapacityWatch(Loop& loop, const Step& step, IoThread& state, NodeStorage& storage)
        : loop_(loop), step_(step), state_(state), storage_(storage) {}

    // `look` is called at each such time, until leave(). Both may be called again and again.
    void enter(Waiter waiter, Task look);
    void leave(Waiter waiter);

  private:
    void look();
    void watch_driver(std::chrono::milliseconds pause);

    Loop& loop_;
    const Step& step_;
    IoThread& state_;
    NodeStorage& storage_;
    std::map<Waiter, Task> looks_;
    std::shared_ptr<WakePipe> pipe_;
    Watch watch_;
    Timer next_look_, driver_;
};

}  // namespace berth::keeper

#include "transport/verbs/retransmit_thread.hpp"

#include "transport/signals.hpp"

namespace berth::transport::verbs {
namespace {

constexpr Time kAbsence = std::chrono::milliseconds(500);

}  // namespace

RetransmitThread::RetransmitThread(std::function<Time()> retransmit)
    : retransmit_(std::move(retransmit)) {
    // The thread inherits the mask, and so takes none of the program's signals.
    const SignalsHeld held;
    thread_ = std::thread([this] { run(); });
}

RetransmitThread::~RetransmitThread() {
    {
        const std::lock_guard sleep(sleep_mutex_);
        ending_ = true;
    }
    changed_.notify_one();
    thread_.join();
}

void RetransmitThread::start_watching() {
    const std::lock_guard sleep(sleep_mutex_);
    watching_ = true;
    changed_.notify_one();
}

void RetransmitThread::run() {
    Time pause = kAbsence;
    while (true) {
        std::unique_lock sleep(sleep_mutex_);
        changed_.wait(sleep, [&] { return ending_ || watching_; });
        const uint64_t calls = calls_;
        if (changed_.wait_for(sleep, std::exchange(pause, kAbsence), [&] { return ending_; }))
            return;
        sleep.unlock();
        if (calls_ != calls) continue;

        const std::lock_guard engine(engine_mutex_);
        const Time next = retransmit_();
        if (next == kNever) {
            watching_ = false;
        } else {
            pause = next;
        }
    }
}

}  // namespace berth::transport::verbs

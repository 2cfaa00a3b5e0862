#include "transport/verbs/rescuer.hpp"

#include "transport/signals.hpp"

namespace berth::transport::verbs {
namespace {

constexpr Time kAbsence = std::chrono::milliseconds(500);

}  // namespace

Rescuer::Rescuer(std::function<Time()> rescue) : rescue_(std::move(rescue)) {
    // The thread inherits the mask, and so takes none of the program's signals.
    const SignalsHeld held;
    thread_ = std::thread([this] { run(); });
}

Rescuer::~Rescuer() {
    {
        const std::lock_guard sleep(sleep_mutex_);
        ending_ = true;
    }
    changed_.notify_one();
    thread_.join();
}

void Rescuer::start_watching() {
    const std::lock_guard sleep(sleep_mutex_);
    watching_ = true;
    changed_.notify_one();
}

void Rescuer::run() {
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
        const Time next = rescue_();
        if (next == kNever) {
            watching_ = false;
        } else {
            pause = next;
        }
    }
}

}  // namespace berth::transport::verbs

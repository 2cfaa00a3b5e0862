#include "spank/keeper/capacity_watch.hpp"

#include <algorithm>
#include <array>
#include <random>

#include "spank/keeper/warn.hpp"

namespace berth::keeper {
namespace {

// A process closes its contexts just after its keeper has seen it go, so the first look is soon.
constexpr std::chrono::milliseconds kFirstPause{20};
constexpr std::chrono::milliseconds kLongestDriverPause{250};

// Together, a node's waiters look about twice a second without being woken.
constexpr std::chrono::milliseconds kPausePerWaiter{500};
constexpr std::chrono::milliseconds kLongestPause{30'000};

}  // namespace

void CapacityWatch::enter(Waiter waiter, Task its_look) {
    const bool is_first = looks_.empty();
    if (!looks_.insert_or_assign(waiter, std::move(its_look)).second) return;
    // Something may have come free before the pipe was there.
    next_look_ = Timer(loop_, kFirstPause, [this] { look(); });
    if (!is_first) return;
    auto watch = state_
                     .call([folder = ledger_folder(step_.policy), job = step_.facts.job,
                            step = step_.facts.step] { return make_wake_pipe(folder, job, step); })
                     .and_then([this](WakePipe&& pipe) {
                         pipe_ = std::make_shared<WakePipe>(std::move(pipe));
                         return Watch::start(loop_, pipe_->fd.get(), [this] { look(); });
                     });
    warn_on_failure(watch, fmt::format("step {} may wait longer than it must", step_.name()));
    if (watch) watch_ = std::move(*watch);
}

void CapacityWatch::leave(Waiter waiter) {
    if (looks_.erase(waiter) == 0 || !looks_.empty()) return;
    watch_.cancel();
    next_look_.cancel();
    driver_.cancel();
    if (pipe_) state_.finish([pipe = std::exchange(pipe_, {})] { ::unlink(pipe->path.c_str()); });
    storage_.wake_next();
}

void CapacityWatch::look() {
    std::array<char, 64> calls;
    while (pipe_ && ::read(pipe_->fd.get(), calls.data(), calls.size()) > 0) {
    }
    for (const auto& [waiter, its_look] : std::map(looks_)) its_look();
    if (looks_.empty()) return;
    storage_.wake_next(pipe_ ? pipe_->path : "");

    const Queue queue = storage_.queue();
    const auto pause = kPausePerWaiter * std::max<int64_t>(std::ssize(queue), 1);
    // Those that came together should not look together.
    const auto percent = 50 + std::random_device()() % 100;
    next_look_ = Timer(loop_, std::min(pause, kLongestPause) * percent / 100, [this] { look(); });
    const auto place = queue.find({step_.facts.job, step_.facts.step});
    driver_.cancel();
    if (place == queue.end() || place->second.has_room) watch_driver(kFirstPause);
}

void CapacityWatch::watch_driver(std::chrono::milliseconds pause) {
    driver_ = Timer(loop_, pause, [this, pause] {
        const auto now = state_.call([] { return read_device_states(); });
        for (const Device& device : now.value_or(std::vector<Device>{})) {
            const Device* before = device.hfi ? step_.inventory.find_hfi(device.unit) : nullptr;
            if (before != nullptr && device.free > before->free) return look();
        }
        watch_driver(std::min(2 * pause, kLongestDriverPause));
    });
}

}  // namespace berth::keeper

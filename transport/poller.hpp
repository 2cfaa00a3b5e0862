// What is known of a caller that polls in a loop of its own, and how it is to rest while others
// need its CPU. It does no I/O and reads no clock.
#pragma once

#include <chrono>
#include <cstdint>

namespace berth::transport {

using Clock = std::chrono::steady_clock;

class Poller {
  public:
    struct Host {
        // A caller that takes longer for each poll does something else between them, and must not
        // be put to sleep.
        Clock::duration longest_idle_poll{};
        int ranks_per_cpu = 1;
    };

    enum class Awaits {
        kMessage,        // That ends a nap.
        kRoomOnNetwork,  // A transport has refused its send.
        kRoomInMailbox,  // Shared memory has, and room there ends no nap.
        kSomethingElse,  // It must never nap.
    };

    // With neither, it goes on polling.
    struct Rest {
        bool yields = false;
        Clock::duration nap{};
    };

    Poller() = default;
    explicit Poller(const Host& host) : host_(host) {}

    void note_activity() {
        vain_polls_ = 0;
        next_look_ = kFirstLook;
    }
    // Says whether it is time for a look, which is begin_look(), perhaps a rest, and end_look().
    bool note_vain_poll() { return ++vain_polls_ >= next_look_; }

    // False at the first look of a wait, which only starts the clock.
    bool begin_look(Clock::time_point now);
    Rest choose_rest(Clock::time_point now, Awaits awaits);
    void end_look(Clock::time_point now, bool is_crowded);

    // Zero if it is not polling.
    Clock::duration polled_in_vain(Clock::time_point now) const;

  private:
    static constexpr uint32_t kFirstLook = 4;

    uint32_t vain_polls_ = 0;  // Since anything happened. The next four are counted in these.
    uint32_t next_look_ = kFirstLook;
    uint32_t looked_at_ = 0;
    uint32_t next_nap_ = 0;
    uint32_t polls_per_nap_ = 0;
    Clock::time_point last_look_;
    Clock::time_point idle_since_;
    Clock::duration polled_since_nap_{};
    bool has_rested_ = false;  // At the last look.
    Host host_;
};

}  // namespace berth::transport

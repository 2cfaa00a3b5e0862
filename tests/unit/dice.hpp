// Random choices that a seed repeats, with any standard library.
#pragma once

#include <optional>
#include <random>

namespace berth {

class Dice {
  public:
    explicit Dice(unsigned seed) : engine_(seed) {}
    int between(int least, int most) {
        return least + static_cast<int>(engine_() % (most - least + 1));
    }
    bool one_in(int n) { return between(1, n) == 1; }
    std::optional<int> sometimes(int least, int most) {
        return one_in(6) ? std::optional(between(least, most)) : std::nullopt;
    }

  private:
    std::minstd_rand engine_;
};

}  // namespace berth

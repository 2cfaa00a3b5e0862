#include "pmi_server/hub/time_left.hpp"

#include <dlfcn.h>

#include <algorithm>

namespace berth::pmi {
namespace {

// Negative if it is not known. srun has libslurm loaded, which keeps an answer for a minute.
long seconds_left(uint32_t job) {
    const auto ask =
        reinterpret_cast<long (*)(uint32_t)>(dlsym(RTLD_DEFAULT, "slurm_get_rem_time"));
    return ask == nullptr ? -1 : ask(job);
}

}  // namespace

TimeLeft::TimeLeft(Loop& loop, Mailbox& mail, uint32_t job) : loop_(loop), mail_(mail), job_(job) {
    mail.on<FindTimeLeft>([this](const Header& request, FindTimeLeft) {
        requests_.push_back(request);
        if (requests_.size() == 1) ask_slurm();
    });
}

void TimeLeft::ask_slurm() {
    asker_ = std::jthread([this, alive = std::weak_ptr(alive_)] {
        loop_.post([this, alive, seconds = seconds_left(job_)] {
            if (!alive.expired()) answer(seconds);
        });
    });
}

void TimeLeft::answer(long seconds) {
    const auto capped = static_cast<uint32_t>(std::min<long>(seconds, UINT32_MAX));
    const Reply reply =
        seconds < 0 ? Reply{Status::unreachable} : Reply{Status::ok, encode(capped)};
    for (const Header& request : std::exchange(requests_, {})) mail_.answer(request, reply);
}

}  // namespace berth::pmi

#include "pmi_server/hub/slow_requests.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "common/file.hpp"

namespace berth::pmi {
namespace {

// srun has libslurm loaded, which keeps an answer for a minute.
Reply seconds_left(uint32_t job) {
    const auto ask =
        reinterpret_cast<long (*)(uint32_t)>(dlsym(RTLD_DEFAULT, "slurm_get_rem_time"));
    const long seconds = ask == nullptr ? -1 : ask(job);
    if (seconds < 0) return {Status::unreachable};
    return {Status::ok, encode(static_cast<uint32_t>(std::min<long>(seconds, UINT32_MAX)))};
}

Reply write_out(const Log& log) {
    const auto written = write_all(log.to_output ? STDOUT_FILENO : STDERR_FILENO, log.text);
    return {written ? Status::ok : Status::unreachable};
}

}  // namespace

SlowRequests::SlowRequests(Loop& loop, Mailbox& mail, uint32_t job) {
    way_back_->loop = &loop;
    mail.on<FindTimeLeft>([this, &mail, job](const Header& request, FindTimeLeft) {
        asking_time_.push_back(request);
        if (asking_time_.size() > 1) return;
        run(
            controller_, [job] { return seconds_left(job); },
            [this, &mail](const Reply& reply) {
                for (const Header& asker : std::exchange(asking_time_, {}))
                    mail.answer(asker, reply);
            });
    });
    mail.on<Log>([this, &mail](const Header& request, Log log) {
        run(
            output_, [log = std::move(log)] { return write_out(log); },
            [&mail, request](const Reply& reply) { mail.answer(request, reply); });
    });
}

SlowRequests::~SlowRequests() {
    output_.drain();
    const std::lock_guard lock(way_back_->mutex);
    way_back_->loop = nullptr;
}

void SlowRequests::run(IoThread& thread, std::function<Reply()> work, const OnReply& done) {
    const bool started = thread.start([way = way_back_, work = std::move(work), done] {
        const Reply reply = work();
        const std::lock_guard lock(way->mutex);
        if (way->loop == nullptr) return;
        way->loop->post([way, done, reply] {
            if (way->loop != nullptr) done(reply);
        });
    });
    if (!started) done({Status::no_room});
}

}  // namespace berth::pmi

#include "reservation/ledger/wakeups.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <random>

#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/ledger/ledger.hpp"

namespace berth {
namespace {

// False if it has gone, or has not answered the last call, as one that is stopped.
bool wake(const std::string& path) {
    const Fd pipe(::open(path.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC | O_NOFOLLOW));
    if (!pipe && errno == ENXIO) ::unlink(path.c_str());
    int unread = 0;
    return pipe && ::ioctl(pipe.get(), FIONREAD, &unread) == 0 && unread == 0 &&
           write_all(pipe.get(), "!");
}

}  // namespace

Result<WakePipe> make_wake_pipe(const std::string& folder, uint32_t job, uint32_t step) {
    if (const auto made = prepare_state_folder(folder + "/waiters"); !made) return pass_on(made);
    const std::string name = fmt::format("{}.{}.{}", job, step, std::random_device()());
    // It gets its name only once it has a reader, or it would be taken for a dead waiter's.
    const std::string draft = fmt::format("{}/waiters/new.{}", folder, name);
    WakePipe pipe{.path = fmt::format("{}/waiters/{}", folder, name)};
    if (::mkfifo(draft.c_str(), 0600) == 0)
        pipe.fd.reset(::open(draft.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
    if (!pipe.fd || ::rename(draft.c_str(), pipe.path.c_str()) != 0)
        return fail_errno("cannot make {}", pipe.path);
    return pipe;
}

void wake_next(const std::string& folder, const Holdings& holdings, const Resources& capacity,
               const std::string& after) {
    std::multimap<JobAndStep, std::string> pipes;
    for (const std::string& name :
         list_folder(folder + "/waiters").value_or(std::vector<std::string>{})) {
        const auto parts = split(name, ".");
        const auto job = parts.size() == 3 ? parse_number<uint32_t>(parts[0]) : std::nullopt;
        if (!job) continue;
        pipes.emplace(JobAndStep{*job, parse_number<uint32_t>(parts[1]).value_or(0)},
                      fmt::format("{}/waiters/{}", folder, name));
    }
    if (pipes.empty()) return;
    const Queue queue =
        queue_in(holdings, capacity, [&](JobAndStep id) { return !pipes.contains(id); });
    std::vector<std::tuple<int64_t, std::string, bool>> waiters;
    for (const auto& [id, path] : pipes) {
        // One that waits for more than it holds already has no place, and may always look.
        const Place place = queue.contains(id) ? queue.at(id) : Place{INT64_MAX, true};
        waiters.emplace_back(place.queued_ms, path, place.has_room);
    }
    std::sort(waiters.begin(), waiters.end());
    bool is_past = after.empty();
    for (const auto& [queued_ms, path, has_room] : waiters) {
        if (is_past && has_room && wake(path)) return;
        is_past |= path == after;
    }
}

}  // namespace berth

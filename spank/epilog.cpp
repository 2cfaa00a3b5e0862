#include "spank/epilog.hpp"

#include "common/packet.hpp"
#include "common/subprocess.hpp"
#include "spank/programs.hpp"

namespace berth::spank {
namespace {

// An epilog that outlasts PrologEpilogTimeout drains the node, and that may be one second. The wait
// only lets the next job find the promise gone. If it does not, it asks the controller.
constexpr std::chrono::milliseconds kEpilogWait{250};

}  // namespace

Result<> end_job(const slurm::Handle& slurm, const std::vector<std::string>& words) {
    const auto keeper = find_keeper();
    if (!keeper) return pass_on(keeper);
    auto sockets = packet_pair();
    if (!sockets) return pass_on(sockets);
    Helper helper{
        .argv = {*keeper, "epilog", std::to_string(slurm.job()), std::to_string(slurm.user())},
        .environment = helper_environment(),
        .fd = sockets->second.get(),
        .detached = true};
    helper.argv.insert(helper.argv.end(), words.begin(), words.end());
    if (const auto started = start_helper(helper); !started) return pass_on(started);
    sockets->second.reset();
    await_readable(sockets->first.get(), std::chrono::steady_clock::now() + kEpilogWait);
    return {};
}

}  // namespace berth::spank

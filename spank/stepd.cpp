#include "spank/stepd.hpp"

#include "common/packet.hpp"
#include "common/subprocess.hpp"
#include "rendezvous/vote/agent_protocol.hpp"
#include "spank/programs.hpp"
#include "spank/settings.hpp"

namespace berth::spank {
namespace {

// A hook that is still blocked UnkillableStepTimeout after a cancel drains the node. The keeper
// finishes by itself.
constexpr std::chrono::seconds kKeeperExitTimeout{2};

Result<Fd> spawn_keeper(const StepFacts& facts) {
    const auto program = find_keeper();
    if (!program) return pass_on(program);
    auto sockets = packet_pair();
    if (!sockets) return pass_on(sockets);
    auto& [ours, theirs] = *sockets;
    if (const auto sent = send_packet(ours.get(), kStep, encode(facts)); !sent)
        return pass_on(sent);
    // Detached, because Slurm signals and kills the descendants of slurmstepd as the step's own.
    const auto started =
        start_helper({.argv = {*program, "step", fmt::format("{}.{}", facts.job, facts.step)},
                      .environment = helper_environment(),
                      .fd = theirs.get(),
                      .detached = true});
    if (!started) return pass_on(started);
    return std::move(ours);
}

// After one failure slurmstepd stops writing, so a stuck keeper delays it only once.
void tell_keeper(uint16_t type, std::string_view body) {
    Result<Fd>& socket = keeper_socket();
    if (!socket) return;
    if (const auto sent = send_packet(socket->get(), type, body); !sent) socket = pass_on(sent);
}

}  // namespace

Result<Fd>& keeper_socket() {
    static Result<Fd> socket = fail("berth-keeper was not started");
    return socket;
}

Result<> start_keeper(const slurm::Handle& slurm) {
    auto facts = slurm.step_facts();
    if (!facts) return {};
    facts->policy = settings().words;
    facts->options = settings().options;
    keeper_socket() = spawn_keeper(*facts);
    if (!keeper_socket()) return pass_on(keeper_socket());
    return {};
}

void report_task_exit(const slurm::Handle& slurm) {
    tell_keeper(kTaskExited, encode(agent::TaskExit{slurm.task_index(), slurm.task_wait_status()}));
}

void stop_keeper() {
    tell_keeper(kStepEnded, {});
    if (!keeper_socket()) return;
    await_readable(keeper_socket()->get(), std::chrono::steady_clock::now() + kKeeperExitTimeout);
    keeper_socket() = fail("the step has ended");
}

}  // namespace berth::spank

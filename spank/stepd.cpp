#include "spank/stepd.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <thread>

#include "common/packet.hpp"
#include "common/subprocess.hpp"
#include "rendezvous/vote/agent_protocol.hpp"
#include "spank/exit_notice.hpp"
#include "spank/programs.hpp"
#include "spank/say.hpp"
#include "spank/settings.hpp"
#include "spank/step_shape.hpp"

namespace berth::spank {
namespace {

// A hook that is still blocked UnkillableStepTimeout after a cancel drains the node, and that may
// be one second. So slurmstepd waits for no answer, and only this long, once, for room in the
// socket.
constexpr std::chrono::milliseconds kSendTimeout{500};
// Enough for a message about each task. It is a limit, and takes no memory.
constexpr int kSendBufferBytes = 64 << 20;

StepRole step_role;
Fd exit_notice;  // Only under --berth-fabric.
int tasks_left = 0;

// The keeper decides the same, unless the controller has to name the job's partition.
StepRole role_of(const StepFacts& facts, const Invitation& invitation) {
    const SitePolicy& site = settings().policy;
    const auto partition = partition_in(facts.environment);
    const Policy policy = site.in(partition.value_or(""));
    const Options options =
        resolve_options(facts.options, users_environment(facts.environment)).value_or(Options{});
    const bool is_unsure = site.needs_proof(partition);
    const bool takes_part = votes(shape_of(facts, invitation), policy, options, invitation);
    return {.holds_tasks = is_unsure || takes_part || is_managed(policy, options),
            .may_vote = takes_part || site.depends_on_partition(),
            .has_exit_notice = options.fabric == true};
}

// A task prolog or epilog gets slurmstepd's copy of the step's environment.
void hide_secret(const slurm::Handle& slurm, const Environment& environment,
                 Invitation invitation) {
    const auto text = lookup(environment, kInvitationVariable);
    if (!text) return;
    invitation.secret.clear();
    slurm.change_environment(
        {}, {{kInvitationVariable, to_environment(invitation).at(kInvitationVariable)}});
}

Result<Fd> spawn_keeper(const StepFacts& facts) {
    const auto program = find_keeper();
    if (!program) return pass_on(program);
    auto sockets = packet_pair(kSendTimeout);
    if (!sockets) return pass_on(sockets);
    auto& [ours, theirs] = *sockets;
    // Without root the buffer stays as it is, which does for some hundred tasks.
    ::setsockopt(ours.get(), SOL_SOCKET, SO_SNDBUFFORCE, &kSendBufferBytes,
                 sizeof kSendBufferBytes);
    if (const auto sent = send_packet(ours.get(), kStep, encode(facts), exit_notice.get()); !sent)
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

// Until its tasks have ended, slurmstepd's stderr is the first one's. Both waits fit in
// kSendTimeout.
void say_exit_notice() {
    constexpr std::chrono::milliseconds kLongestDelayedAck{200};
    const std::string line = read_exit_notice(exit_notice.get());
    pollfd room{.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
    if (line.empty() || ::poll(&room, 1, (kSendTimeout - kLongestDelayedAck).count()) != 1 ||
        room.revents != POLLOUT) {
        return;
    }
    say({line});
    // If a task was killed, srun stops reading once it hears that the last has ended. Slurm's
    // socket holds a short write until the one before is acknowledged, and no hook can see when
    // that is.
    std::this_thread::sleep_for(kLongestDelayedAck);
}

}  // namespace

Result<Fd>& keeper_socket() {
    static Result<Fd> socket = fail("berth-keeper was not started");
    return socket;
}

const StepRole& role() {
    return step_role;
}

Result<> start_keeper(const slurm::Handle& slurm) {
    auto facts = slurm.step_facts();
    if (!facts) return {};
    facts->policy = settings().words;
    facts->options = settings().options;
    const Invitation invitation = invitation_in(facts->environment);
    step_role = role_of(*facts, invitation);
    tasks_left = facts->local_tasks;
    if (step_role.has_exit_notice)
        exit_notice = Fd(::memfd_create("berth-exit-notice", MFD_CLOEXEC));
    hide_secret(slurm, facts->environment, invitation);
    keeper_socket() = spawn_keeper(*facts);
    if (!keeper_socket()) return pass_on(keeper_socket());
    return {};
}

void report_task_exit(const slurm::Handle& slurm) {
    if (--tasks_left == 0 && exit_notice) say_exit_notice();
    if (!step_role.may_vote) return;
    tell_keeper(kTaskExited, encode(agent::TaskExit{slurm.task_index(), slurm.task_wait_status()}));
}

void stop_keeper() {
    tell_keeper(kStepEnded, {});
    keeper_socket() = fail("the step has ended");
}

}  // namespace berth::spank

#include "spank/keeper/voter.hpp"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "common/text.hpp"
#include "rendezvous/vote/agent_protocol.hpp"
#include "spank/programs.hpp"

namespace berth::keeper {
namespace {

// A PMI server first hands its ranks' data to srun.
std::chrono::seconds exit_timeout(const Step& step) {
    return std::chrono::seconds(step.pmi ? 10 : 3);
}

bool is_own_namespace(const Fd& other, const char* own) {
    struct stat theirs {
    }, ours{};
    return ::fstat(other.get(), &theirs) == 0 && ::stat(own, &ours) == 0 &&
           theirs.st_ino == ours.st_ino;
}

// Nothing if it is the keeper's own, or a container's, which the user has made.
Fd mounts_of_job(pid_t task) {
    Fd mounts(::open(fmt::format("/proc/{}/ns/mnt", task).c_str(), O_RDONLY | O_CLOEXEC));
    if (!mounts || is_own_namespace(mounts, "/proc/self/ns/mnt") ||
        !is_own_namespace(Fd(::ioctl(mounts.get(), NS_GET_USERNS)), "/proc/self/ns/user")) {
        return {};
    }
    return mounts;
}

}  // namespace

Voter::Voter(Loop& loop, const Step& step, Storage& storage, CapacityWatch& capacity,
             Booking& booking, Handlers handlers)
    : loop_(loop),
      step_(step),
      capacity_(capacity),
      handlers_(std::move(handlers)),
      vote_(step, storage, booking, links()) {
    if (const auto started = start_agent(); !started) vote_.decide_alone(started.error().message);
}

NodeVote::Links Voter::links() {
    return {[this](uint16_t type, std::string_view body) { return tell_agent(type, body); },
            [this](int seconds) {
                handlers_.on_delay(seconds);
                silence_ = Timer(loop_, std::chrono::seconds(seconds), [this, seconds] {
                    vote_.decide_alone(fmt::format("srun gave no verdict within {} s", seconds));
                });
            },
            [this](Task look) {
                if (look) return capacity_.enter(CapacityWatch::Waiter::vote, std::move(look));
                capacity_.leave(CapacityWatch::Waiter::vote);
            },
            handlers_.on_fabric,
            [this](Verdict verdict) {
                silence_.cancel();
                handlers_.on_verdict(std::move(verdict));
            }};
}

void Voter::share_files_with(pid_t task) {
    const Fd mounts = step_.pmi && agent_pid_ > 0 ? mounts_of_job(task) : Fd();
    if (!mounts) return;
    watch_.cancel();
    reap(std::exchange(agent_pid_, 0), {});
    vote_.reconnect();
    if (const auto started = start_agent(mounts.get()); !started)
        vote_.decide_alone(started.error().message);
}

Result<> Voter::start_agent(int mount_namespace) {
    const spank::Invitation& invitation = step_.invitation;
    if (invitation.port == 0)
        return fail("{}", invitation.problem.empty()
                              ? "srun has another plugstack.conf, by which the step does not vote"
                              : invitation.problem);
    auto sockets = packet_pair();
    if (!sockets) return pass_on(sockets);
    const auto pid =
        start_helper({.argv = {spank::program_beside_this("berth-agent"), step_.name()},
                      .environment = spank::helper_environment(),
                      .fd = sockets->second.get(),
                      .user = step_.user(),
                      .mount_namespace = mount_namespace});
    if (!pid) return pass_on(pid);
    agent_pid_ = *pid;
    agent_ = std::move(sockets->first);
    auto watch = Watch::start(loop_, agent_.get(), [this] { hear_agent(); });
    if (!watch) return pass_on(watch);
    watch_ = std::move(*watch);
    const auto host = lookup(step_.facts.environment, "SLURM_SRUN_COMM_HOST");
    return tell_agent(agent::kCall, encode(agent::Call{host.value_or(""), invitation.port,
                                                       invitation.secret, step_.pmi}));
}

Result<> Voter::tell_agent(uint16_t type, std::string_view body, int fd) {
    if (!agent_) return fail("berth-agent has ended");
    auto sent = send_packet(agent_.get(), type, body, fd);
    if (sent) return sent;
    // An agent that does not read holds the keeper up only once.
    hang_up();
    return fail("berth-agent does not listen ({})", sent.error().message);
}

void Voter::hang_up() {
    watch_.cancel();
    if (!agent_) return;
    agent_.reset();
    reaper_ = Timer(loop_, exit_timeout(step_), [this] {
        if (agent_pid_ > 0) reap(std::exchange(agent_pid_, 0), {});
    });
}

void Voter::dismiss_agent() {
    hang_up();
    reaper_.cancel();
    if (agent_pid_ > 0) reap(std::exchange(agent_pid_, 0), exit_timeout(step_));
}

void Voter::hear_agent() {
    const auto packet = receive_packet(agent_.get(), Sender::untrusted);
    const auto order = packet && packet->type == vote::kOrder ? vote::decode_order(packet->body)
                                                              : Result<vote::Order>(fail(""));
    if (order && vote_.awaits_order()) return vote_.obey(*order);
    // Anything else ends the conversation, so an agent cannot keep root busy.
    watch_.cancel();
    vote_.decide_alone(packet ? "srun cannot be reached: " + printable(packet->body.substr(0, 200))
                              : "berth-agent has ended");
}

}  // namespace berth::keeper

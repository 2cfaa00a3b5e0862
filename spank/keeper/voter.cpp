#include "spank/keeper/voter.hpp"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "common/text.hpp"
#include "rendezvous/vote/agent_protocol.hpp"
#include "spank/programs.hpp"

namespace berth::keeper {
using std::chrono::milliseconds;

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

Voter::Voter(Loop& loop, const Step& step, Books& books, WaitingRoom& room, Booking& booking,
             Handlers handlers)
    : loop_(loop),
      step_(step),
      books_(books),
      room_(room),
      booking_(booking),
      handlers_(std::move(handlers)) {
    if (const auto started = start_agent(); !started) cut_off_ = started.error().message;
}

void Voter::share_files_with(pid_t task) {
    const Fd mounts = step_.pmi && agent_pid_ > 0 ? mounts_of_job(task) : Fd();
    if (!mounts) return;
    watch_.cancel();
    reap(std::exchange(agent_pid_, 0), {});
    cut_off_.reset();
    if (const auto started = start_agent(mounts.get()); !started)
        cut_off_ = started.error().message;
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
    if (order && request_ && !decided_) return obey(*order);
    // Anything else ends the conversation, so an agent cannot keep root busy.
    watch_.cancel();
    cut_off_ = packet ? "srun cannot be reached: " + printable(packet->body.substr(0, 200))
                      : "berth-agent has ended";
    if (request_) decide_alone(*cut_off_);
}

void Voter::begin(StepRequest request, int member) {
    request_ = std::move(request);
    member_ = member;
    if (cut_off_) return decide_alone(*cut_off_);
    if (step_.reserves() && !step_.fault && !step_.has_other_fabric && step_.shape.nodes > 1) {
        // If it fails, so does the ballot.
        if (const auto offers = offers_of(step_.inventory, step_.policy))
            (void)tell_agent(vote::kOffers, encode(*offers));
    }
    cast(0);
}

void Voter::withdraw() {
    if (decided_) return;
    vote::Ballot last = ballot_for(step_, standing_, member_, 0);
    last.answer = vote::Answer::withdrawn;
    // Without the agent, srun has lost this node's link, which ends the vote as well.
    if (request_) (void)tell_agent(vote::kBallot, encode(last));
    conclude({.command = vote::Command::refuse, .exit_code = 1}, true);
}

void Voter::try_to_reserve() {
    if (!step_.reserves() || standing_.holds_grant) return;
    standing_.attempt = booking_.reserve(*request_);
    standing_.holds_grant = *standing_.attempt && (*standing_.attempt)->outcome;
}

void Voter::cast(int round) {
    room_.leave(WaitingRoom::Waiter::vote);
    try_to_reserve();
    const auto sent =
        tell_agent(vote::kBallot, encode(ballot_for(step_, standing_, member_, round)));
    if (!sent) return decide_alone(sent.error().message);
    allow_silence(0);
}

void Voter::allow_silence(int seconds) {
    const int limit = seconds + step_.policy.vote_timeout + kSrunGraceSeconds;
    handlers_.on_delay(limit);
    silence_ = Timer(loop_, std::chrono::seconds(limit), [this, limit] {
        decide_alone(fmt::format("srun gave no verdict within {} s", limit));
    });
}

void Voter::turn_to(const FabricChoice& fabric) {
    request_->fabric = fabric;
    handlers_.on_fabric(fabric);
    if (std::exchange(standing_.holds_grant, false)) booking_.release();
}

void Voter::obey(const vote::Order& order) {
    if (order.command == vote::Command::retry && order.fabric) turn_to(*order.fabric);
    if (order.command == vote::Command::retry) return cast(order.round);
    if (order.command != vote::Command::release) return conclude(order, true);
    if (!waiting_since_) waiting_since_ = std::chrono::steady_clock::now();
    standing_.holds_grant = false;
    if (step_.reserves()) booking_.wait();
    allow_silence(std::clamp(order.seconds, 0, kMaxWaitSeconds));
    if (standing_.refusal() != nullptr) watch_for_room(order.round);
}

void Voter::watch_for_room(int round) {
    room_.enter(WaitingRoom::Waiter::vote, [this, round] {
        if (!booking_.would_fit(*request_)) return;
        room_.leave(WaitingRoom::Waiter::vote);
        // If it fails, the timer that allow_silence() set has this node decide alone.
        (void)tell_agent(vote::kReady, encode(round));
    });
}

void Voter::decide_alone(const std::string& why) {
    if (decided_) return;
    // srun holds a node that it last knew as busy to that answer, so this node must too.
    if (standing_.refusal() == nullptr) try_to_reserve();
    conclude(order_alone(step_, why), false);
}

void Voter::conclude(vote::Order order, bool srun_has_spoken) {
    decided_ = true;
    silence_.cancel();
    room_.leave(WaitingRoom::Waiter::vote);
    Verdict verdict = verdict_for(step_, standing_, std::move(order), srun_has_spoken);
    if (!verdict.grant) booking_.release();
    if (step_.reserves()) {
        Decision decision = decision_for(standing_, verdict);
        const auto now = std::chrono::steady_clock::now();
        decision.waited_ms =
            static_cast<int>((now - waiting_since_.value_or(now)) / milliseconds(1));
        books_.record(std::move(decision));
    }
    handlers_.on_verdict(std::move(verdict));
}

}  // namespace berth::keeper

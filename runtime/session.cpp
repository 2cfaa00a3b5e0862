#include "runtime/session.hpp"

#include <sys/stat.h>

#include "common/affinity.hpp"
#include "common/text.hpp"
#include "runtime/closing.hpp"
#include "runtime/devices.hpp"
#include "runtime/exchange.hpp"
#include "transport/mapping.hpp"

namespace berth::runtime {
namespace {

// With a round's number added. A barrier's tags are below it.
constexpr uint64_t kClosingTag = transport::kInternalTag | 0x100;

class SharedDirectory final : public transport::Directory {
  public:
    SharedDirectory(transport::Mapping mapping, const Roster& roster, const Launcher& launcher)
        : mapping_(std::move(mapping)), roster_(roster), launcher_(launcher) {}

    static FaultOr<std::unique_ptr<SharedDirectory>> map(const Fd& file, const Launcher& launcher) {
        struct stat status {};
        ::fstat(file.get(), &status);
        const size_t offset = roster_offset(launcher.identity());
        const size_t size = static_cast<size_t>(status.st_size) - offset;
        auto mapping = transport::map_shared(file.get(), offset, size, PROT_READ);
        if (!mapping) return pass_on(mapping);
        const auto roster = Roster::read({reinterpret_cast<const char*>(mapping->get()), size});
        if (!roster) return pass_on(roster);
        return std::make_unique<SharedDirectory>(std::move(*mapping), *roster, launcher);
    }

    const Roster& roster() const { return roster_; }

    Kind route(int rank) const override { return roster_.route(launcher_.identity().rank, rank); }
    std::string address_of(int rank, Kind kind) const override {
        return roster_.address_of(rank, kind);
    }
    std::string node_of(int rank) const override { return roster_.node_of(rank); }
    std::vector<int> leaders() const override { return roster_.leaders(); }
    std::vector<int> dead_ranks() const override { return launcher_.dead_ranks(); }

  private:
    transport::Mapping mapping_;
    Roster roster_;
    const Launcher& launcher_;
};

Card card_of(int rank, const FaultOr<Opened>& opened) {
    Card card{rank};
    card.cpus = own_cpus();
    card.closes_by_tokens = true;
    if (!opened) {
        card.failure = opened.error();
        return card;
    }
    const auto all = opened->transports.all();
    for (size_t kind = 0; kind < all.size(); ++kind) {
        if (all[kind] == nullptr) continue;
        card.kinds.add(static_cast<Kind>(kind));
        card.addresses[kind] = all[kind]->address();
    }
    return card;
}

uint64_t endpoint_id(const Job& job, uint64_t serial) {
    return fingerprint(
        fmt::format("{} {} {}", serial, job.identity.job_name, job.allowance.grant.job_key));
}

}  // namespace

Session::Session(Job& job, uint64_t serial)
    : job_(job),
      serial_(serial),
      endpoint_(job.identity.rank, job.identity.size, endpoint_id(job, serial), *job.budget) {}

FaultOr<> Session::open() {
    const Identity& me = job_.identity;
    const Kinds kinds = choose_transports(job_.allowance, me, job_.settings);
    const bool wants_network = !me.is_on_one_node() || !kinds.has(Kind::kShm);
    OpenWaiter waiter(*job_.launcher, job_.settings.stall, job_.settings.stall_advice);
    if (wants_network) job_.launcher->watch_for_deaths();
    // A shared context is free again only when all its ranks have closed their earlier endpoints.
    if (wants_network && serial_ > 0) {
        if (auto fenced = fence(job_, false, waiter); !fenced) return fenced;
    }

    auto opened = open_transports(job_, endpoint_.wiring(), kinds);
    const auto file = exchange(job_, endpoint_.wiring().job_id, card_of(me.rank, opened), waiter);
    // Any other failure is in the roster, and so is known to every rank.
    if (!file) job_.launcher->give_up();
    if (!opened) return pass_on(opened);
    if (!file) return pass_on(file);
    auto directory = SharedDirectory::map(*file, *job_.launcher);
    if (!directory) return pass_on(directory);
    if (opened->transports.shm) {
        if (auto attached = opened->transports.shm->attach(file->get()); !attached) return attached;
    }

    const Roster& roster = (*directory)->roster();
    const Kinds in_use = roster.kinds_in_use();
    transports_ = in_use.empty() ? "self" : in_use.names();
    networked_ = !(in_use & kNetworks).empty();
    closes_by_tokens_ =
        job_.launcher->may_fence_by_node() && !me.is_on_one_node() && roster.closes_by_tokens();
    const bool crowded = roster.oversubscribed() || job_.allowance.grant.oversubscribed;
    const auto idling = job_.settings.idling.value_or(crowded ? transport::Idling::kSleep
                                                              : transport::Idling::kAdaptive);
    endpoint_.start(std::move(opened->transports), std::move(*directory),
                    {idling, job_.settings.stall, job_.settings.stall_advice});
    barrier_ = std::make_unique<transport::Barrier>(endpoint_, kinds.has(Kind::kShm));

    if (!opened->notice.empty() && me.rank == me.local_ranks.front()) {
        transport::tell_user(fmt::format("{}: {}", me.node, opened->notice));
    }
    const bool takes_device = in_use.has(Kind::kPsm2) || in_use.has(Kind::kVerbs);
    if (!job_.allowance.reserved && takes_device && me.rank == 0 && serial_ == 0 &&
        !job_.settings.quiet) {
        transport::tell_user(describe_unreserved(job_.allowance));
    }
    return {};
}

FaultOr<> Session::close() {
    settle(endpoint_, transport::kForever);
    // What is in shared memory stays there for its receiver.
    if (!networked_) return {};
    if (endpoint_.shm() != nullptr) endpoint_.shm()->leave(transport::shm::Presence::kClosed);

    if (auto fenced = pass_closing_fence(); !fenced || !closes_by_tokens_) return fenced;

    // That fence may have gathered only this node. One that collects data would gather all, but
    // Slurm fails it if a node comes minutes late. So the nodes' first ranks wait for each other,
    // while a second fence holds the rest.
    const auto passed = pass_closing_tokens();
    const auto fenced = pass_closing_fence();
    // A peer may still await this rank's acknowledgement of its token.
    endpoint_.say_goodbye();
    return passed ? fenced : passed;
}

// False if a rank has died first.
bool Session::await_closing(const std::function<bool()>& reached, int fd) {
    const char* awaited = "the other ranks to close theirs";
    ClosingGoal closing(
        awaited, [&] { return reached() || endpoint_.first_death().has_value(); }, fd);
    endpoint_.wait(closing, transport::kForever);
    // Peers hang up as soon as their own wait ends, which may be a little before this rank's.
    ClosingGoal closing_late(awaited, reached, fd);
    return endpoint_.wait(closing_late, kClosingGrace);
}

FaultOr<> Session::pass_closing_fence() {
    const auto started = job_.launcher->start_fence(false);
    if (!started) return pass_on(started);
    const Fence& fence = **started;
    if (await_closing([&] { return fence.ended.load(); }, fence.event.get()))
        return fence.outcome();
    return fault(Code::kPeerDead, "{}", endpoint_.explain_loss(transport::kAnySource));
}

// Its requests end with the endpoint.
FaultOr<> Session::pass_closing_tokens() {
    // A token may be behind messages that the program has left unread.
    endpoint_.inbox().keep_all();
    uint64_t tag = kClosingTag;
    for (const auto [to, from] :
         transport::token_rounds(endpoint_.directory().leaders(), endpoint_.rank())) {
        transport::MessageRequest& heard = *endpoint_.make_own_request(from, tag, nullptr, 0);
        transport::MessageRequest& told = *endpoint_.make_own_request(to, tag++, nullptr, 0);
        heard.mask = ~uint64_t{0};
        endpoint_.start_receive(heard);
        endpoint_.start_send(told);
        const bool ended = await_closing(
            [&] { return heard.code != Code::kPending && told.code != Code::kPending; });
        if (!ended || heard.code != Code::kOk) {
            return fault(Code::kPeerDead, "{}",
                         endpoint_.explain_loss(ended ? from : transport::kAnySource));
        }
    }
    // A peer that has left repeats no acknowledgement.
    settle(endpoint_, kClosingGrace);
    return {};
}

void Session::abandon() {
    job_.launcher->give_up();
    abandon_shared_memory(endpoint_);
}

}  // namespace berth::runtime

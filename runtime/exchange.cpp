#include "runtime/exchange.hpp"

#include <sys/mman.h>

#include "common/file.hpp"
#include "common/text.hpp"
#include "runtime/node_exchange.hpp"

namespace berth::runtime {
namespace {

// Nodes are found without a map: the lowest rank that no node so far holds is the first of another.
FaultOr<std::vector<NodeCards>> fetch_nodes(const Job& job, const std::string& key,
                                            const NodeCards& own) {
    std::vector<NodeCards> nodes;
    std::vector<bool> found(static_cast<size_t>(job.identity.size));
    for (int rank = 0; rank < job.identity.size; ++rank) {
        if (found[static_cast<size_t>(rank)]) continue;
        auto node = rank == job.identity.rank
                        ? own
                        : job.launcher->fetch(rank, key).and_then(
                              [](const std::string& bytes) { return decode_cards(bytes); });
        if (!node) return pass_on(node);
        for (const Card& card : node->cards) {
            if (static_cast<size_t>(card.rank) < found.size())
                found[static_cast<size_t>(card.rank)] = true;
        }
        nodes.push_back(std::move(*node));
    }
    return nodes;
}

FaultOr<> publish_node(Job& job, const std::string& key, NodeCards node) {
    for (Card& card : node.cards) {
        card.cpus.clear();
        card.addresses[static_cast<size_t>(Kind::kShm)].clear();
    }
    return job.launcher->publish(key, encode_cards(node));
}

FaultOr<Fd> make_node_file(const Identity& identity, const std::string& roster) {
    Fd file(::memfd_create("berth", MFD_CLOEXEC));
    if (!file || ::lseek(file.get(), static_cast<off_t>(roster_offset(identity)), SEEK_SET) < 0) {
        return fault_errno("cannot make the node's shared memory");
    }
    if (const auto written = write_all(file.get(), roster); !written) {
        return fault(Code::kExhausted, "cannot make the node's shared memory: {}",
                     written.error().message);
    }
    return file;
}

bool spans_nodes(const Identity& identity) {
    return identity.local_ranks.size() < static_cast<size_t>(identity.size);
}

FaultOr<Fd> lead(Job& job, const std::string& key, Card card, NodeExchange& local,
                 OpenWaiter& waiter) {
    const auto own = local.gather_cards(std::move(card));
    if (!own) return pass_on(own);
    FaultOr<> shared;
    if (spans_nodes(job.identity)) {
        shared = publish_node(job, key, *own).and_then([&] { return fence(job, true, waiter); });
    }
    if (!shared) return pass_on(shared);
    const auto nodes = fetch_nodes(job, key, *own);
    auto file = make_node_file(job.identity,
                               nodes ? build_roster(*nodes, job.identity.size, share_cpus(*own))
                                     : failed_roster(nodes.error()));
    if (!file) return file;
    if (const auto sent = local.send_file(*file); !sent) return pass_on(sent);
    return file;
}

}  // namespace

size_t roster_offset(const Identity& identity) {
    const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
    return (transport::shm::Segment::bytes_for(identity.local_ranks.size()) + page - 1) / page *
           page;
}

FaultOr<> fence(Job& job, bool collect, OpenWaiter& waiter) {
    const auto started = job.launcher->start_fence(collect);
    if (!started) return pass_on(started);
    const bool speaks = job.identity.rank == job.identity.local_ranks.front();
    const auto missing = [&] { return speaks ? "ranks that have not begun to open theirs" : ""; };
    while (!(*started)->ended) {
        if (auto waited = waiter.wait_for((*started)->event.get(), missing); !waited) return waited;
    }
    return (*started)->outcome();
}

FaultOr<Fd> exchange(Job& job, uint64_t id, Card card, OpenWaiter& waiter) {
    const Identity& identity = job.identity;
    NodeExchange local(
        identity,
        fingerprint(fmt::format("{} {} {}", id, job.server, identity.local_ranks.front())), waiter);
    if (local.is_leader())
        return lead(job, fmt::format("berth.cards.{:x}", id), std::move(card), local, waiter);
    return local.send_card(card)
        .and_then([&] { return spans_nodes(identity) ? fence(job, true, waiter) : FaultOr<>(); })
        .and_then([&] { return local.receive_file(); });
}

}  // namespace berth::runtime

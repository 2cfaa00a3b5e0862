// The vote: all of a step's nodes admit it or none does, and only srun decides.
//
// In each round every member tries to reserve and sends a Ballot. If some are busy, srun orders
// all to release, since a step that waits holds nothing. Once each busy member has said that it is
// ready, another round follows.
//
// A member first plans on its own best fabric, and sends its Offers ahead of its first ballot. Only
// if that is not what all have in common does srun call a second round, and name the fabric. An
// srun of an earlier release ignores offers, and a node of one makes none and so is never named a
// fabric.
#pragma once

#include <string>
#include <vector>

#include "common/codec.hpp"
#include "reservation/planner/fabric.hpp"

namespace berth::vote {

// Goes up when these messages change. A node of another version counts as a fault.
inline constexpr int kProtocol = 1;

inline constexpr int kMaxMembers = 1 << 20;

inline constexpr int kExitBusy = 75;   // EX_TEMPFAIL
inline constexpr int kExitNever = 69;  // EX_UNAVAILABLE

enum Type : uint16_t { kBallot = 1, kReady, kOrder, kOffers };

enum class Answer : uint8_t {
    yes,
    busy,
    never,
    fault,
    withdrawn,  // A task has ended, so the step cannot start whole.
};

struct Ballot {
    int member = 0;  // One node of one heterogeneous component.
    int members = 1;
    int component = 0;  // The first member of its component.
    std::string node;
    std::string node_list;  // All the members' names, in Slurm's short form.
    int round = 0;

    // The node's policy, which rests on the job's true partition.
    int wait_seconds = 0;
    bool fail_closed = false;
    bool pmi = false;

    Answer answer = Answer::yes;
    std::string reason;                // With `yes`, the grant in a line.
    std::vector<std::string> options;  // That would fit on this node.
    std::string for_admin;
    int max_ranks = 0;
    std::vector<std::string> notes;

    std::optional<Offers> offers;  // They travel apart.

    BERTH_FIELDS(member, members, component, node, node_list, round, wait_seconds, fail_closed, pmi,
                 answer, reason, options, for_admin, max_ranks, notes)
};

enum class Command : uint8_t {
    release,  // Hold nothing, and wait.
    retry,
    admit,
    unmanaged,
    refuse,
};

struct Order {
    Command command = Command::refuse;
    int round = 0;
    int seconds = 0;  // With `release`, the longest that the wait can still last.
    int exit_code = 0;
    bool fault = false;   // A refusal for a fault, not for a shortage.
    std::string message;  // What the user was told.

    // For the PMI server: with `admit`, and with `unmanaged` if the step has Berth's.
    std::string step_name;
    int universe_size = 0;
    std::vector<int> components;  // The first member of each.

    std::optional<FabricChoice> fabric;  // With `retry`. It follows the rest, if there is one.

    BERTH_FIELDS(command, round, seconds, exit_code, fault, message, step_name, universe_size,
                 components)
};

inline std::string encode_order(const Order& order) {
    return order.fabric ? encode(order, *order.fabric) : encode(order);
}

inline Result<Order> decode_order(std::string_view bytes) {
    Reader reader(bytes);
    auto order = reader.get<Order>();
    if (!reader.rest().empty()) order.fabric = reader.get<FabricChoice>();
    if (!reader.ok() || !reader.rest().empty())
        return fail("an order of {} bytes is damaged", bytes.size());
    return order;
}

}  // namespace berth::vote

// Every message of the PMI server, but for Reply and the hello between hubs. That has the types 73
// and 97, and is in versions.hpp, which says how to change a message that goes between steps.
#pragma once

#include "common/environment.hpp"
#include "pmi_server/protocol/group.hpp"
#include "pmi_server/protocol/mailbox.hpp"
#include "rendezvous/net/tcp.hpp"

namespace berth::pmi {

// The most data that one fence may collect, or that one rank may share. It leaves a message room
// for its headers.
inline constexpr size_t kMaxExchangeBytes = size_t{1000} << 20;

// --- Spawning

struct App {
    std::string program;
    std::vector<std::string> arguments;  // From argv[0].
    int count = 0;
    Environment environment;
    std::string folder;
    std::vector<std::string> hosts;  // Empty: anywhere in the allocation.
    BERTH_FIELDS(program, arguments, count, environment, folder, hosts)
};

// What a spawned step has from its parent.
struct SpawnContext {
    std::vector<App> apps;
    Environment keys;  // In its PMI key space from the start.
    std::string parent_namespace;
    int parent_rank = 0;
    int universe = 0;
    BERTH_FIELDS(apps, keys, parent_namespace, parent_rank, universe)
};

// Agent to hub. The reply is the new step's namespace.
struct Spawn {
    static constexpr uint16_t kType = 65;
    SpawnContext child;
    bool oversubscribe = false;
    std::string starter;            // The path of berth-exec.
    Environment allocation;         // Slurm's variables for the job, as the node has them.
    bool by_mpi = false;            // Certainly so. A PMIx client may spawn any program.
    bool without_contexts = false;  // The caller was granted none, so cannot use PSM2 with them.
    BERTH_FIELDS(child, oversubscribe, starter, allocation, by_mpi, without_contexts)
};

// A spawned step's hub to its parent's. The reply is a SpawnContext.
struct ChildStarted {
    static constexpr uint16_t kType = 66;
    uint64_t spawn = 0;
    BERTH_FIELDS(spawn)
};

// A spawned step's agent to its parent's hub: a rank has connected.
struct ChildConnected {
    static constexpr uint16_t kType = 90;
    BERTH_FIELDS()
};

// --- Joining and leaving

// The user's settings, from the step's environment.
struct StepSettings {
    int64_t stall_milliseconds = 0;  // 0: hangs are not reported.
    bool survive = false;            // The step goes on when a rank dies.
    int most_mapped_ranks = 4096;    // In a larger step, PMIx clients learn only of their node's.
    int most_granted_ranks = 256;    // In a larger one, other nodes' grants are fetched on demand.
    int silence_seconds = kDefaultSilenceLimit.count();  // A node that is silent longer is lost.
    int fewest_table_ranks = 16;  // In a smaller step, every get goes through the library.
    bool tap = true;
    BERTH_FIELDS(stall_milliseconds, survive, most_mapped_ranks, most_granted_ranks,
                 silence_seconds, fewest_table_ranks, tap)

    std::chrono::milliseconds stall_time() const {
        return std::chrono::milliseconds(stall_milliseconds);
    }
};

// Agent to hub, first of all.
struct Hello {
    static constexpr uint16_t kType = 67;
    std::string name;
    Member member;
    int app = 0;
    int universe = 0;
    HostPort contact;  // Where its parent in the tree may call it.
    StepSettings settings;
    BERTH_FIELDS(name, member, app, universe, contact, settings)
};

// From the hub to the root, and from each member to its children.
struct Start {
    static constexpr uint16_t kType = 68;
    Layout layout;
    std::optional<SpawnContext> spawn_context;
    std::map<int, HostPort> contacts;  // The receiver's subtree.
    BERTH_FIELDS(layout, spawn_context, contacts)
};

// To a neighbour in the tree: nothing more follows on this link, so close it.
struct Bye {
    static constexpr uint16_t kType = 69;
    BERTH_FIELDS()
};

enum class RankState : uint8_t {
    absent,  // It has never connected.
    running,
    finalized,
    dropped,  // Its connection closed before it finalized.
};

struct RankReport {
    int rank = 0;
    RankState state = RankState::absent;
    std::optional<int> wait_status;  // Once its task has ended.
    BERTH_FIELDS(rank, state, wait_status)

    bool ended() const { return wait_status || state == RankState::dropped; }
};

// A rank's grant, for the PMIx clients of other nodes. Only their agents decode it.
struct RankKeys {
    std::string grant;     // The berth.* keys: an encoded Environment.
    std::string standard;  // The standard's keys, as the PMIx library packs them. May be empty.
    BERTH_FIELDS(grant, standard)
};

// What another node gets of a rank.
struct RankData {
    RankKeys keys;
    std::string committed;  // As the PMIx library packs it.
    BERTH_FIELDS(keys, committed)
};

// The PMIx data that others may lack when a node has finished, by rank.
struct HandOver {
    std::map<int, std::string> data;    // Each an encoded RankData.
    std::map<int, uint64_t> too_large;  // The size of each that could not be kept.
    BERTH_FIELDS(data, too_large)
};

// Agent to hub, last of all. The hub answers for the member from then on.
struct Leave {
    static constexpr uint16_t kType = 70;
    std::vector<RankReport> ranks;
    std::map<uint64_t, uint32_t> completed;  // Rounds, by key.
    HandOver kept;
    BERTH_FIELDS(ranks, completed, kept)
};

// Agent to hub. The reply is that step's Layout.
struct FindLayout {
    static constexpr uint16_t kType = 71;
    StepId step = 0;
    BERTH_FIELDS(step)
};

// Hub to agents.
struct StepGone {
    static constexpr uint16_t kType = 72;
    StepId step = 0;
    std::string failed_name;  // Its namespace, if it failed and is no parent or child of this one.
    BERTH_FIELDS(step, failed_name)
};

// Hub to hub, last of all, from a step that has not failed.
struct CleanExit {
    static constexpr uint16_t kType = 91;
    BERTH_FIELDS()
};

// --- Exchange

// Up a collective's tree, with the data of the sender's subtree.
struct Contribution {
    static constexpr uint16_t kType = 74;
    Round round;
    Reply share;
    BERTH_FIELDS(round, share)
};

// Down a collective's tree, with everyone's data.
struct CollectiveResult {
    static constexpr uint16_t kType = 75;
    Round round;
    Reply result;
    BERTH_FIELDS(round, result)
};

// To the agent that holds a rank.
struct Query {
    static constexpr uint16_t kType = 76;
    enum class Subject : uint8_t {
        data,        // The reply is a RankData.
        grant_keys,  // The reply is its grant's keys and values.
        key,         // The reply is a value from the step's PMI key space.
        plain_data,  // The reply is the PMIx library's data alone, for a step of version 1.
    };
    Subject subject = Subject::data;
    int rank = 0;
    std::string key;
    int timeout = 0;  // Seconds to wait for `key` to be committed.
    BERTH_FIELDS(subject, rank, key, timeout)

    bool wants_data() const { return subject == Subject::data || subject == Subject::plain_data; }
};

// --- Slow waits

// The hub hears nothing of a wait that is shorter.
inline constexpr std::chrono::milliseconds kSlowWait{500};

// Agent to hub.
struct Waiting {
    static constexpr uint16_t kType = 77;
    Round round;
    Group group;
    BERTH_FIELDS(round, group)
};

struct WaitOver {
    static constexpr uint16_t kType = 78;
    Round round;
    BERTH_FIELDS(round)
};

// Hub to agent. The reply is a RankReport for each of its ranks that has not arrived.
struct Probe {
    static constexpr uint16_t kType = 79;
    Round round;
    Group group;
    BERTH_FIELDS(round, group)
};

// Hub to agent: the round can never complete.
struct Abandon {
    static constexpr uint16_t kType = 80;
    Round round;
    BERTH_FIELDS(round)
};

// --- Failures and events

// Agent to hub: a line for the user. With an exit code, the step is ended too.
struct Notice {
    static constexpr uint16_t kType = 81;
    std::string text;
    std::optional<int> exit_code;
    BERTH_FIELDS(text, exit_code)
};

// Agent to hub: its link to another member broke.
struct LinkBroke {
    static constexpr uint16_t kType = 82;
    int member = 0;
    std::string why;
    BERTH_FIELDS(member, why)
};

// Agent to hub, and from there to every agent.
struct Death {
    static constexpr uint16_t kType = 83;
    std::string name;  // The namespace.
    std::string node;
    RankReport rank;
    BERTH_FIELDS(name, node, rank)
};

// A client's PMIx event, on the same way as a Death.
struct Event {
    static constexpr uint16_t kType = 84;
    Address origin;
    bool step_only = false;
    std::string packed;
    BERTH_FIELDS(origin, step_only, packed)
};

// --- Services

// Agent to hub: a client's text for srun's standard error or output. The reply follows the write.
struct Log {
    static constexpr uint16_t kType = 92;
    static constexpr size_t kMaxBytes = size_t{1} << 20;  // Hundreds of pages.
    bool to_output = false;
    std::string text;
    BERTH_FIELDS(to_output, text)
};

// To an agent, for those of the ranks that it holds.
struct Signal {
    static constexpr uint16_t kType = 93;
    RankSet ranks;
    int number = 0;
    BERTH_FIELDS(ranks, number)
};

struct TaskReport {
    RankReport rank;
    int pid = 0;  // 0 before the task has started, and once its node has finished.
    std::string program;
    BERTH_FIELDS(rank, pid, program)
};

// To an agent. The reply is a TaskReport for each of its ranks.
struct ListTasks {
    static constexpr uint16_t kType = 94;
    BERTH_FIELDS()
};

// Agent to hub. The reply is the namespace of each step that it knows, with commas between.
struct ListSteps {
    static constexpr uint16_t kType = 95;
    BERTH_FIELDS()
};

// Agent to hub. The reply is the seconds to the job's time limit, as a uint32_t.
struct FindTimeLeft {
    static constexpr uint16_t kType = 96;
    BERTH_FIELDS()
};

// --- Published names

struct Name {
    std::string key;
    std::string value;
    bool packed = false;  // A PMIx value, as the library packs it. Otherwise text.
    bool read_once = false;
    bool step_only = false;
    std::string publisher;  // Its namespace.
    int rank = 0;
    BERTH_FIELDS(key, value, packed, read_once, step_only, publisher, rank)
};

// These three go from an agent to its hub.
struct Publish {
    static constexpr uint16_t kType = 85;
    Name name;
    BERTH_FIELDS(name)
};

// The reply is a Name.
struct Lookup {
    static constexpr uint16_t kType = 86;
    std::string key;
    bool wait = false;
    int timeout = 0;  // Seconds. 0: none.
    BERTH_FIELDS(key, wait, timeout)
};

struct Unpublish {
    static constexpr uint16_t kType = 87;
    std::optional<std::string> key;  // None: all that `rank` published.
    int rank = 0;
    BERTH_FIELDS(key, rank)
};

// Hub to hub. The reply is a Name.
struct ReadName {
    static constexpr uint16_t kType = 88;
    std::string key;
    bool consume = false;
    BERTH_FIELDS(key, consume)
};

// Hub to hub: look again.
struct NamePublished {
    static constexpr uint16_t kType = 89;
    std::string key;
    BERTH_FIELDS(key)
};

}  // namespace berth::pmi

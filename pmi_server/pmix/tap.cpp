#include "pmi_server/pmix/tap.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "pmi_server/pmix/host.hpp"
#include "pmi_server/wire/pmix_framer.hpp"

namespace berth::pmi {
namespace {

// These numbers are part of the protocol between clients and servers of all releases.
enum Command : uint8_t {
    kDescribeJob = 0,
    kCommit = 2,
    kFence = 3,
    kGet = 4,
    kConnect = 10,
    kDisconnect = 11,
    kConstructGroup = 24,
};

struct Tap {
    int rank = 0;
    PmixFramer framer;
    bool begun = false;  // Its first message has come.
};

// Other threads read too, and see neither.
thread_local int handshaking = -1;
thread_local bool tapping = false;
std::atomic<bool> saw_handshake, passed_test;
std::map<int, Tap> taps;   // By socket.
std::set<int> unfollowed;  // Ranks that have connected, and not been seen to begin as they should.
FenceReplies fence_replies(PMIX_ERR_TIMEOUT, PMIX_ERR_PARTIAL_SUCCESS);
static_assert(FenceReplies::kSuccess == PMIX_SUCCESS);

// Whose encoding a client's messages are in. The server's own serves for PMIx 4 and later.
const pmix_proc_t* encoding_of(const pmix_proc_t& client) {
    return pmix_host.faults.client_codec_blocks ? nullptr : &client;
}

void note_arrival(FenceReplies::RequestId request, int rank, Operation operation,
                  Unpacker& message) {
    char* name = nullptr;
    if (operation == Operation::construct_group && !message.get(&name, 1, PMIX_STRING)) return;
    const std::unique_ptr<char, decltype(&std::free)> owned(name, std::free);
    const auto procs = message.procs();
    if (!procs) return;
    const auto group = to_group(operation, name == nullptr ? "" : name, *procs);
    auto infos = message.infos();
    const int timeout = infos ? find_timeout({infos->data(), infos->size()}) : 0;
    if (operation == Operation::fence && pmix_host.faults.loses_fence_status)
        fence_replies.requested(request, group ? std::optional(group->key()) : std::nullopt,
                                timeout > 0);
    if (!group) return;
    pmix_host.node->post([=] { pmix_host.node->arrive(*group, rank, timeout, {}); });
}

void inspect(int socket, Tap& tap, uint32_t tag, std::string_view body) {
    static const std::map<uint8_t, Operation> collectives = {
        {kFence, Operation::fence},
        {kConnect, Operation::connect},
        {kDisconnect, Operation::disconnect},
        {kConstructGroup, Operation::construct_group}};
    if (body.empty()) return;
    const int rank = tap.rank;
    const pmix_proc_t client = to_proc(pmix_host.name, rank);
    Unpacker message(body, encoding_of(client));
    uint8_t command = 0;
    const bool readable = message.get(&command, 1, PMIX_COMMAND);
    if (!std::exchange(tap.begun, true) && readable && command == kDescribeJob)
        unfollowed.erase(rank);
    if (!readable) unfollowed.insert(rank);
    if (command == kGet || unfollowed.contains(rank)) return;
    if (command == kCommit) pmix_host.node->post([rank] { pmix_host.node->note_commit(rank); });
    if (collectives.contains(command))
        note_arrival({socket, tag}, rank, collectives.at(command), message);

    // Some requests get no reply. The client's next one would wait 40 ms for a delayed ACK.
    const int on = 1;
    setsockopt(socket, IPPROTO_TCP, TCP_QUICKACK, &on, sizeof on);
}

void remove_tap(int socket) {
    if (taps.erase(socket) > 0) fence_replies.client_left(socket);
}

void note_handshake(int socket) {
    handshaking = socket;
    saw_handshake = true;
    if (tapping) remove_tap(socket);
}

void tap_input(int descriptor, const char* bytes, size_t size) {
    if (!tapping) return;
    const auto tap = taps.find(descriptor);
    if (tap == taps.end()) return;
    const int rank = tap->second.rank;
    if (size == 0) {
        if (!tap->second.begun) unfollowed.erase(rank);
        remove_tap(descriptor);
        if (unfollowed.contains(rank)) return;
        return pmix_host.node->post(
            [rank] { pmix_host.node->set_state(rank, RankState::dropped); });
    }
    const auto fed = tap->second.framer.feed(
        {bytes, size},
        [&](uint32_t tag, std::string_view body) { inspect(descriptor, tap->second, tag, body); });
    if (fed) return;
    remove_tap(descriptor);
    if (unfollowed.contains(rank)) return;
    post_to_hub(Notice{fmt::format("rank {} on {} sent a malformed PMIx message: {}.", rank,
                                   pmix_host.node_name, fed.error().message),
                       1});
}

// The library writes a reply as its header and its body, which starts with the status. That is
// replaced in the library's own buffer, by one of the same length, so a short write resumes
// rightly.
void correct_fence_reply(int descriptor, const iovec* parts, int count) {
    if (!tapping || count != 2) return;
    const auto bytes_of = [](const iovec& part) {
        return std::string_view(static_cast<const char*>(part.iov_base), part.iov_len);
    };
    const auto tag = PmixFramer::tag_of(bytes_of(parts[0]));
    if (!tag || !fence_replies.is_open({descriptor, *tag})) return;

    const pmix_proc_t client = to_proc(pmix_host.name, taps.at(descriptor).rank);
    pmix_status_t given = PMIX_ERROR;
    Unpacker(bytes_of(parts[1]), encoding_of(client)).get(&given, 1, PMIX_STATUS);
    const pmix_status_t truth = fence_replies.answer({descriptor, *tag}, given);
    if (truth == given) return;
    const size_t length = pack(&given, 1, PMIX_STATUS, encoding_of(client)).size();
    for (const pmix_status_t status : {truth, PMIX_ERROR}) {
        const std::string packed = pack(&status, 1, PMIX_STATUS, encoding_of(client));
        if (packed.size() != length || length > parts[1].iov_len) continue;
        std::memcpy(parts[1].iov_base, packed.data(), length);
        return;
    }
}

}  // namespace

void add_tap_hooks(berth_socket_hooks& hooks) {
    hooks.before_recv = note_handshake;
    hooks.after_read = tap_input;
    if (pmix_host.faults.loses_fence_status) hooks.before_writev = correct_fence_reply;
}

Result<> test_tap() {
    if (!saw_handshake) return fail("it cannot see a client's handshake");
    const pmix_status_t success = PMIX_SUCCESS, failure = PMIX_ERROR;
    const size_t length = pack(&success, 1, PMIX_STATUS).size();
    if (pmix_host.faults.loses_fence_status &&
        (length == 0 || pack(&failure, 1, PMIX_STATUS).size() != length)) {
        return fail("it cannot correct the reply to a failed fence");
    }
    passed_test = true;
    return {};
}

bool tap_follows(const RankSet& ranks) {
    return passed_test && std::none_of(unfollowed.begin(), unfollowed.end(),
                                       [&](int rank) { return ranks.contains(rank); });
}

void start_tap(int rank) {
    if (!passed_test) return;
    tapping = true;
    taps[handshaking] = {rank};
    unfollowed.insert(rank);
}

void stop_tap(int rank) {
    if (!tapping) return;
    std::vector<int> sockets;
    for (const auto& [socket, tap] : taps) {
        if (tap.rank == rank) sockets.push_back(socket);
    }
    for (const int socket : sockets) remove_tap(socket);
}

FenceReplies::HostStatus note_fence_upcall(FenceReplies::FenceKey fence) {
    return fence_replies.passed_to_host(fence);
}

}  // namespace berth::pmi

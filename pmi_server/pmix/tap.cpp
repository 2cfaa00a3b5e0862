#include "pmi_server/pmix/tap.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "pmi_server/pmix/host.hpp"
#include "pmi_server/wire/pmix_framer.hpp"

namespace berth::pmi {
namespace {

// These numbers are part of the protocol between clients and servers of all releases.
enum Command : uint8_t {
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
};

// Other threads read too, and see neither.
thread_local int handshaking = -1;
thread_local bool tapping = false;
std::map<int, Tap> taps;  // By socket.

void note_arrival(int rank, Operation operation, Unpacker& message) {
    char* name = nullptr;
    if (operation == Operation::construct_group && !message.get(&name, 1, PMIX_STRING)) return;
    const std::unique_ptr<char, decltype(&std::free)> owned(name, std::free);
    const auto procs = message.procs();
    const auto group =
        procs ? to_group(operation, name == nullptr ? "" : name, *procs) : std::nullopt;
    if (!group) return;
    auto infos = message.infos();
    const int timeout = infos ? find_timeout({infos->data(), infos->size()}) : 0;
    pmix_host.node->post([=] { pmix_host.node->arrive(*group, rank, timeout, {}); });
}

void inspect(int socket, int rank, std::string_view body) {
    static const std::map<uint8_t, Operation> collectives = {
        {kFence, Operation::fence},
        {kConnect, Operation::connect},
        {kDisconnect, Operation::disconnect},
        {kConstructGroup, Operation::construct_group}};
    if (body.empty()) return;
    const pmix_proc_t client = to_proc(pmix_host.name, rank);
    Unpacker message(body, &client);
    // Overlooking a commit would leave other nodes waiting, so what cannot be read counts as one.
    uint8_t command = kCommit;
    message.get(&command, 1, PMIX_COMMAND);
    if (command == kGet) return;
    if (command == kCommit) pmix_host.node->post([rank] { pmix_host.node->note_commit(rank); });
    if (collectives.contains(command)) note_arrival(rank, collectives.at(command), message);

    // Some requests get no reply. The client's next one would wait 40 ms for a delayed ACK.
    const int on = 1;
    setsockopt(socket, IPPROTO_TCP, TCP_QUICKACK, &on, sizeof on);
}

}  // namespace

void note_handshake(int socket) {
    handshaking = socket;
    if (tapping) taps.erase(socket);
}

void start_tap(int rank) {
    tapping = true;
    taps[handshaking] = {rank};
}

void stop_tap(int rank) {
    if (tapping) std::erase_if(taps, [rank](const auto& tap) { return tap.second.rank == rank; });
}

void tap_input(int descriptor, const char* bytes, size_t size) {
    if (!tapping) return;
    const auto tap = taps.find(descriptor);
    if (tap == taps.end()) return;
    const int rank = tap->second.rank;
    if (size == 0) {
        taps.erase(tap);
        return pmix_host.node->post(
            [rank] { pmix_host.node->set_state(rank, RankState::dropped); });
    }
    const auto fed = tap->second.framer.feed(
        {bytes, size}, [=](std::string_view body) { inspect(descriptor, rank, body); });
    if (fed) return;
    taps.erase(tap);
    post_to_hub(Notice{fmt::format("rank {} on {} sent a malformed PMIx message: {}.", rank,
                                   pmix_host.node_name, fed.error().message),
                       1});
}

}  // namespace berth::pmi

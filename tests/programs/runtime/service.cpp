// A storage server and its clients, each with an endpoint that opens alone: service ROLE FILE. FILE
// holds the server's address. Each role is described at its function.
#include <csignal>
#include <map>

#include "runtime/alone/address.hpp"
#include "tests/programs/runtime/address_files.hpp"

using namespace berth;
using namespace berth::testing;

namespace {

enum : uint64_t { kOpen, kOpenLater, kStop, kForged };
constexpr size_t kStoredBytes = 200'000;

std::string address_file;

// Prints a line for each request, and answers it with the key of its region. It adds no peer.
void serve(Endpoint& endpoint) {
    Bytes stored = pattern(kStoredBytes, 1);
    const Region region = endpoint.register_region(stored, BERTH_MAY_READ);
    const uint64_t key = region.key();
    publish(address_file, endpoint.address());
    for (;;) {
        const Completion request = endpoint.recv({}, {});
        EXPECT(request.tag != kForged);
        say(fmt::format("peer {} over {}", request.peer, endpoint.peer_transport(request.peer)));
        if (request.tag == kStop) return;
        if (request.tag == kOpenLater) await_path(address_file + ".go");
        const berth_envelope answer{request.peer, 0, 0, 0};
        endpoint.post_send(answer, bytes_of(key), nullptr, BERTH_SYNCHRONOUS);
        std::array<Event, 1> done{};
        endpoint.wait_any(done);
        if (done[0].status != BERTH_OK) say(berth_last_error()->message);
    }
}

// Reads all that the server stores.
void fetch(Endpoint& endpoint) {
    const int server = endpoint.add_peer(look_up(address_file));
    uint64_t key = 0;
    endpoint.send(server, kOpen, {});
    endpoint.recv({server}, into(key));
    Bytes bytes(kStoredBytes);
    berth_request* read = endpoint.post_read({server, key, 0}, bytes);
    check(berth_wait(endpoint.get(), &read, BERTH_FOREVER, nullptr));
    EXPECT(bytes == pattern(kStoredBytes, 1));
    say(fmt::format("fetched over {}", endpoint.peer_transport(server)));
}

// Sends its last request, and closes at once.
void stop(Endpoint& endpoint) {
    endpoint.send(endpoint.add_peer(look_up(address_file)), kStop, {});
}

// Asks, and is killed once FILE.die exists. The server answers once FILE.go does.
void vanish(Endpoint& endpoint) {
    endpoint.send(endpoint.add_peer(look_up(address_file)), kOpenLater, {});
    await_path(address_file + ".die");
    ::raise(SIGKILL);
}

// Knows where the server is, but not its secret. Then it is given the real address, and fetches.
void forge(Endpoint& endpoint) {
    const berth_address real = look_up(address_file);
    int peer = 0;
    for (size_t bit = 0; bit < 8 * sizeof real; ++bit) {
        berth_address damaged = real;
        damaged.bytes[bit / 8] ^= 1U << bit % 8;
        EXPECT(berth_add_peer(endpoint.get(), &damaged, sizeof real, &peer) == BERTH_ERR_INVALID);
    }
    EXPECT(berth_add_peer(endpoint.get(), &real, sizeof real - 1, &peer) == BERTH_ERR_INVALID);
    EXPECT(endpoint.peer_transport(1).empty());

    auto guess = runtime::unpack({reinterpret_cast<const char*>(&real), sizeof real}).value();
    ++guess.secret;
    const runtime::PackedAddress forged = runtime::pack(guess);
    peer = endpoint.add_peer(std::as_bytes(std::span(forged)));
    const berth_status sent = berth_send(endpoint.get(), peer, kForged, nullptr, 0);
    EXPECT(sent == BERTH_OK || sent == BERTH_ERR_PEER_DEAD);
    // PSM2 has no connection to hang up, but it brings what follows in order.
    if (endpoint.peer_transport(peer) != "psm2")
        EXPECT(berth_recv(endpoint.get(), peer, 0, 0, nullptr, 0, nullptr) == BERTH_ERR_PEER_DEAD);
    fetch(endpoint);
}

// Opens more endpoints until one is refused, and holds them until FILE exists.
void hoard(Endpoint& /*first*/) {
    std::vector<Endpoint> more;
    try {
        while (more.size() < 4) more.emplace_back(Alone{});
    } catch (const Failure& failure) {
        EXPECT(failure.status() == BERTH_ERR_OVER_GRANT &&
               failure.resource() == BERTH_RESOURCE_PSM2_ENDPOINTS);
        say(fmt::format("refused at {} of {}", failure.in_use(), failure.granted()));
    }
    const Endpoint free_of_charge(Alone{.transports = "shm,tcp"});
    say(fmt::format("holding {}", free_of_charge.counters().psm2_endpoints));
    await_path(address_file);
}

}  // namespace

int main(int argc, char** argv) try {
    const std::map<std::string, void (*)(Endpoint&)> roles{{"serve", serve}, {"fetch", fetch},
                                                           {"stop", stop},   {"vanish", vanish},
                                                           {"forge", forge}, {"hoard", hoard}};
    EXPECT(argc == 3 && roles.contains(argv[1]));
    address_file = argv[2];
    Endpoint endpoint(Alone{});
    roles.at(argv[1])(endpoint);
    return 0;
} catch (const std::exception& error) {
    give_up(error.what());
}

// berth-hfi-driver (UNIT LID CONTEXTS DEVICE_FILE NFREECTXTS_FILE)...
//
// The hfi1 driver and the wire of a whole lab. Its socket appears once every HFI is ready.

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <span>

#include "common/fd_passing.hpp"
#include "common/local_socket.hpp"
#include "common/text.hpp"
#include "contrib/lab/hfi/fabric.hpp"

namespace berth::lab {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// The wire must poll. It naps for a fraction of the time since the last packet, which adds
// little to a wait of any length. With no context open it sleeps until it is called.
constexpr Clock::duration kShortestNap = 20us;
constexpr Clock::duration kLongestNap = 5ms;
constexpr int kQuietTimePerNap = 16;

// How stale nfreectxts can be for a reader that goes round the C library.
constexpr Clock::duration kSettleInterval = 100ms;

Result<Fabric> make_fabric(std::span<char*> words) {
    constexpr size_t kWordsPerDevice = 5;
    Fabric fabric;
    for (; words.size() >= kWordsPerDevice; words = words.subspan(kWordsPerDevice)) {
        const auto unit = parse_number<uint8_t>(words[0]);
        const auto lid = parse_number<uint16_t>(words[1]);
        const auto contexts = parse_number<uint8_t>(words[2]);
        if (!unit || !lid || !contexts) break;
        const auto added = fabric.add({*unit, *lid, *contexts, words[3], words[4]});
        if (!added) return pass_on(added);
    }
    if (!words.empty()) return fail("expected UNIT LID CONTEXTS DEVICE_FILE NFREECTXTS_FILE");
    return fabric;
}

Result<Fd> open_socket() {
    Fd calls(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    ::umask(0);
    if (!calls || ::bind(calls.get(), reinterpret_cast<const sockaddr*>(&kDriverSocket),
                         sizeof kDriverSocket) != 0) {
        return fail_errno("cannot listen at {}", kDriverSocket.sun_path);
    }
    return calls;
}

Result<> answer_call(int calls, Fabric& fabric) {
    DriverCall request;
    iovec body{&request, sizeof request};
    ReceivedMessage call = receive_with_fds(calls, {&body, 1});
    auto& [caller, device] = call.fds;
    const auto user = peer_user(caller.get());
    if (!user) return {};

    Reply reply;
    if (device) {
        reply = fabric.ioctl(device.get(), *user, request);
    } else if (auto settled = fabric.settle(); !settled) {
        return settled;
    }
    device.reset();  // Before the reply, or this copy could keep a context past its holder's end.
    ::send(caller.get(), &reply, sizeof reply, MSG_NOSIGNAL | MSG_DONTWAIT);
    return {};
}

Result<> serve(std::span<char*> words) {
    auto fabric = make_fabric(words);
    if (!fabric) return pass_on(fabric);
    if (auto settled = fabric->settle(); !settled) return settled;
    const auto calls = open_socket();
    if (!calls) return pass_on(calls);

    // Ranks spin while they wait for the wire. Without root it keeps the usual priority.
    ::setpriority(PRIO_PROCESS, 0, -15);
    ::prctl(PR_SET_TIMERSLACK, 1000);

    auto last_packet = Clock::now();
    auto last_settled = last_packet;
    for (;;) {
        const auto now = Clock::now();
        if (fabric->move_packets()) last_packet = now;
        if (now - last_settled > kSettleInterval) {
            if (auto settled = fabric->settle(); !settled) return settled;
            last_settled = now;
        }
        const std::chrono::nanoseconds nap =
            std::clamp((now - last_packet) / kQuietTimePerNap, kShortestNap, kLongestNap);
        const timespec timeout{.tv_nsec = nap.count()};
        pollfd call{.fd = calls->get(), .events = POLLIN};
        if (::ppoll(&call, 1, fabric->has_open_contexts() ? &timeout : nullptr, nullptr) > 0) {
            if (auto answered = answer_call(calls->get(), *fabric); !answered) return answered;
        }
    }
}

}  // namespace
}  // namespace berth::lab

int main(int argc, char** argv) {
    const auto ended = berth::lab::serve({argv + 1, argv + argc});
    fmt::print(stderr, "berth-hfi-driver: {}\n", ended.error().message);
    return 1;
}

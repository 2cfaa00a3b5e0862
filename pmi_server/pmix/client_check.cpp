#include "pmi_server/pmix/client_check.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <atomic>
#include <fstream>

#include "common/fd.hpp"
#include "common/subprocess.hpp"
#include "common/text.hpp"
#include "pmi_server/pmix/host.hpp"

namespace berth::pmi {
namespace {

// The library takes microseconds, but the node may be starting hundreds of tasks.
constexpr std::chrono::seconds kTimeToTakeCall{30};

std::atomic<bool> any_admitted;

template <class Body>
struct Netlink {
    nlmsghdr header;
    Body body;
};

std::optional<uid_t> owner_by_sock_diag(const sockaddr_in& own, const sockaddr_in& peer) {
    Netlink<inet_diag_req_v2> request{
        {.nlmsg_len = sizeof request,
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = AF_INET,
         .sdiag_protocol = IPPROTO_TCP,
         .id = {.idiag_sport = peer.sin_port,
                .idiag_dport = own.sin_port,
                .idiag_src = {peer.sin_addr.s_addr},
                .idiag_dst = {own.sin_addr.s_addr},
                .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    Netlink<inet_diag_msg> reply{};
    const Fd kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
    if (!kernel || ::send(kernel.get(), &request, sizeof request, 0) < 0 ||
        ::recv(kernel.get(), &reply, sizeof reply, 0) < 0) {
        return std::nullopt;
    }
    // A socket that has been closed has no inode, and root as its owner.
    if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.body.idiag_inode == 0 ||
        reply.body.id.idiag_dport != own.sin_port) {
        return std::nullopt;
    }
    return reply.body.idiag_uid;
}

// Far slower, but needs no kernel module, and some sites load none on demand.
std::optional<uid_t> owner_by_table(const sockaddr_in& own, const sockaddr_in& peer) {
    enum Column { kLocal = 1, kRemote = 2, kUid = 7, kInode = 9 };
    const auto spell = [](const sockaddr_in& end) {
        return fmt::format("{:08X}:{:04X}", end.sin_addr.s_addr, ntohs(end.sin_port));
    };
    const std::string local = spell(peer), remote = spell(own);
    std::ifstream table("/proc/net/tcp");
    for (std::string line; std::getline(table, line);) {
        const auto row = split(line, " ");
        if (row.size() > kInode && row[kLocal] == local && row[kRemote] == remote &&
            row[kInode] != "0") {
            return parse_number<uid_t>(row[kUid]);
        }
    }
    return std::nullopt;
}

// Nothing if the peer has gone, or is not on this node.
std::optional<uid_t> owner_of_peer(int socket) {
    sockaddr_in own{}, peer{};
    socklen_t own_size = sizeof own, peer_size = sizeof peer;
    if (getsockname(socket, reinterpret_cast<sockaddr*>(&own), &own_size) != 0 ||
        getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &peer_size) != 0 ||
        own.sin_family != AF_INET) {
        return std::nullopt;
    }
    const auto owner = owner_by_sock_diag(own, peer);
    return owner ? owner : owner_by_table(own, peer);
}

}  // namespace

bool admit_client(int socket) {
    const auto owner = owner_of_peer(socket);
    if (owner == geteuid()) {
        const int on = 1;
        setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        any_admitted = true;
        return true;
    }
    static std::atomic_flag told;
    if (told.test_and_set()) return false;
    const std::string why =
        owner ? fmt::format("it belongs to user {}", *owner) : "its owner is unknown";
    post_to_hub(Notice{
        fmt::format("the PMIx server on {} refused a connection: {}.", pmix_host.node_name, why)});
    return false;
}

// The URI is "NAMESPACE.RANK;tcp4://ADDRESS:PORT".
Result<> test_client_check(const std::string& server_uri) {
    const auto parts = split(server_uri, ":/");
    const auto port = parts.size() < 3 ? std::nullopt : parse_number<uint16_t>(parts.back());
    if (!port) return fail("the PMIx library listens at '{}', which is no TCP port", server_uri);
    any_admitted = false;
    const auto call = start_connecting({std::string(parts[parts.size() - 2]), *port});
    if (!call) return pass_on(call);
    pollfd connected{call->get(), POLLOUT};
    ::poll(&connected, 1, std::chrono::milliseconds(kTimeToTakeCall).count());
    ::shutdown(call->get(), SHUT_WR);
    await_readable(call->get(), std::chrono::steady_clock::now() + kTimeToTakeCall);
    if (any_admitted) return {};
    return fail("it cannot tell which user calls its PMIx port, so it could not keep others out");
}

}  // namespace berth::pmi

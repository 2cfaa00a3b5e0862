#include "pmi_server/pmix/gate.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <atomic>

#include "common/fd.hpp"
#include "pmi_server/pmix/host.hpp"

namespace berth::pmi {
namespace {

template <class Body>
struct Netlink {
    nlmsghdr header;
    Body body;
};

// Nothing if the peer is not on this node, or has gone.
Result<std::optional<uid_t>> owner_of_peer(int socket) {
    sockaddr_in own{}, peer{};
    socklen_t own_size = sizeof own, peer_size = sizeof peer;
    if (getsockname(socket, reinterpret_cast<sockaddr*>(&own), &own_size) != 0 ||
        getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &peer_size) != 0 ||
        own.sin_family != AF_INET) {
        return std::nullopt;
    }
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
        return fail_errno("the kernel's sock_diag does not answer");
    }
    // A socket that has been closed has no inode, and root as its owner.
    if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.body.idiag_inode == 0 ||
        reply.body.id.idiag_dport != own.sin_port) {
        return std::nullopt;
    }
    return reply.body.idiag_uid;
}

}  // namespace

bool admit_client(int socket) {
    const auto owner = owner_of_peer(socket);
    if (owner && *owner == geteuid()) {
        const int on = 1;
        setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        return true;
    }
    static std::atomic_flag told;
    if (told.test_and_set()) return false;
    const std::string why = !owner   ? owner.error().message
                            : *owner ? fmt::format("it belongs to user {}", **owner)
                                     : "the kernel's tcp_diag knows no owner for it";
    pmix_host.node->post([why] {
        Mailbox& mail = pmix_host.node->mail();
        mail.send(mail.hub(), Notice{fmt::format("the PMIx server on {} refused a connection: {}.",
                                                 pmix_host.node_name, why)});
    });
    return false;
}

}  // namespace berth::pmi

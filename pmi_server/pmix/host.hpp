// What the library's upcalls need. They are C functions with no argument for it, and a process has
// one PMIx server, so it is global.
//
// Upcalls run on the library's thread. They copy their arguments and post the work to the loop.
#pragma once

#include <algorithm>

#include "pmi_server/node/node.hpp"
#include "pmi_server/pmix/values.hpp"
#include "pmi_server/wire/pmix_faults.hpp"

namespace berth::pmi {

// Set before any client can connect, and constant from then on.
struct PmixHost {
    Node* node = nullptr;
    Address self;
    std::string node_name;
    std::string name;  // The step's namespace.
    PmixFaults faults;
    std::vector<int> local_ranks;
    std::vector<int> app_sizes;
};

inline PmixHost pmix_host;

// Each fills in its own upcalls.
void add_exchange_upcalls(pmix_server_module_t& upcalls);
void add_name_upcalls(pmix_server_module_t& upcalls);
void add_job_upcalls(pmix_server_module_t& upcalls);
void add_query_upcalls(pmix_server_module_t& upcalls);
void add_control_upcalls(pmix_server_module_t& upcalls);

// Has the library tell of connections that close, once it has started.
pmix_status_t watch_for_lost_clients();

// Nothing for a tool.
inline std::optional<int> rank_of(const pmix_proc_t& client) {
    const auto rank = static_cast<int>(client.rank);
    const std::vector<int>& local = pmix_host.local_ranks;
    if (client.nspace != pmix_host.name ||
        std::find(local.begin(), local.end(), rank) == local.end())
        return std::nullopt;
    return rank;
}

// These tell the local clients.
void announce_death(const Death& death);
void announce_event(const Event& event);

template <class T>
void post_to_hub(T message) {
    pmix_host.node->post([message = std::move(message)] {
        pmix_host.node->mail().send(pmix_host.node->mail().hub(), message);
    });
}

// Replies are in the order of the requests.
using OnReplies = std::function<void(const std::vector<Reply>&)>;

// On the loop's thread.
template <class Request>
void ask_each(const std::vector<std::pair<Address, Request>>& requests, const OnReplies& done) {
    if (requests.empty()) return done({});
    const auto replies = std::make_shared<std::vector<Reply>>(requests.size());
    const auto unanswered = std::make_shared<size_t>(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
        pmix_host.node->mail().ask(requests[i].first, requests[i].second, [=](const Reply& reply) {
            (*replies)[i] = reply;
            if (--*unanswered == 0) done(*replies);
        });
    }
}

// From any thread.
template <class Request>
pmix_status_t ask_hub_each(const std::vector<Request>& requests, OnReplies done) {
    if (requests.empty()) return PMIX_ERR_BAD_PARAM;
    std::vector<std::pair<Address, Request>> addressed;
    addressed.reserve(requests.size());
    for (const Request& request : requests)
        addressed.emplace_back(Address{pmix_host.self.step, kHub}, request);
    pmix_host.node->post(
        [addressed = std::move(addressed), done = std::move(done)] { ask_each(addressed, done); });
    return PMIX_SUCCESS;
}

inline Status first_failure(const std::vector<Reply>& replies) {
    for (const Reply& reply : replies) {
        if (!reply.ok()) return reply.status;
    }
    return Status::ok;
}

// An OnReply that passes the status to the library.
inline OnReply status_to(pmix_op_cbfunc_t done, void* context) {
    return [=](const Reply& reply) {
        on_pmix_thread([=, status = reply.status] { done(to_pmix(status), context); });
    };
}

inline OnReplies first_failure_to(pmix_op_cbfunc_t done, void* context) {
    return [=](const auto& replies) { status_to(done, context)({first_failure(replies)}); };
}

// The process set of a step's application.
inline std::string app_set_name(size_t app) {
    return "berth://app/" + std::to_string(app);
}

}  // namespace berth::pmi

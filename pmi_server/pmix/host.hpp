// What the library's upcalls need. They are C functions with no argument for it, and a process has
// one PMIx server, so it is global.
//
// Upcalls run on the library's thread. They copy their arguments and post the work to the loop.
#pragma once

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
    std::vector<int> app_sizes;
};

inline PmixHost pmix_host;

// Each fills in its own upcalls.
void add_exchange_upcalls(pmix_server_module_t& upcalls);
void add_name_upcalls(pmix_server_module_t& upcalls);
void add_job_upcalls(pmix_server_module_t& upcalls);

// These tell the local clients.
void announce_death(const Death& death);
void announce_event(const Event& event);

template <class T>
void post_to_hub(T message) {
    pmix_host.node->post([message = std::move(message)] {
        pmix_host.node->mail().send(pmix_host.node->mail().hub(), message);
    });
}

// An OnReply that passes the status to the library.
inline OnReply status_to(pmix_op_cbfunc_t done, void* context) {
    return [=](const Reply& reply) {
        on_pmix_thread([=, status = reply.status] { done(to_pmix(status), context); });
    };
}

// The process set of a step's application.
inline std::string app_set_name(size_t app) {
    return "berth://app/" + std::to_string(app);
}

}  // namespace berth::pmi

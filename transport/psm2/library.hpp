// libpsm2, loaded at first use: merely loading it costs a tenth of a second.
#pragma once

#include <psm2.h>
#include <psm2_mq.h>

#include <array>
#include <chrono>
#include <memory>
#include <string>

#include "common/environment.hpp"
#include "transport/budget.hpp"

namespace berth::transport {

// clang-format off
#define BERTH_PSM2_CALLS(CALL) \
    CALL(init) CALL(finalize) CALL(error_register_handler) \
    CALL(error_get_string) CALL(ep_open_opts_get_defaults) CALL(ep_open) \
    CALL(ep_close) CALL(ep_query) CALL(ep_connect) \
    CALL(poll) CALL(mq_init) CALL(mq_getopt) \
    CALL(mq_finalize) CALL(mq_send2) CALL(mq_isend2) \
    CALL(mq_irecv2) CALL(mq_improbe2) CALL(mq_imrecv) \
    CALL(mq_cancel) CALL(mq_ipeek_dequeue) CALL(mq_req_free) \
    CALL(mq_iprobe2)
// clang-format on

struct Psm2Calls {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define BERTH_PSM2_MEMBER(name) decltype(&::psm2_##name) name = nullptr;
    BERTH_PSM2_CALLS(BERTH_PSM2_MEMBER)
#undef BERTH_PSM2_MEMBER
};

struct Psm2Options {
    std::array<uint8_t, 16> job_key{};
    Environment variables;        // libpsm2's own, to be set while the endpoint opens.
    bool serves_own_node = true;  // Whether ranks of this node are reached through it too.
    // A peer that has not answered a connection by then counts as dead. 0: wait for ever.
    std::chrono::seconds connect_timeout{};
    std::string library = "libpsm2.so.2";
};

// One open psm2_ep_t, counted against the budget.
class Psm2Endpoint {
  public:
    // kUnavailable if libpsm2 is not installed. Endpoints that another library in this process has
    // open, such as an MPI, count against the budget too.
    static FaultOr<std::unique_ptr<Psm2Endpoint>> open(const Psm2Options& options, Budget& budget);
    // How many endpoints other libraries have open.
    static int64_t foreign_endpoints();

    Psm2Endpoint(const Psm2Endpoint&) = delete;
    Psm2Endpoint& operator=(const Psm2Endpoint&) = delete;
    ~Psm2Endpoint();

    const Psm2Calls& calls() const { return calls_; }
    psm2_ep_t handle() const { return handle_; }
    psm2_epid_t id() const { return id_; }
    // Closing then waits for no peer.
    void close_by_force() { close_mode_ = PSM2_EP_CLOSE_FORCE; }

  private:
    Psm2Endpoint(const Psm2Calls& calls, psm2_ep_t handle, psm2_epid_t id, Budget::Hold hold)
        : calls_(calls), handle_(handle), id_(id), hold_(std::move(hold)) {}

    const Psm2Calls& calls_;
    psm2_ep_t handle_;
    psm2_epid_t id_;
    Budget::Hold hold_;
    int close_mode_ = PSM2_EP_CLOSE_GRACEFUL;
};

}  // namespace berth::transport

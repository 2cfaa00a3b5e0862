// The PMIx server, as the agent sees it. It lives in a module, berth_pmix.so, so that a step
// without Berth's PMI never loads the PMIx library. A process can start it only once.
#pragma once

#include "pmi_server/node/node.hpp"
#include "pmi_server/node/socket_hooks.h"
#include "pmi_server/service.hpp"
#include "pmi_server/tables/server.hpp"

namespace berth::pmi {

// Everything is called on the loop's thread, and calls back on it.
class PmixServer {
  public:
    virtual ~PmixServer() = default;

    virtual berth_socket_hooks hooks() const = 0;
    virtual Result<> start() = 0;

    // Of a local rank.
    virtual const RankKeys& keys_of(int rank) const = 0;

    // Makes the step and its local ranks known.
    virtual Result<> open_step(const Layout& layout,
                               const std::optional<SpawnContext>& spawn_context) = 0;
    virtual Result<Environment> task_variables(int rank) = 0;

    virtual Result<> add_foreign_step(const Layout& layout) = 0;
    // As ModexServer::Store has them.
    virtual void read_data(const Query& query, bool committed, OnReply done) = 0;
    virtual bool holds(int rank, const std::string& key) const = 0;
    // Absent unless the library has it, as text or as bytes.
    virtual TableValue value_of(int rank, const std::string& key) const = 0;
    virtual void announce(const Death& death) = 0;
    virtual void announce(const Event& event) = 0;
};

// The module's one symbol. The arguments outlive the server, which the caller owns.
using MakePmixServer = PmixServer*(Node& node, const ServiceSetup& setup,
                                   const StepSettings& settings);
inline constexpr const char* kMakePmixServer = "berth_make_pmix_server";

}  // namespace berth::pmi

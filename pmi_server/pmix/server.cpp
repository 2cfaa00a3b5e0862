// Starts and stops the OpenPMIx server library, and registers steps and ranks with it.
#include "pmi_server/pmix/server.hpp"

#include "pmi_server/pmix/client_check.hpp"
#include "pmi_server/pmix/host.hpp"
#include "pmi_server/pmix/registration.hpp"
#include "pmi_server/pmix/tap.hpp"
#include "pmi_server/wire/pmix_framer.hpp"

namespace berth::pmi {
namespace {

// For the library in this process.
const Environment& library_settings() {
    static const Environment settings = {
        // The shared-memory stores cannot hold large values, and take long to set up.
        {"PMIX_MCA_gds", "hash"},
        // Every client has this. admit_client() does the real checking.
        {"PMIX_MCA_psec", "native"},
        // A fence within one node must reach the host too, to fail when a rank has died.
        // FenceReplies counts on that.
        {"PMIX_MCA_pmix_server_fence_localonly_opt", "0"},
        // Compressing a fence's data takes longer than sending it.
        {"PMIX_MCA_pcompress_base_limit", std::to_string(INT_MAX)},
        // Otherwise it allocates whatever a header claims.
        {"PMIX_MCA_ptl_base_max_msg_size", std::to_string(PmixFramer::kMaxMessageBytes >> 20)},
        // It would load the components and settings in the user's ~/.pmix.
        {"HOME", "/dev/null"},
        // Loading hwloc's plugins takes longer than all the rest, and XML needs none.
        {"HWLOC_PLUGINS_PATH", ""},
    };
    return settings;
}

Result<> checked(pmix_status_t status, std::string_view call) {
    if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED) return {};
    return fail("{} failed: {}", call, PMIx_Error_string(status));
}

Result<> register_step(const std::string& name, size_t local_ranks, Infos infos) {
    return checked(
        PMIx_server_register_nspace(to_proc(name, 0).nspace, static_cast<int>(local_ranks),
                                    infos.data(), infos.size(), nullptr, nullptr),
        "PMIx_server_register_nspace");
}

class OpenPmixServer final : public PmixServer {
  public:
    OpenPmixServer(Node& node, const ServiceSetup& setup, const StepSettings& settings)
        : setup_(setup), most_mapped_(settings.most_mapped_ranks) {
        pmix_host = {&node, node.mail().self(), setup.node,
                     namespace_of(setup.step_name, node.mail().self().step),
                     faults_of(PMIx_Get_version())};
    }

    ~OpenPmixServer() override {
        if (started_) PMIx_server_finalize();
    }

    berth_socket_hooks hooks() const override {
        return {
            .admit = admit_client,
            .before_recv = note_handshake,
            .after_read = tap_input,
            .before_writev = pmix_host.faults.loses_fence_status ? correct_fence_reply : nullptr,
            .block_listener = pmix_host.faults.listener_polls};
    }

    Result<> start() override {
        for (const auto& [name, value] : library_settings()) setenv(name.c_str(), value.c_str(), 1);
        auto topology = NodeTopology::load(setup_.topology_path);
        if (!topology) return pass_on(topology);
        topology_ = std::move(*topology);

        pmix_server_module_t upcalls{};
        add_exchange_upcalls(upcalls);
        add_name_upcalls(upcalls);
        add_job_upcalls(upcalls);

        const pmix_rank_t member = setup_.member;
        Infos infos;
        infos.add_text(PMIX_SERVER_TMPDIR, setup_.scratch)
            .add_text(PMIX_SYSTEM_TMPDIR, setup_.scratch)
            .add_text(PMIX_SERVER_NSPACE, "agents." + setup_.step_name)
            .add(PMIX_SERVER_RANK, &member, PMIX_PROC_RANK)
            .add_text(PMIX_HOSTNAME, setup_.node)
            .add_flag(PMIX_SERVER_SHARE_TOPOLOGY)
            .add(PMIX_TOPOLOGY, topology_->get(), PMIX_POINTER);
        return checked(PMIx_server_init(&upcalls, infos.data(), infos.size()), "PMIx_server_init")
            .map([this] { started_ = true; })
            .and_then(check_fence_correction);
    }

    std::string locality(const std::vector<int>& cpus) const override {
        return topology_->locality(cpus);
    }

    Result<> open_step(const Layout& layout, const std::optional<SpawnContext>& spawn_context,
                       const std::map<int, Environment>& grant_keys) override {
        pmix_host.app_sizes = layout.app_sizes;
        grant_keys_ = grant_keys;
        Infos infos;
        describe_own_step(setup_, layout, spawn_context, infos);
        if (layout.size() <= most_mapped_) describe_ranks_apps(layout, infos);
        for (const RankGrant& grant : setup_.ranks) {
            infos.add_infos(PMIX_PROC_DATA,
                            describe_rank(grant, layout, grant_keys.at(grant.rank), *topology_));
        }
        auto registered =
            register_placement(layout, setup_.member, grant_keys.size()).and_then([&] {
                return register_step(layout.name, grant_keys.size(), std::move(infos));
            });
        for (auto rank = grant_keys.begin(); registered && rank != grant_keys.end(); ++rank) {
            const pmix_proc_t client = to_proc(layout.name, rank->first);
            registered = checked(PMIx_server_register_client(&client, geteuid(), getegid(), nullptr,
                                                             nullptr, nullptr),
                                 "PMIx_server_register_client");
        }
        return registered;
    }

    Result<Environment> task_variables(int rank) override {
        const pmix_proc_t client = to_proc(pmix_host.name, rank);
        char** entries = nullptr;
        const pmix_status_t status = PMIx_server_setup_fork(&client, &entries);
        Environment variables = read_environment(entries);
        PMIX_ARGV_FREE(entries);
        return checked(status, "PMIx_server_setup_fork").map([&] { return std::move(variables); });
    }

    Result<> add_foreign_step(const Layout& layout) override {
        const auto here =
            std::find_if(layout.members.begin(), layout.members.end(),
                         [&](const Member& member) { return member.node == setup_.node; });
        return register_placement(layout, here - layout.members.begin(), 0);
    }

    void read_data(int rank, bool committed, const std::string& key, OnReply done) override {
        struct Read {
            std::string grant_keys;
            OnReply done;
        };
        Read read{pack_grant_keys(grant_keys_[rank]), std::move(done)};
        // The library never asks its host for the standard's keys, so they come with Berth's own.
        // Not with every key: a client older than PMIx 4 does not know their types.
        for (const RankGrant& grant : setup_.ranks) {
            if (grant.rank != rank || !key.starts_with("berth.")) continue;
            read.grant_keys +=
                pack_infos(standard_grant_keys(grant, grant_keys_[rank], *topology_));
        }
        if (!committed) return read.done({Status::ok, read.grant_keys});
        // A rank that has committed nothing for other nodes is "not found", and still has a grant.
        const auto on_data = [](pmix_status_t, char* data, size_t size, void* context) {
            const std::shared_ptr<Read> begun(static_cast<Read*>(context));
            if (data != nullptr) begun->grant_keys.append(data, size);
            pmix_host.node->post([begun] {
                begun->done({Status::ok, std::move(begun->grant_keys)});
            });
        };
        const pmix_proc_t owner = to_proc(pmix_host.name, rank);
        void* context = new Read(std::move(read));
        const pmix_status_t status = PMIx_server_dmodex_request(&owner, on_data, context);
        if (status != PMIX_SUCCESS) on_data(status, nullptr, 0, context);
    }

    void announce(const Death& death) override { announce_death(death); }
    void announce(const Event& event) override { announce_event(event); }

  private:
    Result<> register_placement(const Layout& layout, size_t member, size_t local_ranks) const {
        auto placement = layout.size() <= most_mapped_ ? describe_placement(layout)
                                                       : describe_neighbours(layout, member);
        if (!placement) return pass_on(placement);
        return register_step(layout.name, local_ranks, std::move(*placement));
    }

    const ServiceSetup& setup_;
    int most_mapped_;
    std::optional<NodeTopology> topology_;
    std::map<int, Environment> grant_keys_;
    bool started_ = false;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] PmixServer* berth_make_pmix_server(
    Node& node, const ServiceSetup& setup, const StepSettings& settings) {
    return new OpenPmixServer(node, setup, settings);
}

}  // namespace berth::pmi

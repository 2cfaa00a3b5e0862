// Starts and stops the OpenPMIx server library, and registers steps and ranks with it.
#include "pmi_server/pmix/server.hpp"

#include <sys/stat.h>

#include "pmi_server/pmix/client_check.hpp"
#include "pmi_server/pmix/host.hpp"
#include "pmi_server/pmix/rank_keys.hpp"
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
        // A fence within one node must reach the host too, to fail when a rank has died.
        // FenceReplies counts on that.
        {"PMIX_MCA_pmix_server_fence_localonly_opt", "0"},
        // A connection that closes is reported at once, not a second later.
        {"PMIX_MCA_pmix_event_caching_window", "0"},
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

// Null if the library does not have it. It asks nobody else.
std::shared_ptr<pmix_value_t> stored_value(const pmix_proc_t& owner, const std::string& key) {
    Infos directives;
    directives.add_flag(PMIX_OPTIONAL);
    pmix_value_t* value = nullptr;
    if (PMIx_Get(&owner, key.c_str(), directives.data(), directives.size(), &value) !=
            PMIX_SUCCESS ||
        value == nullptr) {
        return nullptr;
    }
    return {value, [](pmix_value_t* unused) {
                PMIx_Value_destruct(unused);
                std::free(unused);
            }};
}

// The library holds a request for a rank's data until the rank's first commit.
void on_first_commit(pmix_status_t, char*, size_t, void* rank) {
    pmix_host.node->post(
        [rank = *static_cast<const int*>(rank)] { pmix_host.node->note_commit(rank); });
}

// For a step of version 1, whose agent hands the reply to its library as it is. Not on the
// library's thread.
void answer_plainly(RankData data, const OnReply& done) {
    const auto reply = std::make_shared<Reply>(Reply{Status::ok, std::move(data.committed)});
    export_keys(data.keys, [reply, done](const std::string& keys) {
        reply->bytes += keys;
        pmix_host.node->post([reply, done] { done(std::move(*reply)); });
    });
}

class OpenPmixServer final : public PmixServer {
  public:
    OpenPmixServer(Node& node, const ServiceSetup& setup, const StepSettings& settings)
        : setup_(setup), settings_(settings) {
        pmix_host = {&node, node.mail().self(), setup.node,
                     namespace_of(setup.step_name, node.mail().self().step),
                     faults_of(PMIx_Get_version())};
        for (const RankGrant& grant : setup.ranks) pmix_host.local_ranks.push_back(grant.rank);
    }

    ~OpenPmixServer() override {
        if (started_) PMIx_server_finalize();
    }

    berth_socket_hooks hooks() const override {
        berth_socket_hooks hooks{.admit = admit_client};
        if (settings_.tap) add_tap_hooks(hooks);
        return hooks;
    }

    Result<> start() override {
        for (const auto& [name, value] : library_settings()) setenv(name.c_str(), value.c_str(), 1);
        auto topology = NodeTopology::load(setup_.topology_path);
        if (!topology) return pass_on(topology);
        topology_ = std::move(*topology);

        // A later release of the library than the one that this was built with copies more of them.
        struct {
            pmix_server_module_t known;
            std::array<void*, 32> later;
        } upcalls{};
        for (const auto add : {add_exchange_upcalls, add_name_upcalls, add_job_upcalls,
                               add_query_upcalls, add_control_upcalls}) {
            add(upcalls.known);
        }

        const pmix_proc_t server = to_proc("agents." + setup_.step_name, setup_.member);
        Infos infos;
        infos.add_text(PMIX_SERVER_TMPDIR, setup_.scratch)
            .add_text(PMIX_SYSTEM_TMPDIR, setup_.scratch)
            .add_text(PMIX_SERVER_NSPACE, server.nspace)
            .add(PMIX_SERVER_RANK, &server.rank, PMIX_PROC_RANK)
            .add_text(PMIX_HOSTNAME, setup_.node)
            .add_flag(PMIX_SERVER_TOOL_SUPPORT)
            .add_flag(PMIX_SERVER_SHARE_TOPOLOGY)
            .add(PMIX_TOPOLOGY, topology_->get(), PMIX_POINTER);
        auto started = checked(PMIx_server_init(&upcalls.known, infos.data(), infos.size()),
                               "PMIx_server_init");
        if (!started) return started;
        started_ = true;
        for (const RankGrant& grant : setup_.ranks)
            keys_[grant.rank] = make_rank_keys(grant, setup_.grant_path, *topology_);
        return test_hooks(server).and_then(
            [] { return checked(watch_for_lost_clients(), "PMIx_Register_event_handler"); });
    }

    const RankKeys& keys_of(int rank) const override { return keys_.at(rank); }

    Result<> open_step(const Layout& layout,
                       const std::optional<SpawnContext>& spawn_context) override {
        pmix_host.app_sizes = layout.app_sizes;
        auto registered = register_placement(layout, setup_.member, keys_.size()).and_then([&] {
            return register_step(
                layout.name, keys_.size(),
                describe_own_step(setup_, layout, spawn_context, keys_, is_mapped(layout)));
        });
        for (int& rank : pmix_host.local_ranks) {
            if (registered) registered = register_client(rank);
        }
        return registered;
    }

    Result<Environment> task_variables(int rank) override {
        const pmix_proc_t client = to_proc(pmix_host.name, rank);
        char** entries = nullptr;
        const pmix_status_t status = PMIx_server_setup_fork(&client, &entries);
        Environment variables = read_environment(entries);
        PMIX_ARGV_FREE(entries);
        // Every client has this, and admit_client() does the real checking. A tool is told of no
        // mode, so the library keeps the others.
        variables["PMIX_SECURITY_MODE"] = "native";
        return checked(status, "PMIx_server_setup_fork").map([&] { return std::move(variables); });
    }

    Result<> add_foreign_step(const Layout& layout) override {
        const auto here =
            std::find_if(layout.members.begin(), layout.members.end(),
                         [&](const Member& member) { return member.node == setup_.node; });
        return register_placement(layout, here - layout.members.begin(), 0);
    }

    void read_data(const Query& query, bool committed, OnReply done) override {
        struct Read {
            RankData data;
            bool plain;
            OnReply done;
        };
        Read read{
            {keys_.at(query.rank)}, query.subject == Query::Subject::plain_data, std::move(done)};
        // The library never asks its host for the standard's keys, so they come with Berth's own.
        // Not with every key: a client older than PMIx 4 does not know their types.
        if (!query.key.starts_with("berth.")) read.data.keys.standard.clear();
        const pmix_proc_t owner = to_proc(pmix_host.name, query.rank);
        // A rank that has committed nothing for other nodes is "not found", and still has a grant.
        const auto on_data = [](pmix_status_t, char* data, size_t size, void* context) {
            const std::shared_ptr<Read> begun(static_cast<Read*>(context));
            if (data != nullptr) begun->data.committed.assign(data, size);
            if (begun->plain) {
                return pmix_host.node->post(
                    [begun] { answer_plainly(std::move(begun->data), begun->done); });
            }
            const auto reply =
                std::make_shared<Reply>(Reply{Status::ok, encode(std::exchange(begun->data, {}))});
            pmix_host.node->post([begun, reply] { begun->done(std::move(*reply)); });
        };
        void* context = new Read(std::move(read));
        if (!committed || PMIx_server_dmodex_request(&owner, on_data, context) != PMIX_SUCCESS)
            on_data(PMIX_ERR_NOT_FOUND, nullptr, 0, context);
    }

    bool holds(int rank, const std::string& key) const override {
        return stored_value(to_proc(pmix_host.name, rank), key) != nullptr;
    }

    TableValue value_of(int rank, const std::string& key) const override {
        const auto value = stored_value(to_proc(pmix_host.name, rank), key);
        if (value && value->type == PMIX_STRING && value->data.string != nullptr)
            return {table::Kind::text, value->data.string};
        if (value && value->type == PMIX_BYTE_OBJECT && value->data.bo.size > 0)
            return {table::Kind::bytes, {value->data.bo.bytes, value->data.bo.size}};
        return {};
    }

    void announce(const Death& death) override { announce_death(death); }
    void announce(const Event& event) override { announce_event(event); }

  private:
    bool is_mapped(const Layout& layout) const {
        return layout.size() <= settings_.most_mapped_ranks;
    }

    Result<> test_hooks(const pmix_proc_t& server) const {
        const auto uri = stored_value(server, PMIX_SERVER_URI);
        if (!uri || uri->type != PMIX_STRING) return fail("the PMIx library has no address");
        if (auto tested = test_client_check(uri->data.string); !tested) return tested;
        if (const auto tested = settings_.tap ? test_tap() : Result<>(); !tested) {
            post_to_hub(Notice{fmt::format("the PMIx tap is off, since with {} {}.",
                                           PMIx_Get_version(), tested.error().message)});
        }
        return {};
    }

    Result<> register_client(int& rank) const {
        // A rank can do without it.
        ::mkdir(rank_folder(setup_, rank).c_str(), 0700);
        const pmix_proc_t client = to_proc(pmix_host.name, rank);
        return checked(PMIx_server_register_client(&client, geteuid(), getegid(), nullptr, nullptr,
                                                   nullptr),
                       "PMIx_server_register_client")
            .and_then([&] {
                return checked(PMIx_server_dmodex_request(&client, on_first_commit, &rank),
                               "PMIx_server_dmodex_request");
            });
    }

    Result<> register_placement(const Layout& layout, size_t member, size_t local_ranks) const {
        auto placement = is_mapped(layout) ? describe_placement(layout, setup_.job)
                                           : describe_neighbours(layout, setup_.job, member);
        if (!placement) return pass_on(placement);
        return register_step(layout.name, local_ranks, std::move(*placement));
    }

    const ServiceSetup& setup_;
    StepSettings settings_;
    std::optional<NodeTopology> topology_;
    std::map<int, RankKeys> keys_;
    bool started_ = false;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] PmixServer* berth_make_pmix_server(
    Node& node, const ServiceSetup& setup, const StepSettings& settings) {
    return new OpenPmixServer(node, setup, settings);
}

}  // namespace berth::pmi

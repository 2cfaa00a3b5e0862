#include "pmi_server/pmix/registration.hpp"

#include <fmt/format.h>

#include <numeric>

#include "common/text.hpp"

namespace berth::pmi {
namespace {

constexpr const char* kOversubscribed = "pmix.ndosub";  // PMIX_NODE_OVERSUBSCRIBED, since 4.1.
// Holds 4,096 ranks that are placed at random.
constexpr size_t kMaxAnlMapLength = 65536;

Result<> add_map(Infos& infos, const char* key, const std::string& list,
                 decltype(&PMIx_generate_regex) generate) {
    char* map = nullptr;
    const pmix_status_t status = generate(list.c_str(), &map);
    if (status != PMIX_SUCCESS)
        return fail("PMIx cannot make {}: {}", key, PMIx_Error_string(status));
    const std::unique_ptr<char, decltype(&std::free)> owned(map, std::free);
    infos.add(key, map, PMIX_REGEX);
    return {};
}

Infos for_rank(pmix_rank_t rank) {
    Infos infos;
    infos.add(PMIX_RANK, &rank, PMIX_PROC_RANK);
    return infos;
}

Infos describe_size(const Layout& layout, uint32_t job) {
    Infos infos;
    infos.add_count(PMIX_SESSION_ID, job)
        .add_text(PMIX_JOBID, layout.name)
        .add_count(PMIX_JOB_SIZE, layout.size())
        .add_count(PMIX_MAX_PROCS, layout.size())
        .add_count(PMIX_UNIV_SIZE, layout.universe)
        .add_count(PMIX_JOB_NUM_APPS, layout.app_sizes.size());
    return infos;
}

// Unless the step was spawned, a node knows only the command of its own component.
void describe_apps(const ServiceSetup& setup, const Layout& layout,
                   const std::optional<SpawnContext>& spawn_context, Infos& infos) {
    pmix_rank_t first = 0;
    for (size_t app = 0; app < layout.app_sizes.size(); ++app) {
        Infos about;
        about.add_count(PMIX_APPNUM, app)
            .add_count(PMIX_APP_SIZE, layout.app_sizes[app])
            .add(PMIX_APPLDR, &first, PMIX_PROC_RANK);
        App command;
        if (spawn_context) {
            command = spawn_context->apps.at(app);
        } else if (static_cast<int>(app) == setup.appnum) {
            command = {.arguments = setup.arguments, .folder = setup.folder};
        }
        if (!command.arguments.empty()) about.add_text(PMIX_APP_ARGV, join(command.arguments, " "));
        if (!command.folder.empty()) about.add_text(PMIX_WDIR, command.folder);
        infos.add_infos(PMIX_APP_INFO_ARRAY, about);
        first += layout.app_sizes[app];
    }
}

// Two components on one node have a server each, and so count as two nodes: "n0" and "n0+1".
std::vector<std::string> host_names(const Layout& layout) {
    std::map<std::string, int> uses;
    std::vector<std::string> names;
    for (const Member& member : layout.members) {
        const int earlier = uses[member.node]++;
        names.push_back(earlier == 0 ? member.node : fmt::format("{}+{}", member.node, earlier));
    }
    return names;
}

// A client older than PMIx 4 stops reading at a type that it does not know, so the standard's keys
// must be the rank's last.
void add_standard_keys(const std::string& packed, Infos& infos) {
    if (packed.empty()) return;
    if (auto standard = Unpacker(packed).infos()) infos.append(std::move(*standard));
}

void add_grant_keys(const RankKeys& keys, Infos& infos) {
    for (const auto& [key, value] : decode<Environment>(keys.grant).value_or(Environment()))
        infos.add_text(key.c_str(), value);
}

Infos describe_rank(const Layout& layout, int rank) {
    const int app = layout.app_of(rank);
    const pmix_rank_t global = rank;
    const pmix_rank_t in_app =
        rank - std::accumulate(layout.app_sizes.begin(), layout.app_sizes.begin() + app, 0);
    Infos infos = for_rank(rank);
    infos.add_count(PMIX_APPNUM, app)
        .add(PMIX_GLOBAL_RANK, &global, PMIX_PROC_RANK)
        .add(PMIX_APP_RANK, &in_app, PMIX_PROC_RANK);
    return infos;
}

Infos describe_node(const std::string& host, size_t member, size_t ranks) {
    Infos node;
    node.add_text(PMIX_HOSTNAME, host)
        .add_count(PMIX_NODEID, member)
        .add_count(PMIX_NODE_SIZE, ranks);
    return node;
}

void describe_own_node(const ServiceSetup& setup, const Layout& layout, const std::string& host,
                       const std::map<int, RankKeys>& keys, Infos& infos) {
    std::vector<pmix_proc_t> procs;
    for (const auto& [rank, own] : keys) {
        procs.push_back(to_proc(layout.name, rank));
        Infos about = describe_rank(layout, rank);
        // An OpenPMIx 4.2.2 client looks for the size of its own node among a rank's keys.
        about.add_text(PMIX_PROCDIR, rank_folder(setup, rank))
            .add_count(PMIX_NODE_SIZE, keys.size());
        add_grant_keys(own, about);
        add_standard_keys(own.standard, about);
        infos.add_infos(PMIX_PROC_DATA, about);
    }
    infos.add_infos(PMIX_NODE_INFO_ARRAY,
                    describe_node(host, setup.member, procs.size())
                        .add_array(PMIX_LOCAL_PROCS, procs.data(), procs.size(), PMIX_PROC));
}

void describe_other_node(const Layout& layout, const std::string& host, size_t member,
                         Infos& infos) {
    const std::vector<int> ranks = layout.members[member].ranks();
    const std::vector<std::string>& keys = layout.members[member].keys;
    for (size_t index = 0; index < ranks.size(); ++index) {
        Infos about = describe_rank(layout, ranks[index]);
        if (index < keys.size()) add_standard_keys(keys[index], about);
        infos.add_infos(PMIX_PROC_DATA, about);
    }
    infos.add_infos(PMIX_NODE_INFO_ARRAY, describe_node(host, member, ranks.size()));
}

}  // namespace

Result<Infos> describe_placement(const Layout& layout, uint32_t job) {
    std::vector<std::string> rank_lists;
    rank_lists.reserve(layout.members.size());
    for (const Member& member : layout.members) {
        rank_lists.push_back(fmt::format("{}", fmt::join(member.ranks(), ",")));
    }
    Infos infos = describe_size(layout, job);
    return add_map(infos, PMIX_NODE_MAP, join(host_names(layout), ","), PMIx_generate_regex)
        .and_then(
            [&] { return add_map(infos, PMIX_PROC_MAP, join(rank_lists, ";"), PMIx_generate_ppn); })
        .map([&] { return std::move(infos); });
}

Infos describe_neighbours(const Layout& layout, uint32_t job, size_t member) {
    Infos infos = describe_size(layout, job);
    infos.add_count(PMIX_NUM_NODES, layout.members.size());
    // OpenPMIx 4.2.2 turns every client away if it knows nothing of the last rank.
    const int last = layout.size() - 1;
    infos.add_infos(PMIX_PROC_DATA, for_rank(last).add_count(PMIX_APPNUM, layout.app_of(last)));
    if (member >= layout.members.size()) return infos;
    const std::string& host = layout.members[member].node;
    const std::vector<int> ranks = layout.members[member].ranks();
    const pmix_rank_t leader = ranks.front();
    Infos node = describe_node(host, member, ranks.size());
    node.add_text(PMIX_LOCAL_PEERS, fmt::format("{}", fmt::join(ranks, ",")))
        .add_count(PMIX_LOCAL_SIZE, ranks.size())
        .add(PMIX_LOCALLDR, &leader, PMIX_PROC_RANK);
    infos.add_infos(PMIX_NODE_INFO_ARRAY, node);
    for (size_t index = 0; index < ranks.size(); ++index) {
        const auto place = static_cast<uint16_t>(index);
        infos.add_infos(PMIX_PROC_DATA, for_rank(ranks[index])
                                            .add_count(PMIX_APPNUM, layout.app_of(ranks[index]))
                                            .add_text(PMIX_HOSTNAME, host)
                                            .add_count(PMIX_NODEID, member)
                                            .add(PMIX_LOCAL_RANK, &place, PMIX_UINT16)
                                            .add(PMIX_NODE_RANK, &place, PMIX_UINT16));
    }
    return infos;
}

Infos describe_own_step(const ServiceSetup& setup, const Layout& layout,
                        const std::optional<SpawnContext>& spawn_context,
                        const std::map<int, RankKeys>& keys, bool mapped) {
    const pmix_rank_t offset = 0;
    Infos infos;
    // The first id files the session's keys. Only the second tells a client which session is its
    // own.
    infos.add_count(PMIX_SESSION_ID, setup.job)
        .add_infos(PMIX_JOB_INFO_ARRAY, Infos().add_count(PMIX_SESSION_ID, setup.job))
        .add(PMIX_NPROC_OFFSET, &offset, PMIX_PROC_RANK);
    infos.add_text(PMIX_TMPDIR, setup.scratch)
        .add_text(PMIX_NSDIR, setup.scratch)
        .add_flag(PMIX_TDIR_RMCLEAN);
    const RankGrant& any = setup.ranks.front();
    if (any.oversubscribed) infos.add_flag(kOversubscribed);
    if (!any.job_key.empty()) {
        // Open MPI 5 takes PSM2's key from here, in this form.
        const size_t half = any.job_key.size() / 2;
        infos.add_text(PMIX_CREDENTIAL,
                       any.job_key.substr(0, half) + "-" + any.job_key.substr(half));
        infos.add_bytes(PMIX_ALLOC_FABRIC_SEC_KEY, any.job_key);
    }
    if (spawn_context) {
        const pmix_proc_t parent =
            to_proc(spawn_context->parent_namespace, spawn_context->parent_rank);
        infos.add_flag(PMIX_SPAWNED).add(PMIX_PARENT_ID, &parent, PMIX_PROC);
    }
    describe_apps(setup, layout, spawn_context, infos);

    if (!mapped) {
        describe_own_node(setup, layout, setup.node, keys, infos);
        return infos;
    }
    const auto member_of = layout.index_ranks();
    if (const auto mapping =
            member_of ? process_mapping(*member_of, kMaxAnlMapLength) : std::nullopt)
        infos.add_text(PMIX_ANL_MAP, *mapping);
    const std::vector<std::string> hosts = host_names(layout);
    for (int member = 0; member < std::ssize(hosts); ++member) {
        member == setup.member ? describe_own_node(setup, layout, hosts[member], keys, infos)
                               : describe_other_node(layout, hosts[member], member, infos);
    }
    return infos;
}

std::string rank_folder(const ServiceSetup& setup, int rank) {
    return fmt::format("{}/rank.{}", setup.scratch, rank);
}

// A negative count of local ranks makes it an update.
void store_remote_keys(const pmix_proc_t& owner, const RankKeys& keys) {
    Infos about = for_rank(owner.rank);
    add_grant_keys(keys, about);
    add_standard_keys(keys.standard, about);
    Infos update;
    update.add_infos(PMIX_PROC_DATA, about);
    PMIx_server_register_nspace(owner.nspace, -1, update.data(), update.size(), nullptr, nullptr);
}

// The library exports the keys of a namespace as it does those of a rank.
void export_keys(const RankKeys& keys, std::function<void(std::string)> done) {
    struct Export {
        pmix_proc_t holder;
        std::function<void(std::string)> done;
    };
    static uint64_t exports = 0;
    const pmix_proc_t holder = to_proc(fmt::format("keys.{}", ++exports), PMIX_RANK_WILDCARD);
    Infos infos;
    add_grant_keys(keys, infos);
    add_standard_keys(keys.standard, infos);
    PMIx_server_register_nspace(holder.nspace, 0, infos.data(), infos.size(), nullptr, nullptr);
    const auto on_data = [](pmix_status_t, char* data, size_t size, void* context) {
        const std::unique_ptr<Export> begun(static_cast<Export*>(context));
        PMIx_server_deregister_nspace(
            begun->holder.nspace, [](pmix_status_t, void*) {}, nullptr);
        begun->done(data == nullptr ? "" : std::string(data, size));
    };
    void* context = new Export{holder, std::move(done)};
    if (PMIx_server_dmodex_request(&holder, on_data, context) != PMIX_SUCCESS)
        on_data(PMIX_ERROR, nullptr, 0, context);
}

}  // namespace berth::pmi

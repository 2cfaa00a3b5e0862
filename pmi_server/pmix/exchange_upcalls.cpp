// Fences, connects, groups and direct modex.
#include <set>

#include "pmi_server/pmix/host.hpp"
#include "pmi_server/pmix/registration.hpp"
#include "pmi_server/pmix/tap.hpp"

namespace berth::pmi {
namespace {

constexpr const char* kLocalStatus = "pmix.loc.col.st";  // PMIX_LOCAL_COLLECTIVE_STATUS, since 4.2.

bool is_tapped(const Group& group) {
    const auto own = group.ranks.find(pmix_host.self.step);
    return own != group.ranks.end() && tap_follows(own->second);
}

pmix_status_t start_collective(const std::optional<Group>& group, InfoSpan infos, std::string share,
                               OnReply done) {
    if (!group) return PMIX_ERR_BAD_PARAM;
    const bool whole = find_number(infos, kLocalStatus).value_or(PMIX_SUCCESS) == PMIX_SUCCESS;
    const auto own =
        std::make_shared<Reply>(Reply{whole ? Status::ok : Status::peer_ended, std::move(share)});
    pmix_host.node->post(
        [=, timeout = find_timeout(infos), tapped = is_tapped(*group), done = std::move(done)] {
            if (!tapped) pmix_host.node->presume_arrived(*group);
            pmix_host.node->collect(*group, std::move(*own), timeout, done);
        });
    return PMIX_SUCCESS;
}

OnReply data_to(pmix_modex_cbfunc_t done, void* context) {
    return [=](Reply reply) {
        const auto bytes = std::make_shared<std::string>(std::move(reply.bytes));
        done(to_pmix(reply.status), bytes->empty() ? nullptr : bytes->data(), bytes->size(),
             context, release_kept, keep(bytes));
    };
}

pmix_status_t on_fence(const pmix_proc_t procs[], size_t proc_count, const pmix_info_t info[],
                       size_t info_count, char* data, size_t size, pmix_modex_cbfunc_t done,
                       void* context) {
    const std::unique_ptr<char, decltype(&std::free)> owned(data, std::free);
    const InfoSpan infos(info, info_count);
    const auto group = to_group(Operation::fence, "", {procs, proc_count});
    const auto status = note_fence_upcall(group ? std::optional(group->key()) : std::nullopt);
    if (!group) return *status = PMIX_ERR_BAD_PARAM;
    const bool collects = has_flag(infos, PMIX_COLLECT_DATA);
    const bool tapped = is_tapped(*group);
    const bool can_fail = tapped || !pmix_host.faults.loses_fence_status ||
                          group->among(pmix_host.self.step, pmix_host.local_ranks).size() < 2;
    if (tapped && collects && proc_count == 1 && procs[0].rank == PMIX_RANK_WILDCARD) {
        pmix_host.node->post([] { pmix_host.node->note_shared(); });
    }
    const auto on_result = [size, status, can_fail, deliver = data_to(done, context)](Reply reply) {
        if (reply.status == Status::too_large) {
            Mailbox& mail = pmix_host.node->mail();
            mail.send(mail.hub(),
                      Notice{fmt::format(
                          "a fence failed, since it would collect more than {} bytes. The ranks on "
                          "{} put {}. "
                          "Without PMIX_COLLECT_DATA, values are fetched one rank at a time.",
                          kMaxExchangeBytes, pmix_host.node_name, size)});
        }
        if (!reply.ok() && !can_fail) {
            return post_to_hub(Notice{
                fmt::format("ending the step, since a fence has failed ({}), and without the PMIx "
                            "tap this OpenPMIx would tell ranks that it succeeded.",
                            describe(reply.status)),
                1});
        }
        *status = to_pmix(reply.status);
        deliver(std::move(reply));
    };
    return start_collective(group, infos,
                            collects && data != nullptr ? std::string(data, size) : "", on_result);
}

template <Operation operation>
pmix_status_t on_connection(const pmix_proc_t procs[], size_t proc_count, const pmix_info_t info[],
                            size_t info_count, pmix_op_cbfunc_t done, void* context) {
    return start_collective(to_group(operation, "", {procs, proc_count}), {info, info_count}, "",
                            status_to(done, context));
}

// The library's handles of the destructs that are under way. Only its own thread uses this.
std::set<void*> destructs;

// A library that calls twice frees the handle at the first answer, so only one call may have one.
// Answering the first at once would do that too, but the library takes a group with a wildcard rank
// for local, so its other nodes would be left out.
pmix_status_t destruct_group_once(const Group& group, InfoSpan infos, pmix_info_cbfunc_t done,
                                  void* context) {
    if (!destructs.insert(context).second) return PMIX_SUCCESS;
    return start_collective(group, infos, "", [=](const Reply& reply) {
        on_pmix_thread([=, status = reply.status] {
            destructs.erase(context);
            done(to_pmix(status), nullptr, 0, context, nullptr, nullptr);
        });
    });
}

// Every member derives the same context id from the group's name and ranks, so none is handed out.
// A name can be used again only once its group has been destructed.
pmix_status_t on_group(pmix_group_operation_t operation, char name[], const pmix_proc_t procs[],
                       size_t proc_count, const pmix_info_t info[], size_t info_count,
                       pmix_info_cbfunc_t done, void* context) {
    const InfoSpan infos(info, info_count);
    const auto group = to_group(
        operation == PMIX_GROUP_CONSTRUCT ? Operation::construct_group : Operation::destruct_group,
        name, {procs, proc_count});
    if (!group) return PMIX_ERR_BAD_PARAM;
    if (operation == PMIX_GROUP_DESTRUCT && pmix_host.faults.repeats_group_destruct)
        return destruct_group_once(*group, infos, done, context);
    const auto results = std::make_shared<Infos>();
    if (has_flag(infos, PMIX_GROUP_ASSIGN_CONTEXT_ID)) {
        results->add_size(PMIX_GROUP_CONTEXT_ID, group->key() >> 1 | 1);
    }
    results->add_array(PMIX_GROUP_MEMBERSHIP, procs, proc_count, PMIX_PROC);
    const pmix_value_t* data = find_value(infos, PMIX_GROUP_ENDPT_DATA);
    const bool has_data = data != nullptr && data->type == PMIX_BYTE_OBJECT;
    return start_collective(group, infos,
                            has_data ? std::string(data->data.bo.bytes, data->data.bo.size) : "",
                            [=](const Reply& reply) {
                                if (!reply.bytes.empty())
                                    results->add_bytes(PMIX_GROUP_ENDPT_DATA, reply.bytes);
                                done(to_pmix(reply.status), results->data(), results->size(),
                                     context, release_kept, keep(results));
                            });
}

void deliver_rank(const pmix_proc_t& owner, const Reply& reply, pmix_modex_cbfunc_t done,
                  void* context) {
    auto decoded = decode<RankData>(reply.bytes);
    if (!decoded) return data_to(done, context)({reply.ok() ? Status::invalid : reply.status});
    const auto bytes = std::make_shared<std::string>(std::move(decoded->committed));
    // Never with a null pointer, for which the library would copy the step's keys to the rank.
    const auto deliver = [=](const std::string& keys) {
        bytes->append(keys);
        done(PMIX_SUCCESS, bytes->data(), bytes->size(), context, release_kept, keep(bytes));
    };
    if (decoded->keys.grant.empty()) return deliver("");  // From a step of version 1.
    if (owner.nspace != pmix_host.name && pmix_host.faults.ignores_foreign_keys)
        return export_keys(decoded->keys, deliver);
    store_remote_keys(owner, decoded->keys);
    deliver("");
}

// A request for no particular rank is for the step's own keys, which finding the step registers.
pmix_status_t on_direct_modex(const pmix_proc_t* proc, const pmix_info_t info[], size_t info_count,
                              pmix_modex_cbfunc_t done, void* context) {
    const auto step = step_of_namespace(proc->nspace);
    const bool whole_step = proc->rank == PMIX_RANK_WILDCARD;
    if (!step || (!whole_step && proc->rank >= kMaxRanks)) return PMIX_ERR_NOT_FOUND;
    const int timeout = find_timeout({info, info_count});
    const Query query{Query::Subject::data, static_cast<int>(proc->rank),
                      find_text({info, info_count}, PMIX_REQUIRED_KEY).value_or(""), timeout};
    pmix_host.node->post([=, owner = *proc] {
        if (!whole_step) {
            return pmix_host.node->query(*step, query, timeout, [=](const Reply& reply) {
                deliver_rank(owner, reply, done, context);
            });
        }
        pmix_host.node->find_step(*step, [=](const KnownStep* known) {
            data_to(done, context)({known == nullptr ? Status::not_found : Status::ok});
        });
    });
    return PMIX_SUCCESS;
}

}  // namespace

void add_exchange_upcalls(pmix_server_module_t& upcalls) {
    upcalls.fence_nb = on_fence;
    upcalls.connect = on_connection<Operation::connect>;
    upcalls.disconnect = on_connection<Operation::disconnect>;
    upcalls.group = on_group;
    upcalls.direct_modex = on_direct_modex;
}

}  // namespace berth::pmi

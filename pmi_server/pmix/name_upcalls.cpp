// Publish, lookup and unpublish. Each key is a request of its own to the hub.
#include "pmi_server/pmix/host.hpp"

namespace berth::pmi {
namespace {

// No rank has this, so a tool can unpublish only what tools have published.
constexpr int kToolRank = -1;

pmix_status_t on_publish(const pmix_proc_t* proc, const pmix_info_t info[], size_t info_count,
                         pmix_op_cbfunc_t done, void* context) {
    const InfoSpan infos(info, info_count);
    const auto range = find_number(infos, PMIX_RANGE).value_or(PMIX_RANGE_SESSION);
    std::vector<Publish> requests;
    for (const pmix_info_t& item : infos) {
        if (std::string_view(item.key).starts_with("pmix.")) continue;  // A directive.
        const auto text = find_text({&item, 1}, item.key);
        requests.push_back(
            {{.key = item.key,
              .value = text ? *text : pack(&item.value, 1, PMIX_VALUE),
              .packed = !text,
              .read_once = find_number(infos, PMIX_PERSISTENCE) == PMIX_PERSIST_FIRST_READ,
              .step_only = range == PMIX_RANGE_NAMESPACE || range == PMIX_RANGE_LOCAL ||
                           range == PMIX_RANGE_PROC_LOCAL,
              .publisher = proc->nspace,
              .rank = rank_of(*proc).value_or(kToolRank)}});
    }
    return ask_hub_each(requests, first_failure_to(done, context));
}

void deliver_names(const std::vector<Reply>& replies, pmix_lookup_cbfunc_t done, void* context) {
    std::vector<pmix_pdata_t> found;
    Infos values;  // Owns what `found` points to.
    for (const Reply& reply : replies) {
        const auto name = decode<Name>(reply.bytes);
        if (!name) continue;
        pmix_value_t& value = values.add_empty().value;
        if (name->packed) {
            Unpacker(name->value).get(&value, 1, PMIX_VALUE);
        } else {
            PMIx_Value_load(&value, name->value.c_str(), PMIX_STRING);
        }
        found.push_back({.proc = to_proc(name->publisher, name->rank), .value = value});
        name->key.copy(found.back().key, PMIX_MAX_KEYLEN);
    }
    done(to_pmix(found.empty() ? first_failure(replies) : Status::ok), found.data(), found.size(),
         context);
}

pmix_status_t on_lookup(const pmix_proc_t*, char** keys, const pmix_info_t info[],
                        size_t info_count, pmix_lookup_cbfunc_t done, void* context) {
    const InfoSpan infos(info, info_count);
    // The standard makes PMIX_WAIT a count, and Open MPI passes a flag.
    const bool wait = has_flag(infos, PMIX_WAIT) || find_number(infos, PMIX_WAIT);
    std::vector<Lookup> requests;
    for (const std::string& key : to_strings(keys))
        requests.push_back({key, wait, find_timeout(infos)});
    return ask_hub_each(requests, [=](const std::vector<Reply>& replies) {
        on_pmix_thread([=] { deliver_names(replies, done, context); });
    });
}

pmix_status_t on_unpublish(const pmix_proc_t* proc, char** keys, const pmix_info_t[], size_t,
                           pmix_op_cbfunc_t done, void* context) {
    const auto rank = rank_of(*proc).value_or(kToolRank);
    std::vector<Unpublish> requests;
    for (const std::string& key : to_strings(keys)) requests.push_back({key, rank});
    if (requests.empty()) requests.push_back({std::nullopt, rank});
    return ask_hub_each(requests, first_failure_to(done, context));
}

}  // namespace

void add_name_upcalls(pmix_server_module_t& upcalls) {
    upcalls.publish = on_publish;
    upcalls.lookup = on_lookup;
    upcalls.unpublish = on_unpublish;
}

}  // namespace berth::pmi

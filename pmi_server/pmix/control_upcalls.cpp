// Tools that attach, signals, and logging.
#include <csignal>

#include "pmi_server/pmix/host.hpp"

namespace berth::pmi {
namespace {

// admit_client() has found the tool to be the user's. One that has a name keeps it.
void on_tool(pmix_info_t* info, size_t info_count, pmix_tool_connection_cbfunc_t done,
             void* context) {
    static int tools = 0;
    const InfoSpan infos(info, info_count);
    const std::string name = find_text(infos, PMIX_NSPACE)
                                 .value_or(fmt::format("tool.{}.{}", pmix_host.node_name, ++tools));
    const pmix_value_t* rank = find_value(infos, PMIX_RANK);
    pmix_proc_t tool =
        to_proc(name, rank != nullptr && rank->type == PMIX_PROC_RANK ? rank->data.rank : 0);
    done(PMIX_SUCCESS, &tool, context);
}

std::optional<int64_t> signal_wanted(InfoSpan directives) {
    static const std::map<std::string_view, int> by_flag = {{PMIX_JOB_CTRL_KILL, SIGKILL},
                                                            {PMIX_JOB_CTRL_TERMINATE, SIGTERM},
                                                            {PMIX_JOB_CTRL_PAUSE, SIGSTOP},
                                                            {PMIX_JOB_CTRL_RESUME, SIGCONT}};
    for (const auto& [flag, number] : by_flag) {
        if (has_flag(directives, flag)) return number;
    }
    return find_number(directives, PMIX_JOB_CTRL_SIGNAL);
}

// The library itself removes the files that a client registers for clean-up.
pmix_status_t on_job_control(const pmix_proc_t*, const pmix_proc_t targets[], size_t target_count,
                             const pmix_info_t directives[], size_t directive_count,
                             pmix_info_cbfunc_t done, void* context) {
    const auto number = signal_wanted({directives, directive_count});
    if (!number) return PMIX_ERR_NOT_SUPPORTED;
    const pmix_proc_t everyone = to_proc(pmix_host.name, PMIX_RANK_WILDCARD);
    const auto group =
        to_group(Operation::get, "",
                 target_count == 0 ? std::span(&everyone, 1) : std::span(targets, target_count));
    if (!group || *number < 0 || *number >= NSIG) return PMIX_ERR_BAD_PARAM;

    const auto finish = [=](Status status) {
        on_pmix_thread([=] { done(to_pmix(status), nullptr, 0, context, nullptr, nullptr); });
    };
    const auto send = [=](const std::vector<Address>& members) {
        if (members.empty()) return finish(Status::not_found);
        std::vector<std::pair<Address, Signal>> orders;
        orders.reserve(members.size());
        for (const Address& member : members)
            orders.push_back({member, {group->ranks.at(member.step), static_cast<int>(*number)}});
        ask_each(orders, [finish](const auto& replies) { finish(first_failure(replies)); });
    };
    pmix_host.node->post([=] { pmix_host.node->find_members(*group, send); });
    return PMIX_SUCCESS;
}

void on_log(const pmix_proc_t*, const pmix_info_t data[], size_t data_count, const pmix_info_t[],
            size_t, pmix_op_cbfunc_t done, void* context) {
    std::vector<Log> logs;
    Status refusal = Status::invalid;
    for (const pmix_info_t& item : InfoSpan(data, data_count)) {
        const bool to_output = item.key == std::string_view(PMIX_LOG_STDOUT);
        auto text = find_text({&item, 1}, to_output ? PMIX_LOG_STDOUT : PMIX_LOG_STDERR);
        if (!text) continue;
        if (text->size() > Log::kMaxBytes) {
            logs.clear();
            refusal = Status::too_large;
            break;
        }
        if (!text->ends_with('\n')) *text += '\n';
        logs.push_back({to_output, std::move(*text)});
    }
    if (ask_hub_each(logs, first_failure_to(done, context)) != PMIX_SUCCESS)
        status_to(done, context)({refusal});
}

}  // namespace

void add_control_upcalls(pmix_server_module_t& upcalls) {
    upcalls.tool_connected = on_tool;
    upcalls.job_control = on_job_control;
    upcalls.log = on_log;
}

}  // namespace berth::pmi

// PMIx_Query_info: process sets, namespaces, process tables and the time that is left.
#include <sys/wait.h>

#include <numeric>

#include "common/text.hpp"
#include "pmi_server/pmix/host.hpp"
#include "pmi_server/protocol/reports.hpp"

namespace berth::pmi {
namespace {

struct Qualifiers {
    std::optional<std::string> name_space, process_set;
};

// Each answerer runs on the loop, and calls this once: with no item if it has no answer.
using OnAnswer = std::function<void(Infos)>;

void answer_text(const OnAnswer& done, const char* key, const std::string& text) {
    done(std::move(Infos().add_text(key, text)));
}

std::vector<std::string> set_names() {
    std::vector<std::string> names;
    names.reserve(pmix_host.app_sizes.size());
    for (size_t app = 0; app < pmix_host.app_sizes.size(); ++app)
        names.push_back(app_set_name(app));
    return names;
}

void count_sets(const Qualifiers&, const OnAnswer& done) {
    done(std::move(Infos().add_size(PMIX_QUERY_NUM_PSETS, pmix_host.app_sizes.size())));
}

void list_sets(const Qualifiers&, const OnAnswer& done) {
    answer_text(done, PMIX_QUERY_PSET_NAMES, join(set_names(), ","));
}

void list_set_members(const Qualifiers& about, const OnAnswer& done) {
    const std::vector<int>& sizes = pmix_host.app_sizes;
    const std::vector<std::string> names = set_names();
    const auto named = std::find(names.begin(), names.end(), about.process_set);
    if (named == names.end()) return done({});
    const auto app = sizes.begin() + (named - names.begin());
    const int first = std::accumulate(sizes.begin(), app, 0);
    std::vector<pmix_proc_t> members;
    members.reserve(*app);
    for (int i = 0; i < *app; ++i) members.push_back(to_proc(pmix_host.name, first + i));
    done(std::move(
        Infos().add_array(PMIX_QUERY_PSET_MEMBERSHIP, members.data(), members.size(), PMIX_PROC)));
}

void list_namespaces(const Qualifiers&, const OnAnswer& done) {
    Mailbox& mail = pmix_host.node->mail();
    mail.ask(mail.hub(), ListSteps{}, [done](const Reply& reply) {
        reply.ok() ? answer_text(done, PMIX_QUERY_NAMESPACES, reply.bytes) : done({});
    });
}

void find_time_left(const Qualifiers&, const OnAnswer& done) {
    Mailbox& mail = pmix_host.node->mail();
    mail.ask(mail.hub(), FindTimeLeft{}, [done](const Reply& reply) {
        Infos answer;
        if (const auto seconds = decode<uint32_t>(reply.bytes))
            answer.add_count(PMIX_TIME_REMAINING, *seconds);
        done(std::move(answer));
    });
}

pmix_proc_state_t state_of(const TaskReport& task) {
    const auto& [rank, state, wait_status] = task.rank;
    if (!wait_status) {
        if (task.pid == 0) return PMIX_PROC_STATE_LAUNCH_UNDERWAY;
        return state == RankState::running ? PMIX_PROC_STATE_CONNECTED : PMIX_PROC_STATE_RUNNING;
    }
    if (WIFSIGNALED(*wait_status)) return PMIX_PROC_STATE_ABORTED_BY_SIG;
    return *wait_status == 0 ? PMIX_PROC_STATE_TERMINATED : PMIX_PROC_STATE_TERM_NON_ZERO;
}

// `replies` are those of the members in `asked`. There is no table unless all have answered.
Infos make_table(const char* key, const Layout& layout,
                 const std::vector<std::pair<Address, ListTasks>>& asked,
                 const std::vector<Reply>& replies) {
    std::vector<std::vector<TaskReport>> tasks;  // The table points into them.
    std::vector<pmix_proc_info_t> table;
    for (size_t i = 0; i < replies.size(); ++i) {
        auto reported = decode<std::vector<TaskReport>>(replies[i].bytes);
        if (!reported) return {};
        const std::string& node = layout.members[asked[i].first.member].node;
        for (TaskReport& task : tasks.emplace_back(std::move(*reported))) {
            table.push_back({to_proc(layout.name, task.rank.rank), const_cast<char*>(node.c_str()),
                             task.program.data(), task.pid,
                             exit_code_of(task.rank.wait_status.value_or(0)), state_of(task)});
        }
    }
    if (table.empty()) return {};
    std::sort(table.begin(), table.end(),
              [](const auto& one, const auto& other) { return one.proc.rank < other.proc.rank; });
    return std::move(Infos().add_array(key, table.data(), table.size(), PMIX_PROC_INFO));
}

template <bool local>
void list_tasks(const Qualifiers& about, const OnAnswer& done) {
    const auto step = step_of_namespace(about.name_space.value_or(pmix_host.name));
    if (!step) return done({});
    pmix_host.node->find_step(*step, [step, done](const KnownStep* known) {
        if (known == nullptr) return done({});
        std::vector<std::pair<Address, ListTasks>> requests;
        for (int member = 0; member < std::ssize(known->layout.members); ++member) {
            if (!local || known->layout.members[member].node == pmix_host.node_name)
                requests.push_back({{*step, member}, {}});
        }
        ask_each(requests, [=](const std::vector<Reply>& replies) {
            done(make_table(local ? PMIX_QUERY_LOCAL_PROC_TABLE : PMIX_QUERY_PROC_TABLE,
                            known->layout, requests, replies));
        });
    });
}

using Answerer = void (*)(const Qualifiers&, const OnAnswer&);

const std::map<std::string_view, Answerer>& answerers() {
    static const std::map<std::string_view, Answerer> table = {
        {PMIX_QUERY_NUM_PSETS, count_sets},
        {PMIX_QUERY_PSET_NAMES, list_sets},
        {PMIX_QUERY_PSET_MEMBERSHIP, list_set_members},
        {PMIX_QUERY_NAMESPACES, list_namespaces},
        {PMIX_QUERY_PROC_TABLE, list_tasks<false>},
        {PMIX_QUERY_LOCAL_PROC_TABLE, list_tasks<true>},
        {PMIX_TIME_REMAINING, find_time_left}};
    return table;
}

// A client's query, whose keys are answered one after another.
struct Inquiry {
    std::vector<std::pair<Answerer, Qualifiers>> questions;
    size_t answered = 0;
    Infos answers;
    pmix_info_cbfunc_t done = nullptr;
    void* context = nullptr;
};

void answer_next(const std::shared_ptr<Inquiry>& inquiry) {
    if (inquiry->answered == inquiry->questions.size()) {
        return on_pmix_thread([inquiry] {
            Infos& answers = inquiry->answers;
            inquiry->done(answers.size() == 0 ? PMIX_ERR_NOT_FOUND : PMIX_SUCCESS, answers.data(),
                          answers.size(), inquiry->context, release_kept, keep(inquiry));
        });
    }
    const auto& [answerer, about] = inquiry->questions[inquiry->answered++];
    answerer(about, [inquiry](Infos answer) {
        inquiry->answers.append(std::move(answer));
        pmix_host.node->post([inquiry] { answer_next(inquiry); });
    });
}

pmix_status_t on_query(pmix_proc_t*, pmix_query_t* queries, size_t query_count,
                       pmix_info_cbfunc_t done, void* context) {
    const auto inquiry = std::make_shared<Inquiry>(Inquiry{.done = done, .context = context});
    for (const pmix_query_t& query : std::span(queries, query_count)) {
        const InfoSpan qualifiers(query.qualifiers, query.nqual);
        const Qualifiers about{find_text(qualifiers, PMIX_NSPACE),
                               find_text(qualifiers, PMIX_PSET_NAME)};
        for (const std::string& key : to_strings(query.keys)) {
            if (answerers().contains(key))
                inquiry->questions.emplace_back(answerers().at(key), about);
        }
    }
    pmix_host.node->post([inquiry] { answer_next(inquiry); });
    return PMIX_SUCCESS;
}

}  // namespace

void add_query_upcalls(pmix_server_module_t& upcalls) {
    upcalls.query = on_query;
}

}  // namespace berth::pmi

// Queries, spawns, events, signals and logs.
#include <semaphore.h>

#include "client.h"

static char event_text[kResultBytes];
static sem_t event_seen;

static void on_event(size_t handler, pmix_status_t code, const pmix_proc_t* source,
                     pmix_info_t info[], size_t info_count, pmix_info_t results[],
                     size_t result_count, pmix_event_notification_cbfunc_fn_t done, void* context) {
    (void)handler, (void)info, (void)info_count, (void)results, (void)result_count;
    snprintf(event_text, sizeof event_text, "%d from %u", code, source->rank);
    sem_post(&event_seen);
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, context);
}

// query:KEY[:APP], about the process set of that application.
static pmix_status_t do_query(char** words) {
    char* keys[] = {words[0], NULL};
    char set[kResultBytes];
    snprintf(set, sizeof set, "berth://app/%ld", number(words[1]));
    pmix_info_t about[] = {info_of(PMIX_PSET_NAME, set, PMIX_STRING),
                           info_of(PMIX_NSPACE, subject(), PMIX_STRING)};
    pmix_query_t query = {keys, about, *other_step ? 2 : 1};
    pmix_info_t* results = NULL;
    size_t count = 0;
    const pmix_status_t status = PMIx_Query_info(&query, 1, &results, &count);
    for (size_t i = 0; i < count; ++i) {
        if (PMIX_CHECK_KEY(&results[i], words[0])) show(&results[i].value);
    }
    return status;
}

// spawn:COUNT:HOST:COMMAND, whose words are split at "+". HOST may be empty.
static pmix_status_t do_spawn(char** words) {
    char* argv[kMaxProcs] = {0};
    for (size_t i = 0; (argv[i] = strsep(&words[2], "+")) != NULL;) ++i;
    pmix_info_t host = info_of(PMIX_HOST, words[1], PMIX_STRING);
    const pmix_app_t app = {.cmd = argv[0],
                            .argv = argv,
                            .maxprocs = (int)number(words[0]),
                            .info = *words[1] ? &host : NULL,
                            .ninfo = *words[1] ? 1 : 0};
    pmix_nspace_t child;
    return PMIx_Spawn(NULL, 0, &app, 1, child);
}

// listen:CODE
static pmix_status_t do_listen(char** words) {
    pmix_status_t code = (int)number(words[0]);
    sem_init(&event_seen, 0, 0);
    const pmix_status_t handler =
        PMIx_Register_event_handler(&code, 1, NULL, 0, on_event, NULL, NULL);
    return handler < 0 ? handler : PMIX_SUCCESS;
}

static pmix_status_t do_event(char** words) {
    (void)words;
    sem_wait(&event_seen);
    RESULT("%s", event_text);
    return PMIX_SUCCESS;
}

// notify:CODE
static pmix_status_t do_notify(char** words) {
    return PMIx_Notify_event((int)number(words[0]), &self, PMIX_RANGE_NAMESPACE, NULL, 0, NULL,
                             NULL);
}

// abort:CODE:MESSAGE
static pmix_status_t do_abort(char** words) {
    return PMIx_Abort((int)number(words[0]), words[1], NULL, 0);
}

// subject makes the first step that the server lists the subject.
static pmix_status_t do_subject(char** words) {
    (void)words;
    char* query[] = {PMIX_QUERY_NAMESPACES, NULL};
    const pmix_status_t status = do_query(query);
    result[strcspn(result, ",")] = '\0';
    PMIX_LOAD_NSPACE(other_step, result);
    return status;
}

// signal:NUMBER:RANKS. In place of a number there may be a directive such as pmix.jctrl.kill.
static pmix_status_t do_signal(char** words) {
    pmix_proc_t procs[kMaxProcs];
    const size_t count = read_ranks(words[1], procs);
    const int signal = (int)number(words[0]);
    const bool yes = true;
    const pmix_info_t directive = signal != 0 ? info_of(PMIX_JOB_CTRL_SIGNAL, &signal, PMIX_INT)
                                              : info_of(words[0], &yes, PMIX_BOOL);
    pmix_info_t* results = NULL;
    size_t result_count = 0;
    return PMIx_Job_control(procs, count, &directive, 1, &results, &result_count);
}

// log:CHANNEL:TEXT
static pmix_status_t do_log(char** words) {
    const pmix_info_t line = info_of(words[0], words[1], PMIX_STRING);
    return PMIx_Log(&line, 1, NULL, 0);
}

const struct action job_actions[] = {
    {"query", do_query},     {"spawn", do_spawn},
    {"listen", do_listen},   {"event", do_event},
    {"notify", do_notify},   {"abort", do_abort},
    {"subject", do_subject}, {"signal", do_signal},
    {"log", do_log},         {0},
};

// A PMIx client that does what its arguments say, in order. Each is [RANK@]ACTION[:WORD...], and
// one with a RANK is for that rank alone. For each it prints "RANK ACTION RESULT".
//
// The actions are in the table at the end. RANKS is "all" or a list such as 0,2,5. Only "init"
// connects, and a client that is still connected after its last action finalizes.
#include <pmix.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { kMaxWords = 4, kMaxProcs = 64, kResultBytes = 1024 };

static pmix_proc_t self;
static uint32_t world;
static char result[kResultBytes];
static char event_text[kResultBytes];
static sem_t event_seen;
static pmix_nspace_t other_step;

#define RESULT(...) snprintf(result + strlen(result), sizeof result - strlen(result), __VA_ARGS__)

static long number(const char* word) {
    return word == NULL ? 0 : strtol(word, NULL, 10);
}

static pmix_proc_t proc_of(const char* nspace, pmix_rank_t rank) {
    pmix_proc_t proc;
    PMIX_LOAD_PROCID(&proc, nspace, rank);
    return proc;
}

static size_t read_ranks(char* list, pmix_proc_t* procs) {
    if (list == NULL || strcmp(list, "all") == 0) {
        procs[0] = proc_of(self.nspace, PMIX_RANK_WILDCARD);
        return 1;
    }
    size_t count = 0;
    for (char* word; (word = strsep(&list, ",")) != NULL;)
        procs[count++] = proc_of(self.nspace, number(word));
    return count;
}

static pmix_info_t info_of(const char* key, const void* value, pmix_data_type_t type) {
    pmix_info_t info = {0};
    PMIx_Info_load(&info, key, value, type);
    return info;
}

static void show(const pmix_value_t* value) {
    const pmix_data_array_t* array = value->data.darray;
    switch (value->type) {
        case PMIX_STRING:
            RESULT("%s", value->data.string == NULL ? "" : value->data.string);
            return;
        case PMIX_BYTE_OBJECT:
            RESULT("%.*s", (int)value->data.bo.size, value->data.bo.bytes);
            return;
        case PMIX_BOOL:
            RESULT("%d", value->data.flag);
            return;
        case PMIX_UINT16:
            RESULT("%u", value->data.uint16);
            return;
        case PMIX_UINT32:
            RESULT("%u", value->data.uint32);
            return;
        case PMIX_SIZE:
            RESULT("%zu", value->data.size);
            return;
        case PMIX_PROC:
            RESULT("%s:%u", value->data.proc->nspace, value->data.proc->rank);
            return;
        case PMIX_DATA_ARRAY:
            break;
        default:
            RESULT("type %d", value->type);
            return;
    }
    for (size_t i = 0; i < array->size; ++i) {
        RESULT("%s", i == 0 ? "" : " ");
        if (array->type == PMIX_PROC) RESULT("%u", ((pmix_proc_t*)array->array)[i].rank);
        if (array->type == PMIX_ENDPOINT) RESULT("%s", ((pmix_endpoint_t*)array->array)[i].osname);
        if (array->type == PMIX_DEVICE_DIST)
            RESULT("%s", ((pmix_device_distance_t*)array->array)[i].osname);
        if (array->type == PMIX_INFO) {
            RESULT("%s=", ((pmix_info_t*)array->array)[i].key);
            show(&((pmix_info_t*)array->array)[i].value);
        }
    }
}

static void on_event(size_t handler, pmix_status_t code, const pmix_proc_t* source,
                     pmix_info_t info[], size_t info_count, pmix_info_t results[],
                     size_t result_count, pmix_event_notification_cbfunc_fn_t done, void* context) {
    (void)handler, (void)info, (void)info_count, (void)results, (void)result_count;
    snprintf(event_text, sizeof event_text, "%d from %u", code, source->rank);
    sem_post(&event_seen);
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, context);
}

static pmix_status_t get_value(pmix_proc_t proc, const char* key, pmix_value_t** value) {
    return PMIx_Get(&proc, key, NULL, 0, value);
}

static pmix_status_t do_init(char** words) {
    (void)words;
    pmix_value_t* size = NULL;
    pmix_status_t status = PMIx_Init(&self, NULL, 0);
    if (status == PMIX_SUCCESS)
        status = get_value(proc_of(self.nspace, PMIX_RANK_WILDCARD), PMIX_JOB_SIZE, &size);
    if (status == PMIX_SUCCESS) RESULT("size=%u", world = size->data.uint32);
    return status;
}

static char pattern(pmix_rank_t rank, size_t index) {
    return (char)((index * 2654435761U >> 13) + rank);
}

// put:KEY:BYTES, with a commit.
static pmix_status_t do_put(char** words) {
    pmix_value_t value = {PMIX_BYTE_OBJECT, {.bo = {malloc(number(words[1])), number(words[1])}}};
    for (size_t i = 0; i < value.data.bo.size; ++i) value.data.bo.bytes[i] = pattern(self.rank, i);
    const pmix_status_t status = PMIx_Put(PMIX_GLOBAL, words[0], &value);
    free(value.data.bo.bytes);
    return status == PMIX_SUCCESS ? PMIx_Commit() : status;
}

// check:KEY:BYTES[:RANKS] gets what those ranks put, and compares every byte.
static pmix_status_t do_check(char** words) {
    pmix_proc_t procs[kMaxProcs];
    const size_t count = words[2] == NULL ? world : read_ranks(words[2], procs);
    for (size_t n = 0; n < count; ++n) {
        const pmix_rank_t rank = words[2] == NULL ? n : procs[n].rank;
        pmix_value_t* value = NULL;
        const pmix_status_t status =
            get_value(proc_of(*other_step ? other_step : self.nspace, rank), words[0], &value);
        if (status != PMIX_SUCCESS) return status;
        if (value->data.bo.size != (size_t)number(words[1])) return PMIX_ERR_UNPACK_FAILURE;
        for (size_t i = 0; i < value->data.bo.size; ++i) {
            if (value->data.bo.bytes[i] != pattern(rank, i)) return PMIX_ERR_UNPACK_FAILURE;
        }
        PMIX_VALUE_RELEASE(value);
    }
    return PMIX_SUCCESS;
}

// get:KEY[:RANK], of the rank itself by default. "job" is the wildcard.
static pmix_status_t do_get(char** words) {
    pmix_rank_t rank = self.rank;
    if (words[1] != NULL)
        rank = strcmp(words[1], "job") == 0 ? PMIX_RANK_WILDCARD : (pmix_rank_t)number(words[1]);
    pmix_value_t* value = NULL;
    const pmix_status_t status = get_value(proc_of(self.nspace, rank), words[0], &value);
    if (status == PMIX_SUCCESS) show(value);
    return status;
}

static pmix_status_t fence(char** words, bool collect) {
    pmix_proc_t procs[kMaxProcs];
    const size_t count = read_ranks(words[0], procs);
    const int timeout = (int)number(words[1]);
    const pmix_info_t info[] = {info_of(PMIX_COLLECT_DATA, &collect, PMIX_BOOL),
                                info_of(PMIX_TIMEOUT, &timeout, PMIX_INT)};
    return PMIx_Fence(procs, count, info, timeout > 0 ? 2 : 1);
}

// fence[:RANKS[:TIMEOUT]], and collect likewise.
static pmix_status_t do_fence(char** words) {
    return fence(words, false);
}

static pmix_status_t do_collect(char** words) {
    return fence(words, true);
}

// publish:KEY:VALUE[:once]. The value "self" is the namespace, and a number goes as a uint32_t.
static pmix_status_t do_publish(char** words) {
    const pmix_persistence_t once = PMIX_PERSIST_FIRST_READ;
    const uint32_t numeric = number(words[1]);
    const char* text = strcmp(words[1], "self") == 0 ? self.nspace : words[1];
    const pmix_info_t info[] = {numeric > 0 ? info_of(words[0], &numeric, PMIX_UINT32)
                                            : info_of(words[0], text, PMIX_STRING),
                                info_of(PMIX_PERSISTENCE, &once, PMIX_PERSIST)};
    return PMIx_Publish(info, words[2] == NULL ? 1 : 2);
}

// lookup:KEY[:TIMEOUT]. With a timeout it waits for the key.
static pmix_status_t do_lookup(char** words) {
    pmix_pdata_t data = {0};
    PMIX_LOAD_KEY(data.key, words[0]);
    const int all = 0, timeout = (int)number(words[1]);
    const pmix_info_t info[] = {info_of(PMIX_WAIT, &all, PMIX_INT),
                                info_of(PMIX_TIMEOUT, &timeout, PMIX_INT)};
    const pmix_status_t status =
        PMIx_Lookup(&data, 1, timeout > 0 ? info : NULL, timeout > 0 ? 2 : 0);
    if (status == PMIX_SUCCESS) show(&data.value);
    return status;
}

static pmix_status_t do_unpublish(char** words) {
    char* keys[] = {words[0], NULL};
    return PMIx_Unpublish(keys, NULL, 0);
}

// connect:KEY joins the step whose namespace is published under KEY. Later checks are of its ranks.
static pmix_status_t do_connect(char** words) {
    char* lookup[] = {words[0], "100"};
    const pmix_status_t status = do_lookup(lookup);
    PMIX_LOAD_NSPACE(other_step, result);
    result[0] = '\0';
    const pmix_proc_t procs[] = {proc_of(self.nspace, PMIX_RANK_WILDCARD),
                                 proc_of(other_step, PMIX_RANK_WILDCARD)};
    return status == PMIX_SUCCESS ? PMIx_Connect(procs, 2, NULL, 0) : status;
}

static pmix_status_t do_disconnect(char** words) {
    (void)words;
    const pmix_proc_t procs[] = {proc_of(self.nspace, PMIX_RANK_WILDCARD),
                                 proc_of(other_step, PMIX_RANK_WILDCARD)};
    return PMIx_Disconnect(procs, 2, NULL, 0);
}

// group:NAME:RANKS constructs a group with a context id.
static pmix_status_t do_group(char** words) {
    pmix_proc_t procs[kMaxProcs];
    const size_t count = read_ranks(words[1], procs);
    const bool yes = true;
    const pmix_info_t assign = info_of(PMIX_GROUP_ASSIGN_CONTEXT_ID, &yes, PMIX_BOOL);
    pmix_info_t* results = NULL;
    size_t result_count = 0;
    const pmix_status_t status =
        PMIx_Group_construct(words[0], procs, count, &assign, 1, &results, &result_count);
    for (size_t i = 0; i < result_count; ++i) {
        if (PMIX_CHECK_KEY(&results[i], PMIX_GROUP_CONTEXT_ID)) show(&results[i].value);
    }
    return status;
}

// ungroup:NAME
static pmix_status_t do_ungroup(char** words) {
    return PMIx_Group_destruct(words[0], NULL, 0);
}

// query:KEY[:APP], about the process set of that application.
static pmix_status_t do_query(char** words) {
    char* keys[] = {words[0], NULL};
    char set[kResultBytes];
    snprintf(set, sizeof set, "berth://app/%ld", number(words[1]));
    pmix_info_t name = info_of(PMIX_PSET_NAME, set, PMIX_STRING);
    pmix_query_t query = {keys, &name, 1};
    pmix_info_t* results = NULL;
    size_t count = 0;
    const pmix_status_t status = PMIx_Query_info(&query, 1, &results, &count);
    if (count > 0) show(&results[0].value);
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

// await:FILE
static pmix_status_t do_await(char** words) {
    while (access(words[0], F_OK) != 0) usleep(20000);
    return PMIX_SUCCESS;
}

// sleep:SECONDS, for a rank that must be later than one of the server's deadlines.
static pmix_status_t do_sleep(char** words) {
    sleep(number(words[0]));
    return PMIX_SUCCESS;
}

// exit:CODE, without finalizing.
static pmix_status_t do_exit(char** words) {
    _exit((int)number(words[0]));
}

static pmix_status_t do_die(char** words) {
    (void)words;
    return raise(SIGKILL);
}

// Writes a header with the greatest length to the library's connection, its one TCP socket.
static pmix_status_t do_garble(char** words) {
    (void)words;
    char header[16];
    memset(header, 0xff, sizeof header);
    for (int socket = 0; socket < kMaxProcs; ++socket) {
        struct sockaddr peer = {0};
        socklen_t size = sizeof peer;
        if (getpeername(socket, &peer, &size) != 0 || peer.sa_family != AF_INET) continue;
        return write(socket, header, sizeof header) < 0 ? PMIX_ERROR : PMIX_SUCCESS;
    }
    return PMIX_ERR_NOT_FOUND;
}

static pmix_status_t do_finish(char** words) {
    PMIx_Finalize(NULL, 0);
    return do_exit(words);
}

static const struct {
    const char* name;
    pmix_status_t (*run)(char** words);
} actions[] = {
    {"init", do_init},
    {"put", do_put},
    {"check", do_check},
    {"get", do_get},
    {"fence", do_fence},
    {"collect", do_collect},
    {"publish", do_publish},
    {"lookup", do_lookup},
    {"unpublish", do_unpublish},
    {"connect", do_connect},
    {"disconnect", do_disconnect},
    {"group", do_group},
    {"ungroup", do_ungroup},
    {"query", do_query},
    {"spawn", do_spawn},
    {"listen", do_listen},
    {"event", do_event},
    {"notify", do_notify},
    {"abort", do_abort},
    {"await", do_await},
    {"sleep", do_sleep},
    {"exit", do_exit},
    {"die", do_die},
    {"garble", do_garble},
    {"finish", do_finish},
};

// PMIx_Error_string() spells these differently from one release to the next.
static const char* name_of(pmix_status_t status) {
    static const struct {
        pmix_status_t status;
        const char* name;
    } names[] = {
        {PMIX_ERR_BAD_PARAM, "BAD-PARAM"}, {PMIX_ERR_DUPLICATE_KEY, "DUPLICATE KEY"},
        {PMIX_ERR_NOT_FOUND, "NOT-FOUND"}, {PMIX_ERR_OUT_OF_RESOURCE, "OUT-OF-RESOURCE"},
        {PMIX_ERR_TIMEOUT, "TIMEOUT"},     {PMIX_ERR_UNREACH, "UNREACHABLE"},
    };
    for (size_t i = 0; i < sizeof names / sizeof *names; ++i) {
        if (names[i].status == status) return names[i].name;
    }
    return PMIx_Error_string(status);
}

static pmix_status_t run(char* action) {
    const char* name = strsep(&action, ":");
    char* words[kMaxWords] = {0};
    for (size_t i = 0; i < kMaxWords; ++i) words[i] = strsep(&action, ":");
    for (size_t i = 0; i < sizeof actions / sizeof *actions; ++i) {
        if (strcmp(actions[i].name, name) == 0) return actions[i].run(words);
    }
    return PMIX_ERR_NOT_SUPPORTED;
}

int main(int argc, char** argv) {
    const long rank = number(getenv("SLURM_PROCID"));
    sem_init(&event_seen, 0, 0);
    for (int i = 1; i < argc; ++i) {
        char* action = strchr(argv[i], '@');
        if (action != NULL && number(argv[i]) != rank) continue;
        action = action == NULL ? argv[i] : action + 1;
        result[0] = '\0';
        const pmix_status_t status = run(action);
        if (status != PMIX_SUCCESS) snprintf(result, sizeof result, "failed %s", name_of(status));
        printf("%ld %s %s\n", rank, action, result[0] == '\0' ? "ok" : result);
        fflush(stdout);
    }
    return PMIx_Initialized() && PMIx_Finalize(NULL, 0) != PMIX_SUCCESS;
}

// Puts, gets, fences, names, connections and groups.
#include "client.h"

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

static pmix_status_t check(char** words, int timeout) {
    const pmix_info_t limit = info_of(PMIX_TIMEOUT, &timeout, PMIX_INT);
    pmix_proc_t procs[kMaxProcs];
    const size_t count = words[2] == NULL ? world : read_ranks(words[2], procs);
    for (size_t n = 0; n < count; ++n) {
        const pmix_rank_t rank = words[2] == NULL ? n : procs[n].rank;
        pmix_value_t* value = NULL;
        const pmix_proc_t owner = proc_of(subject(), rank);
        const pmix_status_t status =
            PMIx_Get(&owner, words[0], timeout > 0 ? &limit : NULL, timeout > 0, &value);
        if (status != PMIX_SUCCESS) return status;
        if (value->data.bo.size != (size_t)number(words[1])) return PMIX_ERR_UNPACK_FAILURE;
        for (size_t i = 0; i < value->data.bo.size; ++i) {
            if (value->data.bo.bytes[i] != pattern(rank, i)) return PMIX_ERR_UNPACK_FAILURE;
        }
        PMIX_VALUE_RELEASE(value);
    }
    return PMIX_SUCCESS;
}

// say:KEY:TEXT puts text, with a commit.
static pmix_status_t do_say(char** words) {
    pmix_value_t value = {PMIX_STRING, {.string = words[1]}};
    const pmix_status_t status = PMIx_Put(PMIX_GLOBAL, words[0], &value);
    return status == PMIX_SUCCESS ? PMIx_Commit() : status;
}

// check:KEY:BYTES[:RANKS] gets what those ranks put, and compares every byte.
static pmix_status_t do_check(char** words) {
    return check(words, 0);
}

// expect, likewise, is for a key that may come later than the library's 2 s.
static pmix_status_t do_expect(char** words) {
    return check(words, 100);
}

// get:KEY[:RANK], of the rank itself by default. "job" is the wildcard.
static pmix_status_t do_get(char** words) {
    pmix_rank_t rank = self.rank;
    if (words[1] != NULL)
        rank = strcmp(words[1], "job") == 0 ? PMIX_RANK_WILDCARD : (pmix_rank_t)number(words[1]);
    pmix_value_t* value = NULL;
    const pmix_status_t status = get_value(proc_of(subject(), rank), words[0], &value);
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

// connect:KEY joins the step whose namespace is published under KEY.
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

const struct action exchange_actions[] = {
    {"put", do_put},
    {"say", do_say},
    {"check", do_check},
    {"expect", do_expect},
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
    {0},
};

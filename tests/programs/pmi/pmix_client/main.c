// A PMIx client that does what its arguments say, in order. Each is [RANK@]ACTION[:WORD...], and
// one with a RANK is for that rank alone. For each it prints "RANK ACTION RESULT".
//
// The actions are in the other files. RANKS is "all" or a list such as 0,2,5. Only "init"
// and "attach" connect, and a client that is still connected after its last action finalizes.
#include "client.h"

pmix_proc_t self;
uint32_t world;
pmix_nspace_t other_step;
char result[kResultBytes];

// PMIx_Error_string() spells these differently from one release to the next.
static const char* name_of(pmix_status_t status) {
    static const struct {
        pmix_status_t status;
        const char* name;
    } names[] = {
        {PMIX_ERR_BAD_PARAM, "BAD-PARAM"},
        {PMIX_ERR_DUPLICATE_KEY, "DUPLICATE KEY"},
        {PMIX_ERR_NOT_FOUND, "NOT-FOUND"},
        {PMIX_ERR_OUT_OF_RESOURCE, "OUT-OF-RESOURCE"},
        {PMIX_ERR_TIMEOUT, "TIMEOUT"},
        {PMIX_ERR_UNREACH, "UNREACHABLE"},
        {PMIX_ERR_NOT_SUPPORTED, "NOT-SUPPORTED"},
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
    const struct action* tables[] = {exchange_actions, job_actions, process_actions, NULL};
    for (const struct action** table = tables; *table != NULL; ++table) {
        for (const struct action* known = *table; known->name != NULL; ++known) {
            if (strcmp(known->name, name) == 0) return known->run(words);
        }
    }
    return PMIX_ERR_NOT_SUPPORTED;
}

int main(int argc, char** argv) {
    const long rank = number(getenv("SLURM_PROCID"));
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

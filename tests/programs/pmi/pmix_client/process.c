// Connecting, waiting and ending.
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client.h"

static pmix_status_t do_init(char** words) {
    (void)words;
    pmix_value_t* size = NULL;
    pmix_status_t status = PMIx_Init(&self, NULL, 0);
    if (status == PMIX_SUCCESS)
        status = get_value(proc_of(self.nspace, PMIX_RANK_WILDCARD), PMIX_JOB_SIZE, &size);
    if (status == PMIX_SUCCESS) RESULT("size=%u", world = size->data.uint32);
    return status;
}

// attach:PID connects as a tool. In place of the server's process id there may be the name of a
// variable that holds its URI.
static pmix_status_t do_attach(char** words) {
    const pid_t pid = (pid_t)number(words[0]);
    pmix_info_t server = info_of(PMIX_SERVER_PIDINFO, &pid, PMIX_PID);
    if (pid == 0) server = info_of(PMIX_SERVER_URI, getenv(words[0]), PMIX_STRING);
    return PMIx_tool_init(&self, &server, 1);
}

static pmix_status_t do_detach(char** words) {
    (void)words;
    return PMIx_tool_finalize();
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

// getenv:NAME
static pmix_status_t do_getenv(char** words) {
    const char* value = getenv(words[0]);
    RESULT("%s", value != NULL ? value : "unset");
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

const struct action process_actions[] = {
    {"init", do_init},
    {"attach", do_attach},
    {"detach", do_detach},
    {"await", do_await},
    {"sleep", do_sleep},
    {"exit", do_exit},
    {"die", do_die},
    {"garble", do_garble},
    {"finish", do_finish},
    {"getenv", do_getenv},
    {0},
};

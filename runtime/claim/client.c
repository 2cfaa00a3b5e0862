#include "runtime/claim/client.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

// A keeper gives up on the ledger's lock after 10 s, and then answers.
enum { kAnswerSeconds = 15 };

enum reply { kAnswered, kHungUp, kSilent };

static const char* const kSentPrefixes[] = {"PSM2_",
                                            "HFI_",
                                            "FI_OPX_",
                                            "I_MPI_HYDRA_UUID=",
                                            "MPI_LOCAL",
                                            "OMPI_COMM_WORLD_",
                                            "OMPI_MCA_btl=",
                                            "OMPI_MCA_orte_precondition_transports=",
                                            "PMI_SIZE=",
                                            "PMIX_NAMESPACE=",
                                            "SLURM_OVERLAP=",
                                            "BERTH_EXPORTED=",
                                            "BERTH_SAVED_PSM2_",
                                            "BERTH_SAVED_HFI_",
                                            "BERTH_SAVED_FI_OPX_",
                                            "BERTH_SAVED_MPI_LOCAL"};

static void add_word(struct claim_packet* packet, const char* start, const char* middle,
                     const char* end) {
    const size_t room = sizeof packet->words - packet->size;
    const int length = snprintf(packet->words + packet->size, room, "%s%s%s", start, middle, end);
    if (length >= 0 && (size_t)length < room) packet->size += (size_t)length + 1;
}

static bool starts_with(const char* text, const char* prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

void claim_add(struct claim_packet* packet, const char* name, const char* value) {
    add_word(packet, name, "=", value);
}

void claim_add_variables(struct claim_packet* packet, const char* const* prefixes, size_t count,
                         const char* except) {
    for (char** entry = environ; entry != NULL && *entry != NULL; ++entry) {
        if (except != NULL && starts_with(*entry, except) && (*entry)[strlen(except)] == '=')
            continue;
        for (size_t i = 0; i < count; ++i) {
            if (starts_with(*entry, prefixes[i])) add_word(packet, *entry, "", "");
        }
    }
}

void claim_add_environment(struct claim_packet* packet, const char* except) {
    claim_add_variables(packet, kSentPrefixes, sizeof kSentPrefixes / sizeof *kSentPrefixes,
                        except);
}

const char* claim_next(const struct claim_packet* packet, const char* word) {
    const char* next = word == NULL ? packet->words : word + strlen(word) + 1;
    return next < packet->words + packet->size ? next : NULL;
}

long claim_parent_of(long pid) {
    char text[512];
    snprintf(text, sizeof text, "/proc/%ld/stat", pid);
    const int file = open(text, O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    const ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    text[size < 0 ? 0 : size] = '\0';
    // "PID (COMMAND) STATE PARENT", where the command may hold anything.
    const char* end = strrchr(text, ')');
    return end != NULL && strlen(end) > 4 ? strtol(end + 4, NULL, 10) : 0;
}

static bool is_linked(const struct claim_link* link) {
    struct stat status;
    return link->owner != 0 && link->socket >= 0 && fstat(link->socket, &status) == 0 &&
           S_ISSOCK(status.st_mode) && status.st_ino == link->inode;
}

void claim_hang_up(struct claim_link* link) {
    if (is_linked(link)) close(link->socket);
    *link = (struct claim_link){.owner = getpid(), .socket = -1};
}

static bool connect_to(struct claim_link* link, const char* folder, const char* name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int length = snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", folder, name);
    if (length < 0 || (size_t)length >= sizeof address.sun_path) return false;
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0) return false;
    const struct timeval limit = {.tv_sec = kAnswerSeconds};
    struct stat status;
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0 ||
        TEMP_FAILURE_RETRY(connect(fd, (const struct sockaddr*)&address, sizeof address)) != 0 ||
        fstat(fd, &status) != 0) {
        close(fd);
        return false;
    }
    link->socket = fd;
    link->inode = status.st_ino;
    return true;
}

static bool send_request(const struct claim_link* link, const struct claim_packet* packet) {
    return TEMP_FAILURE_RETRY(send(link->socket, packet->words, packet->size, MSG_NOSIGNAL)) >= 0;
}

// Counted in short waits, so that a suspension of the job does not use the time up. A timer's
// signals are held, as each would start a wait again.
static bool await_packet(int socket, long seconds) {
    struct pollfd watched = {.fd = socket, .events = POLLIN};
    struct timespec second = {.tv_sec = 1};
    sigset_t profilers;
    pthread_sigmask(SIG_SETMASK, NULL, &profilers);
    sigaddset(&profilers, SIGPROF);
    sigaddset(&profilers, SIGALRM);
    for (long waited = 0; waited < seconds; ++waited) {
        if (TEMP_FAILURE_RETRY(ppoll(&watched, 1, &second, &profilers)) != 0) return true;
    }
    return false;
}

// On an abort, Hydra drops what it has not yet read from the pipe that is a rank's stderr.
static void await_stderr_read(void) {
    enum { kPauseMs = 10 };
    int unread = 0;
    for (int waited = 0; waited < 1000 * kAnswerSeconds; waited += kPauseMs) {
        if (ioctl(STDERR_FILENO, FIONREAD, &unread) != 0 || unread == 0) return;
        poll(NULL, 0, kPauseMs);
    }
}

// Hydra prints a banner for each rank that it kills, unless one has aborted as PMI-1 has it.
static void abort_through_hydra(const char* code) {
    await_stderr_read();
    const char* socket = getenv("PMI_FD");
    char line[64];
    const int size = snprintf(line, sizeof line, "cmd=abort exitcode=%.8s\n", code);
    const int fd = socket != NULL ? (int)strtol(socket, NULL, 10) : -1;
    if (send(fd, line, (size_t)size, MSG_NOSIGNAL) == size) await_packet(fd, kAnswerSeconds);
}

// `packet` keeps the request unless an answer comes.
static enum reply exchange(const struct claim_link* link, struct claim_packet* packet) {
    if (!send_request(link, packet)) return kHungUp;
    for (long more = 0;;) {
        if (!await_packet(link->socket, more + kAnswerSeconds)) return kSilent;
        const ssize_t size =
            TEMP_FAILURE_RETRY(recv(link->socket, packet->words, sizeof packet->words - 1, 0));
        if (size <= 0) return more > 0 ? kSilent : kHungUp;
        packet->size = (size_t)size;
        packet->words[size] = '\0';
        more = 0;
        for (const char* word = NULL; (word = claim_next(packet, word)) != NULL;) {
            if (*word == kClaimSay) dprintf(STDERR_FILENO, "%s\n", word + 1);
            if (*word == kClaimWait) more = 1 + labs(strtol(word + 1, NULL, 10));
            if (*word == kClaimAbort) abort_through_hydra(word + 1);
            if (*word == kClaimExit) _exit((int)strtol(word + 1, NULL, 10));
        }
        if (more == 0) return kAnswered;
    }
}

static bool is_ancestor(const long* ancestors, long pid) {
    for (; *ancestors != 0; ++ancestors) {
        if (*ancestors == pid) return true;
    }
    return false;
}

// A launcher may forward another node's variables, so the step is found by ancestry. A process
// whose parent has ended has none to go by, and tries each step of its job.
static enum reply find_keeper(struct claim_link* link, struct claim_packet* packet) {
    const char* folder = getenv(BERTH_CLAIM_FOLDER);
    DIR* listing = folder != NULL ? opendir(folder) : NULL;
    if (listing == NULL) return kHungUp;
    long ancestors[kClaimMostAncestors + 1] = {getppid()};
    for (int i = 1; i < kClaimMostAncestors && ancestors[i - 1] > 1; ++i)
        ancestors[i] = claim_parent_of(ancestors[i - 1]);
    const char* job = getenv("SLURM_JOB_ID");

    enum reply reply = kHungUp;
    for (int pass = 0; pass < (job != NULL ? 2 : 1) && reply == kHungUp; ++pass) {
        rewinddir(listing);
        for (const struct dirent* entry = NULL;
             reply == kHungUp && (entry = readdir(listing)) != NULL;) {
            const char* name = entry->d_name;
            const char* last = strrchr(name, '.');
            if (last == NULL || name[0] == '.') continue;
            const bool is_above = is_ancestor(ancestors, strtol(last + 1, NULL, 10));
            const bool is_candidate =
                pass == 0 ? is_above : !is_above && strtol(name, NULL, 10) == strtol(job, NULL, 10);
            if (!is_candidate || !connect_to(link, folder, name)) continue;
            reply = exchange(link, packet);
            if (reply == kHungUp) claim_hang_up(link);
        }
    }
    closedir(listing);
    return reply;
}

bool claim_ask(struct claim_link* link, struct claim_packet* packet) {
    const int saved = errno;
    enum reply reply = kSilent;
    if (link->owner == getpid() && is_linked(link)) {
        reply = exchange(link, packet);
    } else if (link->owner != getpid() || link->socket >= 0) {
        claim_hang_up(link);
        reply = find_keeper(link, packet);
    }
    if (reply != kAnswered) claim_hang_up(link);
    errno = saved;
    return reply == kAnswered;
}

void claim_tell(struct claim_link* link, const struct claim_packet* packet) {
    const int saved = errno;
    if (link->owner == getpid() && is_linked(link) && !send_request(link, packet))
        claim_hang_up(link);
    errno = saved;
}

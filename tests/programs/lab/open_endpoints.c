// open_endpoints [--count N] [--key TEXT] [--hold FILE]: plain libpsm2, steered only by the
// environment.
//
// Opens N endpoints (default 1) and prints one line: "ok endpoints=N", or "failed endpoints=M:
// REASON" with exit status 1. With --hold it keeps what it opened until FILE exists. The job key
// is TEXT, or else the one that Open MPI would take from its environment, or else the Slurm step.

#include <getopt.h>
#include <psm2.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { kMaxEndpoints = 256 };

static void mix_into(psm2_uuid_t key, const char* text) {
    for (size_t index = 0; text != NULL && text[index] != '\0'; ++index) {
        uint8_t* byte = &key[index % sizeof(psm2_uuid_t)];
        *byte = (uint8_t)(*byte * 31 + text[index]);
    }
}

int main(int argc, char** argv) {
    static const struct option options[] = {{"count", required_argument, NULL, 'c'},
                                            {"key", required_argument, NULL, 'k'},
                                            {"hold", required_argument, NULL, 'h'},
                                            {NULL, 0, NULL, 0}};
    long count = 1;
    const char* key_text = getenv("OMPI_MCA_orte_precondition_transports");
    const char* hold = NULL;
    for (int option = 0; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'c') count = strtol(optarg, NULL, 10);
        if (option == 'k') key_text = optarg;
        if (option == 'h') hold = optarg;
        if (option == '?' || count > kMaxEndpoints) return 2;
    }
    char step[64];
    if (key_text == NULL && getenv("SLURM_JOB_ID") != NULL && getenv("SLURM_STEP_ID") != NULL) {
        snprintf(step, sizeof step, "%s.%s", getenv("SLURM_JOB_ID"), getenv("SLURM_STEP_ID"));
        key_text = step;
    }
    psm2_uuid_t key = {0};
    mix_into(key, key_text);

    int major = PSM2_VERNO_MAJOR;
    int minor = PSM2_VERNO_MINOR;
    psm2_error_t error = psm2_init(&major, &minor);
    psm2_ep_t endpoints[kMaxEndpoints];
    int opened = 0;
    while (error == PSM2_OK && opened < count) {
        psm2_epid_t id = 0;
        error = psm2_ep_open(key, NULL, &endpoints[opened], &id);
        if (error == PSM2_OK) ++opened;
    }
    if (error == PSM2_OK) {
        printf("ok endpoints=%d\n", opened);
    } else {
        printf("failed endpoints=%d: %s\n", opened, psm2_error_get_string(error));
    }
    fflush(stdout);

    while (hold != NULL && access(hold, F_OK) != 0) usleep(50000);
    while (opened > 0) psm2_ep_close(endpoints[--opened], PSM2_EP_CLOSE_FORCE, 0);
    return error == PSM2_OK ? 0 : 1;
}

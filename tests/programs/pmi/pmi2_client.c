// Uses all that Slurm's libpmi2 offers, and has rank 0 print "ok ranks=N" if every answer is right.
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                               \
    if (!(condition)) {                                                \
        fprintf(stderr, "line %d failed: %s\n", __LINE__, #condition); \
        PMI2_Abort(1, "a check failed");                               \
    }

static char key[PMI2_MAX_KEYLEN], expected[PMI2_MAX_VALLEN], value[PMI2_MAX_VALLEN];

static void describe(int rank) {
    snprintf(key, sizeof key, "card-%d", rank);
    snprintf(expected, sizeof expected, "rank=%d; with blanks;;", rank);
}

int main(void) {
    int spawned = 0, size = 0, rank = 0, app = 0, length = 0, found = 0;
    char job[PMI2_MAX_VALLEN];
    CHECK(PMI2_Init(&spawned, &size, &rank, &app) == PMI2_SUCCESS && !spawned);
    CHECK(PMI2_Job_GetId(job, sizeof job) == PMI2_SUCCESS);
    CHECK(PMI2_Info_GetJobAttr("PMI_process_mapping", value, sizeof value, &found) ==
              PMI2_SUCCESS &&
          found);
    CHECK(PMI2_Info_GetJobAttr("berth.job_key", value, sizeof value, &found) == PMI2_SUCCESS &&
          found);

    CHECK(PMI2_Info_GetJobAttr("PMI_netinfo_of_task", value, sizeof value, &found) ==
              PMI2_SUCCESS &&
          found);
    snprintf(expected, sizeof expected, "(%s,(", getenv("SLURMD_NODENAME"));
    CHECK(strstr(value, expected) == value && strstr(value, ",IP_V4,") != NULL);

    // The node's other ranks wait for this one's attribute, with no fence.
    const char* node = getenv("SLURMD_NODENAME");
    if (strcmp(getenv("SLURM_LOCALID"), "0") == 0)
        CHECK(PMI2_Info_PutNodeAttr("node", node) == PMI2_SUCCESS);
    CHECK(PMI2_Info_GetNodeAttr("node", value, sizeof value, &found, 1) == PMI2_SUCCESS && found);
    CHECK(strcmp(value, node) == 0);
    CHECK(PMI2_Info_GetNodeAttr("absent", value, sizeof value, &found, 0) == PMI2_SUCCESS &&
          !found);

    describe(rank);
    CHECK(PMI2_KVS_Put(key, expected) == PMI2_SUCCESS);
    if (rank == 0) CHECK(PMI2_Nameserv_publish("service", NULL, "port") == PMI2_SUCCESS);
    CHECK(PMI2_KVS_Fence() == PMI2_SUCCESS);
    for (int peer = 0; peer < size; ++peer) {
        describe(peer);
        CHECK(PMI2_KVS_Get(job, peer, key, value, sizeof value, &length) == PMI2_SUCCESS);
        CHECK(strcmp(value, expected) == 0);
    }
    CHECK(PMI2_Nameserv_lookup("service", NULL, value, sizeof value) == PMI2_SUCCESS);
    CHECK(strcmp(value, "port") == 0);

    char left[PMI2_MAX_KEYLEN], right[PMI2_MAX_KEYLEN];
    int place = 0, places = 0;
    describe(rank);
    CHECK(PMIX_Ring(key, &place, &places, left, right, sizeof left) == PMI2_SUCCESS);
    CHECK(place == rank && places == size);
    describe((rank + size - 1) % size);
    CHECK(strcmp(left, key) == 0);
    describe((rank + 1) % size);
    CHECK(strcmp(right, key) == 0);

    if (rank == 0) printf("ok ranks=%d\n", size);
    return PMI2_Finalize();
}

// The start-up pattern of an MPI library, and nothing else: put an address, fence, and get every
// rank's. Rank 0 prints "ok ranks=N".
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>

enum { kAddressBytes = 64 };

static void check(pmix_status_t status, const char* call) {
    if (status == PMIX_SUCCESS) return;
    fprintf(stderr, "%s: %s\n", call, PMIx_Error_string(status));
    exit(1);
}

int main(void) {
    pmix_proc_t self;
    check(PMIx_Init(&self, NULL, 0), "PMIx_Init");
    pmix_proc_t peer = self;
    peer.rank = PMIX_RANK_WILDCARD;
    pmix_value_t* got = NULL;
    check(PMIx_Get(&peer, PMIX_JOB_SIZE, NULL, 0, &got), "PMIx_Get");
    const uint32_t ranks = got->data.uint32;

    uint32_t address[kAddressBytes / sizeof(uint32_t)] = {self.rank};
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {(char*)address, sizeof address}};
    check(PMIx_Put(PMIX_GLOBAL, "address", &value), "PMIx_Put");
    check(PMIx_Commit(), "PMIx_Commit");
    const pmix_info_t collect = {.key = PMIX_COLLECT_DATA, .value = {PMIX_BOOL, {.flag = true}}};
    check(PMIx_Fence(NULL, 0, &collect, 1), "PMIx_Fence");

    for (peer.rank = 0; peer.rank < ranks; ++peer.rank) {
        check(PMIx_Get(&peer, "address", NULL, 0, &got), "PMIx_Get");
        check(*(uint32_t*)got->data.bo.bytes == peer.rank ? PMIX_SUCCESS : PMIX_ERROR,
              "an address");
    }
    if (self.rank == 0) printf("ok ranks=%u\n", ranks);
    check(PMIx_Finalize(NULL, 0), "PMIx_Finalize");
    return 0;
}

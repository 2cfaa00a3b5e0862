// What the hooks tell the keeper about their process, and do to it with the answer.
#pragma once

#include "runtime/claim/client.h"

#ifdef __cplusplus
extern "C" {
#endif

// Returns whether libfabric calls. It may leave no frame, so a hook within it says so itself.
bool claim_add_caller(struct claim_packet* request, bool in_libfabric);

void claim_add_key(struct claim_packet* request, const void* key, size_t size);

// MPICH's Hydra names its launch in no variable, but on the command line of each proxy.
void claim_add_control_port(struct claim_packet* request);

// Makes the changes in `changes`. Those that would take them back go to `reversal`, unless it is
// null.
void claim_apply(const struct claim_packet* changes, struct claim_packet* reversal);

bool claim_fails(const struct claim_packet* answer);

#ifdef __cplusplus
}
#endif

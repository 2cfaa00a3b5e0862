// The process's side of protocol.h. It is C and needs only the C library, because it runs inside
// other people's programs, beside whatever C++ library they bring.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "runtime/claim/protocol.h"

#ifdef __cplusplus
extern "C" {
#endif

struct claim_packet {
    size_t size;
    char words[kClaimPacketBytes];
};

// All zeros at first.
struct claim_link {
    pid_t owner;  // A child has a copy of its parent's, and makes its own.
    int socket;   // -1 once Berth has failed to answer. It is not asked again.
    ino_t inode;  // A program may close descriptors that are not its own, and use the number again.
};

void claim_add(struct claim_packet* packet, const char* name, const char* value);

// Adds the variables that start with one of `count` prefixes, but for `except`, which may be null.
void claim_add_variables(struct claim_packet* packet, const char* const* prefixes, size_t count,
                         const char* except);

// Likewise, those that the keeper needs for a claim.
void claim_add_environment(struct claim_packet* packet, const char* except);

// Replaces the request in `packet` with the answer, and prints the lines in it. It waits if the
// answer says so, and does not return if the launch is refused. False if Berth does not answer.
bool claim_ask(struct claim_link* link, struct claim_packet* packet);

// For a request that has no answer.
void claim_tell(struct claim_link* link, const struct claim_packet* packet);

void claim_hang_up(struct claim_link* link);

enum { kClaimMostAncestors = 64 };

// 0 if it is not known.
long claim_parent_of(long pid);

// The word after `word`, or the first after null. Null after the last.
const char* claim_next(const struct claim_packet* packet, const char* word);

#ifdef __cplusplus
}
#endif

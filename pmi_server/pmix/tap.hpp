// Follows what each client sends to the PMIx library, for what no upcall tells: that one rank has
// entered a collective, has committed, or has dropped its connection. It leaves the decoding to the
// library, and changes nothing but the status of a failed fence that the library has lost. All of
// it runs on the library's thread.
#pragma once

#include <sys/uio.h>

#include "common/result.hpp"
#include "pmi_server/wire/fence_replies.hpp"

namespace berth::pmi {

// The socket hooks.
void note_handshake(int socket);
void tap_input(int descriptor, const char* bytes, size_t size);
void correct_fence_reply(int descriptor, const iovec* parts, int count);

// Fails if the library needs its fences' replies corrected, and packs them so that they cannot be.
// It may be called from any thread once the library has started.
Result<> check_fence_correction();
// The library has called its host with this fence.
FenceReplies::HostStatus note_fence_upcall(FenceReplies::FenceKey fence);

// The handshake that has just ended was this rank's.
void start_tap(int rank);
// The rank has finalized, so the end of its connection means nothing.
void stop_tap(int rank);

}  // namespace berth::pmi

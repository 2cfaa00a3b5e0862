// Follows what each client sends to the PMIx library, for what no upcall tells: that one rank has
// entered a collective, or has committed again. It leaves the decoding to the library, and changes
// nothing but the status of a failed fence that the library has lost. All of it runs on the
// library's thread.
//
// Those messages are the library's own, so nothing may depend on the tap. It follows a client only
// once it has seen the request with which every client begins.
#pragma once

#include "pmi_server/node/socket_hooks.h"
#include "pmi_server/protocol/group.hpp"
#include "pmi_server/wire/fence_replies.hpp"

namespace berth::pmi {

// Before the library starts.
void add_tap_hooks(berth_socket_hooks& hooks);

// Switches the tap on, unless it missed the handshake of test_client_check(), or could not correct
// a fence's reply. From any thread, before the first client connects.
Result<> test_tap();

// Whether the tap sees all that these ranks of the step send.
bool tap_follows(const RankSet& ranks);

// The library has called its host with this fence.
FenceReplies::HostStatus note_fence_upcall(FenceReplies::FenceKey fence);

// The handshake that has just ended was this rank's.
void start_tap(int rank);
// The rank has finalized, so the end of its connection means nothing.
void stop_tap(int rank);

}  // namespace berth::pmi

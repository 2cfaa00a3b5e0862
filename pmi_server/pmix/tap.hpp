// Follows what each client sends to the PMIx library, for what no upcall tells: that one rank has
// entered a collective, has committed, or has dropped its connection. It changes nothing, and
// leaves the decoding to the library. All of it runs on the library's thread.
#pragma once

#include <cstddef>

namespace berth::pmi {

// The socket hooks.
void note_handshake(int socket);
void tap_input(int descriptor, const char* bytes, size_t size);

// The handshake that has just ended was this rank's.
void start_tap(int rank);
// The rank has finalized, so the end of its connection means nothing.
void stop_tap(int rank);

}  // namespace berth::pmi

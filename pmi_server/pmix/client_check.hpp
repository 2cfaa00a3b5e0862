// Keeps other users away from the PMIx library's port. A client must also know the step's
// namespace, which cannot be guessed.
#pragma once

namespace berth::pmi {

// Asks the kernel who owns the other end of `socket`, before a byte of it is read.
bool admit_client(int socket);

}  // namespace berth::pmi

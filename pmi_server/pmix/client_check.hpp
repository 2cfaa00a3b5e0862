// Keeps other users away from the PMIx library's port.
#pragma once

#include "common/result.hpp"

namespace berth::pmi {

// Asks the kernel who owns the other end of `socket`, before a byte of it is read.
bool admit_client(int socket);

// Calls the library at its PMIX_SERVER_URI and hangs up, before any client has been told of it.
// Fails unless admit_client() was asked about that call, and found it to be this user's.
Result<> test_client_check(const std::string& server_uri);

}  // namespace berth::pmi

// Three functions of the C library, replaced for libpsm2 alone.
//
// libpsm2's code stays as it is: only its table of imported addresses changes, so every other
// library in the process keeps the real malloc, getenv and poll.
#pragma once

namespace berth::lab {

// Does nothing if libpsm2 is not loaded, or has been seen to already.
void redirect_psm2_imports();

}  // namespace berth::lab

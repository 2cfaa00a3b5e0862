// libberth's claim: it asks the step's keeper for its part of the node, whatever launched it.
#pragma once

#include "common/environment.hpp"
#include "runtime/claim/client.h"

namespace berth::runtime {

// What was claimed is held for as long as this lives.
class Claim {
  public:
    Claim() = default;
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { claim_hang_up(&link_); }

    // The variables of the rank's grant, or none if Berth does not answer. It may wait, and if the
    // launch is refused the process exits.
    Environment ask(const char* caller);

  private:
    claim_link link_{};
};

}  // namespace berth::runtime

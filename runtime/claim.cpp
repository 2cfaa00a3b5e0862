#include "runtime/claim.hpp"

#include <memory>
#include <vector>

#include "runtime/claim/process.h"

namespace berth::runtime {

Environment Claim::ask(const char* caller) {
    const auto packet = std::make_unique<claim_packet>();
    claim_add(packet.get(), BERTH_FIELD_CALL, BERTH_CALL_LIBRARY);
    if (caller != nullptr) claim_add(packet.get(), BERTH_FIELD_CALLER, caller);
    claim_add_control_port(packet.get());
    claim_add_environment(packet.get(), nullptr);
    if (!claim_ask(&link_, packet.get())) return {};
    std::vector<char*> variables;
    for (const char* word = nullptr; (word = claim_next(packet.get(), word)) != nullptr;) {
        if (*word == kClaimSet) variables.push_back(const_cast<char*>(word + 1));
    }
    variables.push_back(nullptr);
    return read_environment(variables.data());
}

}  // namespace berth::runtime

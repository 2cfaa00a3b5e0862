// Which faults a release of the OpenPMIx server library has. docs/pmi.md lists the workarounds.
#pragma once

#include <string_view>

namespace berth::pmi {

struct PmixFaults {
    // Only the first of a node's ranks is told that a fence failed. The rest are told of success.
    bool loses_fence_status = false;
    // It calls its host twice to destruct a group that it takes to be within one node.
    bool repeats_group_destruct = false;
    // Packing or unpacking for a client on the library's own thread waits for that thread.
    bool client_codec_blocks = false;
    // It ignores keys that its host adds to a rank of a step that has no client here.
    bool ignores_foreign_keys = false;

    bool operator==(const PmixFaults&) const = default;
};

// `version` is what PMIx_Get_version() returns. If that names no release, the library is taken to
// have those faults whose workarounds do no harm where they are not needed.
PmixFaults faults_of(std::string_view version);

}  // namespace berth::pmi

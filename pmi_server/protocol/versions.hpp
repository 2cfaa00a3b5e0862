// The versions of the protocol between steps. A step keeps the programs that it began with, so
// after an upgrade it meets steps of a later release. The later one speaks the earlier one's
// version.
//
//   1  A get is answered with the PMIx library's data alone. There is no Signal or ListTasks.
//   2  A get is answered with a RankData. The hello's members have keys, which nobody reads.
//   3  The hello states its version, and has no keys.
//
// Only a hub knows a peer's version: it translates what it passes on. A change to any message that
// goes between steps needs a new version. tests/unit/pmi_server/versions_test.cpp has their bytes.
#pragma once

#include <set>

#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

inline constexpr uint32_t kPeerVersion = 3;

// A hub of an earlier version sends its hello at once, and that alone tells which it speaks.
inline constexpr uint32_t kFirstStatedVersion = 3;

// Hub to hub, first of all.
struct PeerHello {
    uint32_t version = kPeerVersion;
    StepId step = 0;
    Layout layout;  // Its members' keys do not travel.
};

Message write_hello(const PeerHello& hello);

// Nothing unless it is the hello of a version up to this one, with a sound layout.
std::optional<PeerHello> read_hello(const Message& message);

// Stands between this step and one other, for all that follows the hello.
class Translator {
  public:
    explicit Translator(uint32_t version) : version_(version) {}

    // False for a message that the peer does not know, and would end its step for.
    bool may_send(const Message& message);

    // What to pass on in the place of the peer's message. Nothing if it can go as it is.
    std::optional<Message> translate(const Message& message);

  private:
    uint32_t version_;
    std::set<std::pair<Address, uint64_t>> open_gets_;  // Each asker and its ticket.
};

}  // namespace berth::pmi

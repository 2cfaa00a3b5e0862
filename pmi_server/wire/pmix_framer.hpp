// Finds the messages in what a PMIx client sends after its handshake, with no I/O. Every release
// frames them alike, since any client must work with any server.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/result.hpp"

namespace berth::pmi {

class PmixFramer {
  public:
    // Holds a list of 20,000 ranks. The rest of a longer message is passed over.
    static constexpr size_t kKeptBytes = size_t{1} << 20;

    // A commit holds a value twice, once for this node and once for the others.
    static constexpr size_t kMaxMessageBytes = size_t{2000} << 20;

    // The tag of the message that has this header, or nothing if `header` is not one whole header.
    static std::optional<uint32_t> tag_of(std::string_view header);

    // Calls `on_message` with the tag and the start of the body of each message that `bytes`
    // complete. After a failure it must not be fed again.
    using OnMessage = std::function<void(uint32_t tag, std::string_view body)>;
    Result<> feed(std::string_view bytes, const OnMessage& on_message);

  private:
    std::string header_, body_;
    size_t remaining_ = 0;
};

}  // namespace berth::pmi

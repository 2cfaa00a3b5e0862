// Finds the messages in what a PMIx client sends after its handshake, with no I/O. Every release
// frames them alike, since any client must work with any server.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace berth::pmi {

class PmixFramer {
  public:
    // Holds a list of 20,000 ranks. The rest of a longer message is passed over.
    static constexpr size_t kKeptBytes = size_t{1} << 20;

    // Calls `on_message` with the start of the body of each message that `bytes` complete.
    void feed(std::string_view bytes, const std::function<void(std::string_view)>& on_message);

  private:
    std::string header_, body_;
    size_t remaining_ = 0;
};

}  // namespace berth::pmi

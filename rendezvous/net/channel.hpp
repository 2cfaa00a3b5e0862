// One end of the link protocol, with no I/O: bytes go in, and bytes and messages come out.
//
//     caller -> answerer    protocol tag, caller's nonce
//     answerer -> caller    answerer's nonce, answerer's proof
//     caller -> answerer    caller's proof
//
// The proofs and a key for each direction are keyed hashes of both nonces under the secret. Every
// handshake field has a fixed size. After it, each message is a sealed header (type and length)
// and a sealed body, under ChaCha20-Poly1305 with a counter, so not even a length is believed
// before it is authenticated, and nothing can be replayed, reordered or reflected.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rendezvous/net/secret.hpp"

namespace berth {

// The largest message is the data of a whole fence: this holds 2 KiB from each of 500,000 ranks.
inline constexpr size_t kMaxMessageBytes = size_t{1} << 30;

struct Message {
    uint16_t type = 0;  // 1 to 63 belong to the vote, and the rest to PMI.
    std::string body;
};

class Channel {
  public:
    enum class Role { caller, answerer };
    Channel(Role role, const Secret& secret);

    // The messages that `bytes` complete. After a failure the channel must be dropped.
    Result<std::vector<Message>> receive(std::string_view bytes);

    // Handshake bytes that are due to the peer.
    std::string take_output() { return std::exchange(output_, {}); }

    // The caller has shown that it speaks this protocol, though not yet who it is.
    bool greeted() const { return stage_ != Stage::greeting; }
    bool authenticated() const { return stage_ == Stage::header || stage_ == Stage::body; }

    // The bytes that carry a message. Only once authenticated, and within kMaxMessageBytes.
    std::string seal(uint16_t type, std::string_view body);

  private:
    enum class Stage { greeting, challenge, proof, header, body };
    struct Direction {
        std::string key;
        uint64_t count = 0;
    };

    Result<> finish_stage(std::vector<Message>& messages);
    Result<> check_proof(std::string_view proof, std::string_view label);
    std::string derive(std::string_view label) const;
    void seal_into(std::string& frame, std::string_view plain);
    Result<> open_input();
    void expect(Stage stage, size_t size);

    Role role_;
    Secret secret_;
    std::string nonces_;  // The caller's, then the answerer's.
    Direction sending_, receiving_;
    Stage stage_ = Stage::greeting;
    size_t wanted_ = 0;
    uint16_t type_ = 0;
    std::string input_, output_;
};

}  // namespace berth

#include "rendezvous/net/channel.hpp"

#include <sodium.h>

#include "common/codec.hpp"

namespace berth {
namespace {

constexpr std::string_view kProtocolTag = "berth/1\n";
constexpr size_t kNonceBytes = 32;
constexpr size_t kHashBytes = crypto_aead_chacha20poly1305_KEYBYTES;
constexpr size_t kSealBytes = crypto_aead_chacha20poly1305_ABYTES;
constexpr size_t kHeaderBytes = sizeof(uint16_t) + sizeof(uint32_t) + kSealBytes;

const unsigned char* octets(std::string_view text) {
    return reinterpret_cast<const unsigned char*>(text.data());
}

unsigned char* writable_octets(std::string& text) {
    return reinterpret_cast<unsigned char*>(text.data());
}

std::string fresh_nonce() {
    std::string nonce(kNonceBytes, '\0');
    randombytes_buf(nonce.data(), nonce.size());
    return nonce;
}

}  // namespace

Channel::Channel(Role role, const Secret& secret) : role_(role), secret_(secret) {
    if (role == Role::caller) {
        nonces_ = fresh_nonce();
        output_ = std::string(kProtocolTag) + nonces_;
        expect(Stage::challenge, kNonceBytes + kHashBytes);
    } else {
        expect(Stage::greeting, kProtocolTag.size() + kNonceBytes);
    }
}

Result<std::vector<Message>> Channel::receive(std::string_view bytes) {
    std::vector<Message> messages;
    while (!bytes.empty()) {
        const std::string_view piece = bytes.substr(0, wanted_ - input_.size());
        input_ += piece;
        bytes.remove_prefix(piece.size());
        if (input_.size() < wanted_) break;
        if (auto finished = finish_stage(messages); !finished) return pass_on(finished);
    }
    return messages;
}

Result<> Channel::finish_stage(std::vector<Message>& messages) {
    switch (stage_) {
        case Stage::greeting:
            if (!input_.starts_with(kProtocolTag)) {
                return fail("the peer does not speak this version of Berth's protocol");
            }
            nonces_ = input_.substr(kProtocolTag.size()) + fresh_nonce();
            output_ = nonces_.substr(kNonceBytes) + derive("answerer's proof");
            expect(Stage::proof, kHashBytes);
            return {};
        case Stage::challenge:
            nonces_ += input_.substr(0, kNonceBytes);
            return check_proof(input_.substr(kNonceBytes), "answerer's proof").map([this] {
                output_ += derive("caller's proof");
            });
        case Stage::proof:
            return check_proof(input_, "caller's proof");
        case Stage::header: {
            if (auto opened = open_input(); !opened) return opened;
            Reader header(input_);
            header.get(type_);
            const auto size = header.get<uint32_t>();
            if (size > kMaxMessageBytes) {
                return fail("a message of {} bytes passes the limit of {}", size, kMaxMessageBytes);
            }
            expect(Stage::body, size + kSealBytes);
            return {};
        }
        case Stage::body:
            if (auto opened = open_input(); !opened) return opened;
            messages.push_back({type_, std::move(input_)});
            expect(Stage::header, kHeaderBytes);
            return {};
    }
    return {};
}

Result<> Channel::check_proof(std::string_view proof, std::string_view label) {
    if (sodium_memcmp(proof.data(), derive(label).data(), kHashBytes) != 0) {
        return fail("the peer does not know the step's secret");
    }
    sending_.key = derive("caller's key");
    receiving_.key = derive("answerer's key");
    if (role_ == Role::answerer) std::swap(sending_, receiving_);
    expect(Stage::header, kHeaderBytes);
    return {};
}

std::string Channel::derive(std::string_view label) const {
    const std::string text = nonces_ + std::string(label);
    std::string hash(kHashBytes, '\0');
    crypto_generichash(writable_octets(hash), hash.size(), octets(text), text.size(),
                       secret_.bytes.data(), secret_.bytes.size());
    return hash;
}

std::string Channel::seal(uint16_t type, std::string_view body) {
    std::string frame;
    frame.reserve(kHeaderBytes + body.size() + kSealBytes);
    seal_into(frame, encode(type, static_cast<uint32_t>(body.size())));
    seal_into(frame, body);
    return frame;
}

void Channel::seal_into(std::string& frame, std::string_view plain) {
    const size_t start = frame.size();
    frame.resize(start + plain.size() + kSealBytes);
    crypto_aead_chacha20poly1305_encrypt(writable_octets(frame) + start, nullptr, octets(plain),
                                         plain.size(), nullptr, 0, nullptr,
                                         octets(encode(sending_.count++)), octets(sending_.key));
}

Result<> Channel::open_input() {
    if (crypto_aead_chacha20poly1305_decrypt(
            writable_octets(input_), nullptr, nullptr, octets(input_), input_.size(), nullptr, 0,
            octets(encode(receiving_.count++)), octets(receiving_.key)) != 0) {
        return fail("a message was damaged or forged on its way");
    }
    input_.resize(input_.size() - kSealBytes);
    return {};
}

void Channel::expect(Stage stage, size_t size) {
    stage_ = stage;
    wanted_ = size;
    input_.clear();
    input_.reserve(size);
}

}  // namespace berth

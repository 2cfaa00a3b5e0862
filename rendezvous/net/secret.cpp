#include "rendezvous/net/secret.hpp"

#include <sodium.h>

#include "common/codec.hpp"

namespace berth {

Result<Secret> Secret::generate() {
    if (sodium_init() < 0) return fail("cannot initialize libsodium");
    Secret secret;
    randombytes_buf(secret.bytes.data(), secret.bytes.size());
    return secret;
}

Result<Secret> Secret::from_hex(std::string_view text) {
    if (sodium_init() < 0) return fail("cannot initialize libsodium");
    Secret secret;
    if (text.size() != 2 * secret.bytes.size() ||
        sodium_hex2bin(secret.bytes.data(), secret.bytes.size(), text.data(), text.size(), nullptr,
                       nullptr, nullptr) != 0) {
        return fail("a secret must be {} hexadecimal digits", 2 * secret.bytes.size());
    }
    return secret;
}

std::string Secret::hex() const {
    std::string text(2 * bytes.size(), '\0');
    sodium_bin2hex(text.data(), text.size() + 1, bytes.data(), bytes.size());
    return text;
}

uint64_t digest(std::string_view bytes) {
    std::array<char, crypto_generichash_BYTES_MIN> hash{};
    crypto_generichash(reinterpret_cast<unsigned char*>(hash.data()), hash.size(),
                       reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), nullptr,
                       0);
    return Reader({hash.data(), hash.size()}).get<uint64_t>();
}

}  // namespace berth

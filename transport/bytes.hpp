// Plain structures as the bytes of an address, and back. All ranks of a job have one byte order.
#pragma once

#include <sys/random.h>

#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "transport/fault.hpp"

namespace berth::transport {

template <class T>
std::string to_bytes(const T& value) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would be published");
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class T>
std::optional<T> from_bytes(std::string_view bytes) {
    if (bytes.size() != sizeof(T)) return std::nullopt;
    T value;
    std::memcpy(&value, bytes.data(), sizeof value);
    return value;
}

template <class T>
Outcome<T> random_value() {
    T value;
    if (::getentropy(&value, sizeof value) != 0) return fault_errno("cannot get random bytes");
    return value;
}

}  // namespace berth::transport

// The binary form of message bodies: integers are little-endian and of their own width, and a
// string, vector or map starts with a 32-bit count. An array has none.
//
// A struct takes part by listing its members:
//
//     struct Vote { int member; std::string node; BERTH_FIELDS(member, node) };
//     link.send(kVote, encode(vote));
//     Result<Vote> vote = decode<Vote>(body);
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "common/result.hpp"

#define BERTH_FIELDS(...)             \
    auto fields() {                   \
        return std::tie(__VA_ARGS__); \
    }                                 \
    auto fields() const {             \
        return std::tie(__VA_ARGS__); \
    }

namespace berth {

template <class T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;

template <class T>
concept Record = requires(T record) {
    record.fields();
};

class Writer {
  public:
    template <Scalar T>
    void put(T value) {
        for (size_t i = 0; i < sizeof(T); ++i) {
            bytes_.push_back(static_cast<char>(static_cast<uint64_t>(value) >> (8 * i)));
        }
    }
    void put(std::string_view text) {
        put(static_cast<uint32_t>(text.size()));
        bytes_ += text;
    }
    template <class T>
    void put(const std::optional<T>& value) {
        put(value.has_value());
        if (value) put(*value);
    }
    template <class T>
    void put(const std::vector<T>& items) {
        put(static_cast<uint32_t>(items.size()));
        for (const T& item : items) put(item);
    }
    template <class T, size_t N>
    void put(const std::array<T, N>& items) {
        for (const T& item : items) put(item);
    }
    template <class K, class V, class Less>
    void put(const std::map<K, V, Less>& items) {
        put(static_cast<uint32_t>(items.size()));
        for (const auto& [key, value] : items) {
            put(key);
            put(value);
        }
    }
    template <Record T>
    void put(const T& record) {
        std::apply([this](const auto&... field) { (this->put(field), ...); }, record.fields());
    }

    std::string take() { return std::move(bytes_); }

  private:
    std::string bytes_;
};

// Once a read passes the end, ok() is false for good and what was read means nothing. A count is
// never trusted with an allocation.
class Reader {
  public:
    explicit Reader(std::string_view bytes) : rest_(bytes) {}

    template <Scalar T>
    void get(T& value) {
        const std::string_view bytes = take(sizeof(T));
        uint64_t bits = 0;
        for (size_t i = 0; i < bytes.size(); ++i) {
            bits |= uint64_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
        }
        value = static_cast<T>(bits);
    }
    // The view points into the reader's input.
    void get(std::string_view& text) { text = take(get<uint32_t>()); }
    void get(std::string& text) { text = get<std::string_view>(); }
    template <class T>
    void get(std::optional<T>& value) {
        if (get<bool>()) get(value.emplace());
    }
    template <class T>
    void get(std::vector<T>& items) {
        for (auto left = get<uint32_t>(); left > 0 && ok_; --left) items.push_back(get<T>());
    }
    template <class T, size_t N>
    void get(std::array<T, N>& items) {
        for (T& item : items) get(item);
    }
    template <class K, class V, class Less>
    void get(std::map<K, V, Less>& items) {
        for (auto left = get<uint32_t>(); left > 0 && ok_; --left) get(items[get<K>()]);
    }
    template <Record T>
    void get(T& record) {
        std::apply([this](auto&... field) { (this->get(field), ...); }, record.fields());
    }
    template <class T>
    T get() {
        T value{};
        get(value);
        return value;
    }

    bool ok() const { return ok_; }
    std::string_view rest() const { return rest_; }

  private:
    std::string_view take(size_t size) {
        ok_ = ok_ && size <= rest_.size();
        if (!ok_) return {};
        const std::string_view taken = rest_.substr(0, size);
        rest_.remove_prefix(size);
        return taken;
    }

    std::string_view rest_;
    bool ok_ = true;
};

template <class... T>
std::string encode(const T&... values) {
    Writer writer;
    (writer.put(values), ...);
    return writer.take();
}

// Fails unless `bytes` is exactly one T.
template <class T>
Result<T> decode(std::string_view bytes) {
    Reader reader(bytes);
    T value = reader.get<T>();
    if (!reader.ok()) return fail("a message of {} bytes ends too soon", bytes.size());
    if (!reader.rest().empty())
        return fail("a message has {} bytes to spare", reader.rest().size());
    return value;
}

}  // namespace berth

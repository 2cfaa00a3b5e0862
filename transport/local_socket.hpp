// Names of abstract Unix sockets, which need no file and vanish with their process.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace berth::transport {

class LocalName {
  public:
    explicit LocalName(uint64_t id) {
        char* const start = &address_.sun_path[1];
        char* const digits = start + std::string_view("berth-").copy(start, 6);
        const char* end = std::to_chars(digits, digits + 16, id, 16).ptr;
        size_ = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address_));
    }

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
    socklen_t size() const { return size_; }

  private:
    sockaddr_un address_{AF_UNIX, {}};
    socklen_t size_;
};

}  // namespace berth::transport

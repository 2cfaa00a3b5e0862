// Names of abstract Unix sockets, which need no file and vanish with their process.
#pragma once

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdint>

namespace berth::transport {

class LocalName {
  public:
    explicit LocalName(uint64_t id) {
        const char* end = fmt::format_to(&address_.sun_path[1], "berth-{:016x}", id);
        size_ = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address_));
    }

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
    socklen_t size() const { return size_; }

  private:
    sockaddr_un address_{AF_UNIX, {}};
    socklen_t size_;
};

}  // namespace berth::transport

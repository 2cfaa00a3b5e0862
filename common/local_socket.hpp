// Unix sockets between the processes of one node.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "common/fd.hpp"
#include "common/result.hpp"

namespace berth {

// The name of an abstract socket, which needs no file and vanishes with its process.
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

// Two connected ends of this type, such as SOCK_STREAM. They close on exec.
Result<std::pair<Fd, Fd>> socket_pair(int type);

// The process at the other end and its effective user, as they were when the two were connected.
std::optional<ucred> peer_of(int socket);
std::optional<uid_t> peer_user(int socket);

}  // namespace berth

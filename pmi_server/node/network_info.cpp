#include "pmi_server/node/network_info.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <array>
#include <memory>

namespace berth::pmi {

std::string network_info(size_t limit) {
    std::array<char, NI_MAXHOST> text{};
    ::gethostname(text.data(), text.size() - 1);
    std::string info = fmt::format("({}", text.data());

    ifaddrs* first = nullptr;
    if (::getifaddrs(&first) != 0) return info + ")";
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owned(first, freeifaddrs);
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_LOOPBACK) != 0) continue;
        const bool v4 = entry->ifa_addr->sa_family == AF_INET;
        if ((!v4 && entry->ifa_addr->sa_family != AF_INET6) ||
            ::getnameinfo(entry->ifa_addr, v4 ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
                          text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
            continue;
        }
        const std::string address =
            fmt::format(",({},IP_V{},{})", entry->ifa_name, v4 ? 4 : 6, text.data());
        if (info.size() + address.size() < limit) info += address;
    }
    return info + ")";
}

}  // namespace berth::pmi

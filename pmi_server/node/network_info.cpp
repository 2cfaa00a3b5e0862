#include "pmi_server/node/network_info.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <unistd.h>

#include <array>

#include "common/interface_addresses.hpp"

namespace berth::pmi {

std::string network_info(size_t limit) {
    std::array<char, NI_MAXHOST> text{};
    ::gethostname(text.data(), text.size() - 1);
    std::string info = fmt::format("({}", text.data());

    for (const InterfaceAddress& each :
         interface_addresses().value_or(std::vector<InterfaceAddress>{})) {
        // This text names the interface of a link-local address.
        if (each.is_loopback() || ::getnameinfo(&each.address.any, sizeof each.address, text.data(),
                                                text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
            continue;
        }
        const std::string address = fmt::format(",({},IP_V{},{})", each.label,
                                                each.family() == AF_INET ? 4 : 6, text.data());
        if (info.size() + address.size() < limit) info += address;
    }
    return info + ")";
}

}  // namespace berth::pmi

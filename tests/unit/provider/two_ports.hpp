// Two endpoints of this process, reached through the system's libfabric.
#pragma once

#include <gtest/gtest.h>

#include "tests/programs/fabric/rig.hpp"

namespace berth {

// libfabric reads its variables once.
inline const bool kIsOnThePath = [] {
    ::unsetenv("FI_PROVIDER");
    ::setenv("BERTH_TRANSPORTS", "shm", 1);
    ::setenv("BERTH_TCP_INTERFACE", "lo", 1);
    return ::setenv("FI_PROVIDER_PATH", PROVIDER_FOLDER, 1) == 0;
}();

struct TwoPorts : testing::Test {
    rig::Domain domain;
    rig::Port near{domain};
    rig::Port far{domain};
    fi_addr_t near_address = domain.insert(near.name);
    fi_addr_t far_address = domain.insert(far.name);
    int context = 0;
};

}  // namespace berth

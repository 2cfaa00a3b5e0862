// What the verbs devices say of themselves.
#pragma once

#include "reservation/ledger/holdings.hpp"

namespace berth {

// The most queue pairs of each device that libibverbs can open. Without the library there are none.
Amounts query_qp_limits();

}  // namespace berth

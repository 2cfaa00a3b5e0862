// hwloc trusts the XML that it loads: a missing attribute can crash it, and a large index takes
// gigabytes. So a user's file is checked and cut down to what Berth reads, before hwloc sees it.
#pragma once

#include <string>
#include <string_view>

#include "common/result.hpp"

namespace berth {

// A real machine's objects nest about 20 deep.
inline constexpr size_t kMaxXmlDepth = 128;

// The objects of a topology in format 1, 2 or 3, as hwloc 2 reads them. A CPU or NUMA node's number
// must be below kMaxRangeNumbers. An error starts with the line, if it has one.
Result<std::string> clean_topology_xml(std::string_view xml);

}  // namespace berth

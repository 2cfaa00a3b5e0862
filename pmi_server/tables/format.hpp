// A value table holds what the other nodes' ranks have put under one key, in memory that a node's
// ranks share. OpenPMIx would cost each of them a round trip to the agent for each of those values.
//
// A rank asks with a datagram that holds the key and carries a socket. On that the agent sends the
// table's memory file, or it just closes it. A table is a Header, an Entry for each rank of the
// step, and the values. From then on the agent changes only single bytes of it, and only to 0.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace berth::pmi::table {

// In the folder that PMIX_SERVER_TMPDIR names.
inline constexpr const char* kSocketName = "tables";

// An MPI gets a handful of keys from every rank, each of some tens of bytes. What is beyond these
// limits is left to OpenPMIx.
inline constexpr size_t kMaxTables = 16;
inline constexpr size_t kMaxKeyBytes = 511;
inline constexpr size_t kMaxValueBytes = 4096;
inline constexpr size_t kMaxTableBytes = 64 << 20;
// The agent does nothing else while it makes a table, which at this size takes seconds.
inline constexpr int kMaxRanks = 1 << 17;

// An upgrade may replace the reader between an agent's start and its tasks'.
inline constexpr uint8_t kVersion = 1;

struct Header {
    uint8_t version = kVersion;  // 0: the table is out of date.
    std::array<uint8_t, 7> unused{};
};

enum class Kind : uint8_t { absent, bytes, text };

struct Entry {
    Kind kind = Kind::absent;
    uint8_t unused = 0;
    uint16_t size = 0;
    uint32_t offset = 0;  // From the start of the table.
};

constexpr size_t offset_of_entry(size_t rank) {
    return sizeof(Header) + rank * sizeof(Entry);
}

}  // namespace berth::pmi::table

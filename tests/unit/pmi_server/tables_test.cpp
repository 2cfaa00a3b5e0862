#include <gtest/gtest.h>

#include <cstring>

#include "pmi_server/tables/server.hpp"

namespace berth::pmi {
namespace {

table::Entry entry_in(const std::string& made, int rank) {
    table::Entry entry;
    std::memcpy(&entry, &made[table::offset_of_entry(rank)], sizeof entry);
    return entry;
}

TEST(ValueTables, LeaveOutWhatIsAbsentOrTooLarge) {
    const std::vector<TableValue> values = {
        {table::Kind::text, "one"},
        {},
        {table::Kind::bytes, std::string(table::kMaxValueBytes + 1, 'x')},
        {table::Kind::bytes, std::string(table::kMaxValueBytes, 'y')}};
    const std::string made =
        make_table(4, "k", [&](int rank, const std::string&) { return values[rank]; });
    for (const int rank : {0, 3}) {
        const table::Entry entry = entry_in(made, rank);
        EXPECT_EQ(entry.kind, values[rank].kind);
        EXPECT_EQ(made.substr(entry.offset, entry.size), values[rank].bytes);
    }
    for (const int rank : {1, 2}) EXPECT_EQ(entry_in(made, rank).kind, table::Kind::absent);
}

TEST(ValueTables, StopAtTheirLimit) {
    constexpr int kMany = 20000;
    const std::string made = make_table(kMany, "k", [](int, const std::string&) {
        return TableValue{table::Kind::bytes, std::string(table::kMaxValueBytes, 'x')};
    });
    EXPECT_LE(made.size(), table::kMaxTableBytes);
    EXPECT_EQ(entry_in(made, kMany / 2).kind, table::Kind::bytes);
    EXPECT_EQ(entry_in(made, kMany - 1).kind, table::Kind::absent);
}

TEST(ValueTables, AreReadOnlyByProgramsThatCannotBeHarmed) {
    const std::string loader = "/lib64/ld.so";
    const Linkage mpi{loader, {"libmpi.so.40", "libc.so.6"}};
    EXPECT_TRUE(may_preload(mpi, loader, {}));
    EXPECT_TRUE(may_preload({loader, {"libpmix.so.2"}}, loader, {}));
    EXPECT_FALSE(may_preload({loader, {"libc.so.6"}}, loader, {}));
    EXPECT_FALSE(may_preload({loader, {"libasan.so.8", "libmpi.so.40"}}, loader, {}));
    EXPECT_FALSE(may_preload({"/nix/store/ld.so", mpi.libraries}, loader, {}));
    EXPECT_FALSE(may_preload(mpi, loader, {{"LD_PRELOAD", "libdarshan.so"}}));
    EXPECT_FALSE(may_preload(mpi, loader, {{"SLURM_CONTAINER", "/bundle"}}));
    EXPECT_FALSE(may_preload(mpi, loader, {{"_SLURM_SPANK_OPTION_pyxis_container_image", "x"}}));
    EXPECT_FALSE(may_preload(mpi, loader, {{"_SLURM_SPANK_OPTION_pyxis_container_name", "x"}}));
    EXPECT_FALSE(may_preload(mpi, loader, {{"PYXIS_CONTAINER_IMAGE", "x"}}));
}

}  // namespace
}  // namespace berth::pmi

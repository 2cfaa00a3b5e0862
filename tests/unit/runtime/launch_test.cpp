#include "runtime/alone/launch.hpp"

#include <gmock/gmock.h>

#include "tests/unit/dice.hpp"

namespace berth::runtime {
namespace {

// "rank/size place/count", where the last two are within the node.
std::string launch_in(const Environment& environment) {
    const Identity me = read_launch(environment).identity;
    return fmt::format("{}/{} {}/{}", me.rank, me.size, me.rank - me.local_ranks.front(),
                       me.local_ranks.size());
}

Environment in_a_step(Environment more = {}) {
    more.insert({{"SLURM_PROCID", "9"},
                 {"SLURM_STEP_NUM_TASKS", "11"},
                 {"SLURM_LOCALID", "1"},
                 {"SLURM_NODEID", "2"},
                 {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3"}});
    return more;
}

TEST(Launch, IsOfOneProcessWithNoLauncher) {
    EXPECT_EQ(launch_in({}), "0/1 0/1");
}

TEST(Launch, IsTheStepUnderSrun) {
    EXPECT_EQ(launch_in(in_a_step()), "9/11 1/3");
    EXPECT_EQ(launch_in(in_a_step({{"PMI_RANK", "9"}, {"PMI_SIZE", "11"}})), "9/11 1/3");
}

TEST(Launch, IsAnMpirunsAndNotThatOfItsDaemons) {
    EXPECT_EQ(launch_in(in_a_step({{"OMPI_COMM_WORLD_RANK", "30"},
                                   {"OMPI_COMM_WORLD_SIZE", "40"},
                                   {"OMPI_COMM_WORLD_LOCAL_RANK", "6"},
                                   {"OMPI_COMM_WORLD_LOCAL_SIZE", "8"}})),
              "30/40 6/8");
    EXPECT_EQ(launch_in(in_a_step({{"PMI_RANK", "30"},
                                   {"PMI_SIZE", "40"},
                                   {"MPI_LOCALRANKID", "6"},
                                   {"MPI_LOCALNRANKS", "8"}})),
              "30/40 6/8");
}

TEST(Launch, KnowsThatItWasSpawned) {
    EXPECT_TRUE(read_launch({{"OMPI_PARENT_PORT", "x"}}).is_spawned);
    EXPECT_TRUE(read_launch({{"PMI_SPAWNED", "1"}}).is_spawned);
    EXPECT_FALSE(read_launch({{"PMI_SPAWNED", "0"}}).is_spawned);
}

TEST(Launch, HoldsItsRankWhateverTheVariablesSay) {
    const std::vector<std::string> values{"0",  "1", "2",     "7",     "2147483646", "2147483647",
                                          "-1", "",  "seven", "65536", "2(x3),1",    "1(x"};
    for (unsigned seed = 1; seed <= 5000; ++seed) {
        Dice dice(seed);
        Environment environment = in_a_step(
            {{"PMI_RANK", ""}, {"PMI_SIZE", ""}, {"MPI_LOCALRANKID", ""}, {"MPI_LOCALNRANKS", ""}});
        for (auto& [name, value] : environment) {
            if (!dice.one_in(4))
                value = values[dice.between(0, static_cast<int>(values.size()) - 1)];
        }
        const Identity me = read_launch(environment).identity;
        ASSERT_TRUE(0 <= me.rank && me.rank < me.size && me.size <= kMaxLaunchRanks) << seed;
        ASSERT_LE(me.local_ranks.size(), static_cast<size_t>(me.size)) << seed;
        ASSERT_EQ(std::ranges::count(me.local_ranks, me.rank), 1) << seed;
    }
}

}  // namespace
}  // namespace berth::runtime

#include <gmock/gmock.h>

#include "common/text.hpp"
#include "pmi_server/hub/child_srun.hpp"
#include "pmi_server/hub/placement.hpp"

namespace berth::pmi {
namespace {

// Two tasks are planned on each node, and two are running on the first.
std::string placed(std::vector<App> apps, bool oversubscribe = false) {
    const auto allocation = read_allocation({{"SLURM_JOB_NODELIST", "n[08-09],io"},
                                             {"SLURM_JOB_CPUS_PER_NODE", "3(x2),2"},
                                             {"SLURM_TASKS_PER_NODE", "2(x3)"}});
    const auto nodes =
        place_ranks({{std::move(apps)}, oversubscribe}, allocation.value(), {{"n08", 2}});
    return nodes ? join(*nodes, " ") : nodes.error().message;
}

TEST(Placement, FillsThePlannedTasksAndThenTheOtherCpus) {
    EXPECT_EQ(placed({{.count = 3}}), "n09 n09 io");
    EXPECT_EQ(placed({{.count = 4}, {.count = 2}}), "n09 n09 io io n08 n09");
}

TEST(Placement, GoesBeyondTheCpusOnlyWhenAsked) {
    EXPECT_THAT(placed({{.count = 7}}), testing::HasSubstr("has CPUs free for 6"));
    EXPECT_EQ(placed({{.count = 8}}, true), "n09 n09 io io n08 n09 n08 n09");
}

TEST(Placement, TakesNamedHostsInTurnHoweverTheyAreWritten) {
    EXPECT_EQ(placed({{.count = 3, .hosts = {"IO.example.org", "n09"}}}), "io n09 io");
    EXPECT_EQ(placed({{.count = 3, .hosts = {"n09:2", "io"}}}), "n09 n09 io");
}

TEST(Placement, RefusesACountBeyondTheLimitAtOnce) {
    EXPECT_THAT(placed({{.count = INT_MAX}, {.count = INT_MAX}}, true), testing::HasSubstr("8192"));
}

TEST(Allocations, ARankTakesAsManyCpusAsATaskOfTheJob) {
    const auto allocation = read_allocation({{"SLURM_JOB_NODELIST", "n0"},
                                             {"SLURM_JOB_CPUS_PER_NODE", "8"},
                                             {"SLURM_CPUS_PER_TASK", "4"}})
                                .value();
    EXPECT_TRUE(place_ranks({{{{.count = 1}}}}, allocation, {{"n0", 1}}));
    EXPECT_FALSE(place_ranks({{{{.count = 2}}}}, allocation, {{"n0", 1}}));
}

TEST(Allocations, CountsThatDoNotFitTheNodesAreRefused) {
    for (const char* cpus : {"4", "4(x3)", "4(x99999999999)", "many", ""}) {
        EXPECT_FALSE(
            read_allocation({{"SLURM_JOB_NODELIST", "n[0-1]"}, {"SLURM_JOB_CPUS_PER_NODE", cpus}}))
            << cpus;
    }
}

TEST(ChildEnvironment, KeepsTheJobAndDropsTheParentsStep) {
    std::vector<App> apps = {{.environment = {{"SAME", "1"}, {"OWN", "a"}, {"PMIX_RANK", "0"}}},
                             {.environment = {{"SAME", "1"}, {"OWN", "b"}}}};
    const Environment parent = {{"HOME", "/h"},
                                {"SLURM_CONF", "c"},
                                {"SLURM_NTASKS", "9"},
                                {"SLURM_BERTH_HFI_CONTEXTS", "4"},
                                {"_SLURM_SPANK_OPTION_berth_hfi_contexts", "4"}};
    EXPECT_EQ(child_environment(parent, apps),
              (Environment{{"HOME", "/h"}, {"SAME", "1"}, {"SLURM_CONF", "c"}}));
    EXPECT_EQ(apps[0].environment, (Environment{{"OWN", "a"}}));
}

}  // namespace
}  // namespace berth::pmi

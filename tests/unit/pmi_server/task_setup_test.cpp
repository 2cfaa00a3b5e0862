#include "pmi_server/exec/variables.hpp"
#include "pmi_server/node/grant_keys.hpp"
#include "pmi_server/node/spawn_check.hpp"
#include "pmi_server/node/task_variables.hpp"
#include "tests/unit/pmi_server/simulation.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth::pmi {
namespace {

TEST(StepSettingsFromTheEnvironment, AreReadLeniently) {
    std::vector<std::string> complaints;
    const StepSettings settings = read_settings({{"BERTH_STALL_SECONDS", " 0.5 "},
                                                 {"BERTH_ON_RANK_DEATH", "Continue"},
                                                 {"BERTH_PMIX_TAP", "No"},
                                                 {"BERTH_SILENCE_SECONDS", "900"},
                                                 {"BERTH_PMIX_MAP_RANKS", "0"}},
                                                complaints);
    EXPECT_EQ(settings.stall_time(), 500ms);
    EXPECT_TRUE(settings.survive);
    EXPECT_FALSE(settings.tap);
    EXPECT_EQ(settings.silence_seconds, 900);
    EXPECT_EQ(settings.most_mapped_ranks, 0);
    EXPECT_THAT(complaints, IsEmpty());
}

TEST(StepSettingsFromTheEnvironment, FallBackToTheirDefaultsAloud) {
    for (const char* bad : {"-1", "soon", "1e99", "nan", "3 s"}) {
        std::vector<std::string> complaints;
        const StepSettings settings = read_settings({{"BERTH_STALL_SECONDS", bad},
                                                     {"BERTH_ON_RANK_DEATH", bad},
                                                     {"BERTH_PMIX_TAP", bad},
                                                     {"BERTH_PMIX_TABLE_RANKS", bad},
                                                     {"BERTH_SILENCE_SECONDS", bad},
                                                     {"BERTH_PMIX_GRANT_RANKS", bad},
                                                     {"BERTH_PMIX_MAP_RANKS", bad}},
                                                    complaints);
        EXPECT_EQ(encode(settings), encode(StepSettings{60'000, false, 4096, 256, 300, 16, true}))
            << bad;
        EXPECT_EQ(complaints.size(), 7U) << bad;
    }
}

TEST(TaskEnvironment, DefaultsYieldToTheUserAndThePmiIdentityDoesNot) {
    RankGrant grant{.rank = 2};
    const Environment user = {{"MPIR_CVAR_PMI_VERSION", "2"}, {"PMI_RANK", "9"}};
    const Environment set = task_variables(user, two_nodes(), grant, nullptr).set;
    EXPECT_FALSE(set.contains("MPIR_CVAR_PMI_VERSION"));
    EXPECT_FALSE(set.contains("PSM2_DEVICES"));
    EXPECT_EQ(set.at("PMI_RANK") + " of " + set.at("PMI_SIZE"), "2 of 4");
    grant.hfi_units = {0};
    EXPECT_EQ(task_variables({}, two_nodes(), grant, nullptr).set.at("PSM2_DEVICES"),
              "self,shm,hfi");
}

TEST(TaskEnvironment, OpenMpiPrefersItsSharedMemoryOnlyInAOneNodeJobWithRoomToSpawn) {
    const RankGrant grant{.hfi_units = {0}};
    const auto prefers = [&](const Environment& step, int universe) {
        Layout layout = two_nodes();
        layout.universe = universe;
        SpawnContext child{.apps = {{}}};
        pass_on_defaults(step, layout, grant, child, false);
        const char* name = "OMPI_MCA_pml_ob1_priority";
        const bool own = task_variables(step, layout, grant, nullptr).set.contains(name);
        EXPECT_EQ(child.apps[0].environment.contains(name), own);
        return own;
    };
    EXPECT_TRUE(prefers({{"SLURM_JOB_NODELIST", "n0"}}, 8));
    EXPECT_FALSE(prefers({{"SLURM_JOB_NODELIST", "n0"}}, 4));
    EXPECT_FALSE(prefers({{"SLURM_JOB_NODELIST", "n[0-1]"}}, 8));
    EXPECT_FALSE(prefers({{"SLURM_JOB_NODELIST", "n0"}, {"OMPI_MCA_mtl", "psm2"}}, 8));
}

TEST(TaskEnvironment, ASpawnedRankGetsItsProgramAndForgetsItsParent) {
    const App app{"/bin/work", {"work", "two words"}, 1, {{"OWN", "1"}}, "/data"};
    const TaskVariables variables = task_variables({}, two_nodes(), {}, &app);
    EXPECT_THAT(variables.set, testing::IsSupersetOf(
                                   Environment{{"OWN", "1"},
                                               {"PMI_SPAWNED", "1"},
                                               {kExecProgram, "/bin/work"},
                                               {kExecFolder, "/data"},
                                               {kExecArgument + std::string("1"), "two words"}}));
    EXPECT_THAT(variables.unset, testing::Contains(kSpawnedBy));
}

TEST(GrantKeys, AreAllThereEvenForARankWithNoDevice) {
    RankGrant grant;
    EXPECT_EQ(grant_keys_of(grant, "", "").at("berth.hfi.sharers"), "");
    grant.hfi_units = {0, 2};
    grant.cpus = {0, 1, 2, 8};
    const Environment keys = grant_keys_of(grant, "", "");
    EXPECT_EQ(keys.at("berth.hfi.devices"), "hfi1_0,hfi1_2");
    EXPECT_EQ(keys.at("berth.cpuset"), "0-2,8");
    for (const auto& [key, value] : keys) EXPECT_TRUE(is_grant_key(key)) << key;
    EXPECT_FALSE(is_grant_key("berth.other"));
}

TEST(SpawnedPrograms, AreSoughtOnThePathThenInTheirFolderThenInTheCallers) {
    const ScratchFolder caller;
    const auto located = [&](const std::string& folder) {
        std::vector<App> apps = {{.program = "work", .folder = folder}};
        const auto found = locate_programs(apps, caller.path(), caller.path() + "/bin");
        return found ? apps[0].program : found.error().message;
    };
    EXPECT_THAT(located("run"), HasSubstr("there is no folder"));
    caller.write("run/work", "may not be run");
    EXPECT_THAT(located("run"), HasSubstr("there is no program 'work'"));
    for (const char* name : {"work", "run/work", "bin/work"}) {
        const std::string file = caller.write(name, "");
        std::filesystem::permissions(file, std::filesystem::perms::owner_all);
        EXPECT_EQ(located("run"), file);
    }
}

}  // namespace
}  // namespace berth::pmi

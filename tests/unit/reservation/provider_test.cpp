// --berth-fabric: its variables, the kind of step that it makes, and what is planned for that.
#include "reservation/environment/provider.hpp"

#include "reservation/planner/step_kind.hpp"
#include "spank/step_shape.hpp"
#include "tests/unit/reservation/node.hpp"

namespace berth {

TEST(Provider, AUsersSettingStandsIfItKeepsMpiOnTheProvider) {
    const Environment user{{"OMPI_MCA_pml", "cm,ob1"},
                           {"OMPI_MCA_btl", "ofi,vader,self"},
                           {"OMPI_MCA_osc", "pt2pt"},
                           {"OMPI_MCA_mpi_yield_when_idle", "1"},
                           {"OMPI_MCA_mtl_ofi_provider_include", "berth"},
                           {"OMPI_MCA_mtl_ofi_data_progress", "manual"},
                           {"I_MPI_FABRICS", "shm:ofi"}};
    EXPECT_THAT(on_provider(user), testing::IsSupersetOf(user));
    EXPECT_THAT(provider_exports(user).notes, testing::IsEmpty());
    EXPECT_THAT(provider_exports({{"OMPI_MCA_pml", "cm"}}).notes, testing::IsEmpty());
    EXPECT_EQ(setting_against_provider(on_provider(user), ""), std::nullopt);
}

TEST(Provider, AnyOtherIsOverriddenAndNamed) {
    for (const auto& [name, value] :
         Environment{{"FI_PROVIDER", "berth,tcp"},
                     {"OMPI_MCA_pml", "ob1,cm"},
                     {"OMPI_MCA_pml_ob1_priority", "100"},
                     {"OMPI_MCA_mtl", ""},
                     {"OMPI_MCA_btl", "self,tcp"},
                     {"OMPI_MCA_opal_common_ofi_provider_exclude", "shm"},
                     {"MPIR_CVAR_OFI_USE_PROVIDER", "verbs"},
                     {"I_MPI_FABRICS", "shm"}}) {
        const std::string setting = fmt::format("{}={}", name, value);
        EXPECT_EQ(on_provider({{name, value}}), on_provider({})) << setting;
        EXPECT_THAT(provider_exports({{name, value}}).notes,
                    testing::ElementsAre(testing::HasSubstr(setting)));
        Environment rank = on_provider({});
        rank[name] = value;
        EXPECT_EQ(setting_against_provider(rank, ""), setting);
    }
}

TEST(Provider, AnotherMpisVariableIsNotBlamed) {
    Environment rank = on_provider({});
    rank["OMPI_MCA_pml"] = "ucx";
    EXPECT_EQ(setting_against_provider(rank, "MPIR_CVAR_"), std::nullopt);
    EXPECT_EQ(setting_around_provider(rank, "MPIR_CVAR_"), std::nullopt);
    rank.erase("FI_PROVIDER");
    EXPECT_EQ(setting_against_provider(rank, "MPIR_CVAR_"), "FI_PROVIDER");
}

TEST(Provider, ATuningIsOverriddenAndOnlyItsOwnFamilyIsBlamedForIt) {
    for (const auto& [name, prefix, other] :
         {std::array{"OMPI_MCA_btl_ofi_mode", "OMPI_MCA_", "MPIR_CVAR_"},
          {"MPIR_CVAR_CH4_OFI_ENABLE_DATA_AUTO_PROGRESS", "I_MPI_", "OMPI_MCA_"},
          {"MVP_CH4_OFI_ENABLE_DATA_AUTO_PROGRESS", "MPIR_CVAR_", "OMPI_MCA_"}}) {
        const Environment rank{{name, "1"}};
        EXPECT_EQ(on_provider(rank), on_provider({}));
        EXPECT_EQ(harmful_tuning(rank, prefix), fmt::format("{}=1", name));
        EXPECT_EQ(harmful_tuning(rank, other), std::nullopt);
        EXPECT_EQ(harmful_tuning(on_provider(rank), prefix), std::nullopt);
    }
}

TEST(Provider, OpenMpiMayGoRoundItOnlyWhereItWouldPreferAnotherWay) {
    const auto around = [](const char* name, const char* value) {
        Environment rank = on_provider({});
        rank[name] = value;
        return setting_around_provider(rank, "OMPI_MCA_");
    };
    for (const char* pml : {"cm", "cm,ob1", "^ucx"})
        EXPECT_EQ(around("OMPI_MCA_pml", pml), std::nullopt);
    for (const char* pml : {"ob1", "ob1,cm", "^cm", "cm,ucx", ""})
        EXPECT_EQ(around("OMPI_MCA_pml", pml), fmt::format("OMPI_MCA_pml={}", pml));
    EXPECT_EQ(around("OMPI_MCA_pml_ob1_priority", "100"), "OMPI_MCA_pml_ob1_priority=100");
    EXPECT_EQ(around("OMPI_MCA_mtl", "psm2"), "OMPI_MCA_mtl=psm2");
    EXPECT_EQ(around("OMPI_MCA_btl", "self,vader"), std::nullopt);
}

TEST(Provider, ItsFolderComesFirstAndGoesEvenFromAPathThatAScriptHasChanged) {
    const Environment user{{"FI_PROVIDER_PATH", "@/own:/fabric"}};
    Edits edits;
    add_provider_folder(edits, user, "/fabric");
    Environment task = with_exports(user, edits);
    EXPECT_EQ(task.at("FI_PROVIDER_PATH"), "@/fabric:/own");
    EXPECT_EQ(without_exports(task), user);
    task["FI_PROVIDER_PATH"] = "/fabric:/intel";
    EXPECT_EQ(without_exports(task), (Environment{{"FI_PROVIDER_PATH", "/intel"}}));
}

TEST(Provider, AnInnerStepFindsTheUsersOwnSettingsAgain) {
    const Environment user{{"FI_PROVIDER", "psm2"},
                           {"FI_PROVIDER_PATH", "/own"},
                           {"OMPI_MCA_mtl_ofi_provider_exclude", "shm"}};
    Edits edits = provider_exports(user).edits;
    add_hook(edits, user, "/hook");
    add_provider_folder(edits, user, "/fabric");
    const Environment task = with_exports(user, edits);
    EXPECT_EQ(task.at("FI_PROVIDER_PATH"), "/fabric:/own:/hook");
    EXPECT_EQ(without_exports(task), user);
}

TEST(Provider, TheOptionBringsBerthsPmiUnlessTheUserChoseAndDeclaresOnlyAnMpiProgram) {
    const Options options{.fabric = true};
    const auto has_pmi = [](const StepShape& shape, const Options& given) {
        return may_be_parallel(shape, given) && spank::uses_berth_pmi(shape, Policy{}, given);
    };
    EXPECT_TRUE(has_pmi({}, options));
    EXPECT_TRUE(has_pmi({.has_mpi_type = true}, options));
    EXPECT_FALSE(has_pmi({.has_mpi_type = true, .chose_mpi_type = true}, options));
    EXPECT_FALSE(has_pmi({}, {.pmi = false, .fabric = true}));
    for (const StepShape& shape :
         {StepShape{.step = kBatchStep}, {.command = "orted"}, {.pty = true}})
        EXPECT_FALSE(has_pmi(shape, options));
    EXPECT_FALSE(is_declared({.nodes = 2, .tasks = 16}, options));
    EXPECT_TRUE(is_declared({.runs_mpi = true}, options));
}

TEST(Provider, AStepGetsOneEndpointAndFewQueuePairsForEachRankAndNothingOnOneNode) {
    TestNode node(make_topology(2, 8), {16});
    node.inventory.devices.push_back({.name = "mlx5_0", .qps = 10'000});
    StepRequest request = node.request(4);
    request.environment = on_provider({});
    request.world = 400;
    const Grant grant = node.grant(request);
    EXPECT_EQ(grant.resources, (Resources{{{"hfi1_0", 4}}, {{"mlx5_0", 4 * 17}}}));
    const Edits edits = rank_exports(grant, 0, request.environment).edits;
    EXPECT_EQ(edits.set.at("PSM2_MULTI_EP"), "0");
    EXPECT_FALSE(edits.set.contains("OMPI_MCA_btl"));

    request.nodes = 1;
    const Grant alone = node.grant(request);
    EXPECT_EQ(alone.resources, Resources{});
    EXPECT_TRUE(alone.deferred);
}

}  // namespace berth

#include <filesystem>

#include "common/file.hpp"
#include "tests/unit/reservation/node.hpp"

namespace berth {

using testing::IsSupersetOf;
using testing::Pair;

TEST(Exports, TheHintsAndTheCapAreForTheRanksOwnHfi) {
    TestNode node(make_topology(2, 4), {2, 2});
    const Grant grant = node.grant(node.request(8));
    EXPECT_THAT(rank_exports(grant, 5, {}).edits.set,
                IsSupersetOf({Pair("HFI_UNIT", "1"), Pair("MPI_LOCALRANKID", "1"),
                              Pair("MPI_LOCALNRANKS", "4"), Pair("PSM2_MAX_CONTEXTS_PER_JOB", "2"),
                              Pair("PSM2_MULTI_EP", "0"), Pair("FI_OPX_HFI_SELECT", "1"),
                              Pair("FI_OPX_ENDPOINTS_PER_HFI_CONTEXT", "2")}));
}

TEST(Exports, ARanksGrantReadsBackFromItsEnvironment) {
    TestNode node(make_topology(2, 4, 2), {4, 4});
    StepRequest request = node.request(2);
    request.options.rails = 2;
    const Grant grant = node.grant(request);
    EXPECT_EQ(rank_grant_from(rank_exports(grant, 1, {}).edits.set).value(), grant.ranks[1]);
}

TEST(Exports, AdviceYieldsToTheUserAndAFirmValueIsExplained) {
    TestNode node(make_topology(1, 2), {2});
    const Exports exports = rank_exports(node.grant(node.request(4)), 0,
                                         {{"I_MPI_WAIT_MODE", "0"}, {"PSM2_MULTI_EP", "1"}});
    EXPECT_FALSE(exports.edits.set.contains("I_MPI_WAIT_MODE"));
    EXPECT_EQ(exports.edits.set.at("PSM2_MULTI_EP"), "0");
    EXPECT_THAT(exports.notes, testing::ElementsAre(testing::HasSubstr("your PSM2_MULTI_EP=1")));
}

TEST(Exports, AdviceOnQueuePairsIsNeverAboveALibrarysOwnLimit) {
    for (const auto& [qps, mvapich, ucx] : {std::tuple(1, "1", "1"),
                                            {64, "63", "63"},
                                            {65, "unset", "64"},
                                            {256, "unset", "255"},
                                            {257, "unset", "unset"}}) {
        TestNode node(make_topology(1, 4), {});
        node.inventory.devices.push_back({.name = "mlx5_0", .qps = qps});
        const Environment set = rank_exports(node.grant(plain_request(1, 4, 400)), 0, {}).edits.set;
        EXPECT_EQ(lookup(set, "MV2_HYBRID_MAX_RC_CONN").value_or("unset"), mvapich);
        EXPECT_EQ(lookup(set, "UCX_RC_MAX_NUM_EPS").value_or("unset"), ucx);
    }
}

TEST(Exports, ARankWithAQueuePairForEachPeerGetsNoAdviceOnThem) {
    TestNode node(make_topology(1, 4), {});
    node.inventory.devices.push_back({.name = "mlx5_0", .qps = 1000});
    const Environment set = rank_exports(node.grant(node.request(4)), 0, {}).edits.set;
    EXPECT_FALSE(set.contains("MV2_HYBRID_ENABLE_THRESHOLD"));
    EXPECT_FALSE(set.contains("UCX_RC_MAX_NUM_EPS"));
}

TEST(Exports, OpenMpisOfiBtlIsLeftOutOnlyWhereContextsAreShort) {
    for (const auto& [contexts, own, exported] : {std::tuple(8, "", "unset"),
                                                  {7, "", "^ofi,openib,uct"},
                                                  {8, "^openib", "unset"},
                                                  {7, "^openib", "^openib,ofi"},
                                                  {7, "self,vader,ofi", "self,vader"},
                                                  {7, "self,ofi", "unset"}}) {
        TestNode node(make_topology(1, 4), {contexts});
        const Environment user = *own == 0 ? Environment{} : Environment{{"OMPI_MCA_btl", own}};
        const Environment set = rank_exports(node.grant(node.request(4)), 0, user).edits.set;
        EXPECT_EQ(lookup(set, "OMPI_MCA_btl").value_or("unset"), exported) << contexts << own;
    }
}

TEST(OpeningExports, EachVariableThatLibpsm2ReadsThenIsSetOrUnset) {
    TestNode node(make_topology(1, 8), {2});
    const Exports exports = opening_exports(
        node.grant(node.request(8)), 5,
        {{"MPI_LOCALRANKID", "0"}, {"MPI_LOCALNRANKS", "9"}, {"PSM2_DEVICES", "self,hfi"}});
    EXPECT_EQ(exports.edits.set, (Environment{{"HFI_UNIT", "0"},
                                              {"MPI_LOCALNRANKS", "8"},
                                              {"MPI_LOCALRANKID", "5"},
                                              {"PSM2_DEVICES", "self,hfi"},
                                              {"PSM2_MAX_CONTEXTS_PER_JOB", "2"}}));
    EXPECT_THAT(exports.edits.unset,
                testing::UnorderedElementsAre("PSM2_RANKS_PER_CONTEXT", "PSM2_SHAREDCONTEXTS",
                                              "PSM2_MULTIRAIL", "PSM2_MULTIRAIL_MAP"));
    EXPECT_THAT(exports.notes, testing::IsEmpty());
}

TEST(OpeningExports, ARankWithNoContextIsKeptToSharedMemory) {
    TestNode node(make_topology(1, 8), {2});
    EXPECT_EQ(opening_exports(node.grant(node.exactly(0)), 0, {}).edits.set.at("PSM2_DEVICES"),
              "self,shm");
}

TEST(OpeningExports, ARankCanBeSteeredToAnySharingGroup) {
    Edits edits{{{"PSM2_RANKS_PER_CONTEXT", "2"}}};
    steer_to_group(edits, 4, 3, 6);
    EXPECT_EQ(edits.set, (Environment{{"MPI_LOCALNRANKS", "18"},
                                      {"MPI_LOCALRANKID", "4"},
                                      {"PSM2_MAX_CONTEXTS_PER_JOB", "6"}}));
    EXPECT_THAT(edits.unset, testing::ElementsAre("PSM2_RANKS_PER_CONTEXT"));
}

TEST(Exports, TheManualListsEveryVariable) {
    const auto page = std::filesystem::path(BERTH_SOURCE_DIR) / "docs/libraries.md";
    const std::string text = read_file(page, 1 << 20).value();
    for (const std::string& name : library_variables()) {
        EXPECT_NE(text.find('`' + name + '`'), std::string::npos) << name;
    }
}

TEST(Marks, TakingExportsBackRestoresTheUsersOwnEnvironment) {
    const Environment user{{"A", "mine"}, {"B", "gone"}, {"APPTAINERENV_A", "also mine"}};
    const Environment marked = with_exports(user, {{{"A", "1"}, {"C", "2"}}, {"B"}});
    EXPECT_THAT(marked, IsSupersetOf({Pair("A", "1"), Pair("APPTAINERENV_C", "2")}));
    EXPECT_FALSE(marked.contains("B"));
    EXPECT_EQ(without_exports(marked), user);
}

TEST(Marks, TheHookGoesFirstOnTheLibraryPathOnceAndCanBeTakenBack) {
    for (const auto& [own, hooked] :
         {std::pair("", "/hook"), {"/mine", "/hook:/mine"}, {"/hook:/mine", "/hook:/mine"}}) {
        const Environment user{{"LD_LIBRARY_PATH", own}};
        Edits edits;
        add_hook(edits, user, "/hook");
        const Environment marked = with_exports(user, edits);
        EXPECT_EQ(marked.at("LD_LIBRARY_PATH"), hooked);
        EXPECT_FALSE(marked.contains("APPTAINERENV_LD_LIBRARY_PATH"));
        EXPECT_EQ(without_exports(marked), user);
    }
}

TEST(Marks, AValueThatTheUserChangedSinceIsTheUsers) {
    Environment marked = with_exports({}, {{{"A", "1"}}});
    marked["A"] = "2";
    EXPECT_EQ(without_exports(marked), (Environment{{"A", "2"}}));
}

}  // namespace berth

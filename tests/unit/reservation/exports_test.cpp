#include <filesystem>

#include "common/file.hpp"
#include "tests/unit/reservation/node.hpp"

namespace berth {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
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

TEST(Exports, MultirailTwoGivesARankTheHfisOfItsSocketAndIsLeftAsItIs) {
    // Units 0 and 2 are in the first package.
    TestNode node(make_topology(2, 2), {4, 4, 4});
    StepRequest request = node.request(4);
    request.environment = {{"PSM2_MULTIRAIL", "2"}};
    const Grant grant = node.grant(request);
    EXPECT_EQ(grant.resources.contexts, (Amounts{{"hfi1_0", 2}, {"hfi1_1", 2}, {"hfi1_2", 2}}));
    for (size_t rank = 0; rank < 4; ++rank) {
        const auto [edits, notes] = rank_exports(grant, rank, request.environment);
        EXPECT_EQ(edits.set.at("PSM2_MULTIRAIL_MAP"), rank < 2 ? "0:1,2:1" : "1:1");
        EXPECT_FALSE(edits.set.contains("PSM2_MULTIRAIL"));
        EXPECT_THAT(notes, IsEmpty());
    }
}

TEST(Exports, MultirailTwoIsOverriddenAloudWhereOnlyOneRailFits) {
    TestNode node(make_topology(1, 8), {1, 1});
    StepRequest request = node.request(8);
    request.environment = {{"PSM2_MULTIRAIL", "2"}};
    const auto [edits, notes] = rank_exports(node.grant(request), 0, request.environment);
    EXPECT_EQ(edits.set.at("PSM2_MULTIRAIL"), "0");
    EXPECT_THAT(notes, ElementsAre(HasSubstr("PSM2_MULTIRAIL=2")));
}

TEST(Exports, AStepThatNamesOpxIsGrantedOnlyTheContextsThatOpxWillFill) {
    TestNode node(make_topology(1, 16), {12});
    StepRequest request = node.request(13);
    request.environment = {{"FI_PROVIDER", "opx"}};
    const Grant grant = node.grant(request);
    EXPECT_EQ(contexts_of(grant), 7);
    EXPECT_THAT(rank_exports(grant, 12, request.environment).edits.set,
                IsSupersetOf({Pair("FI_OPX_CONTEXT_SHARING", "1"),
                              Pair("FI_OPX_ENDPOINTS_PER_HFI_CONTEXT", "2")}));
}

TEST(Exports, ASitesChoiceOfOpxLeavesAUsersSettingsForPsm2Standing) {
    TestNode node(make_topology(2, 2), {4, 4});
    StepRequest request = node.request(4);
    request.environment = {{"FI_PROVIDER", "opx"}, {"HFI_UNIT", "1"}};
    EXPECT_EQ(node.grant(request).resources.contexts, (Amounts{{"hfi1_1", 4}}));
}

TEST(Exports, AUsersChoiceOfHfiForOpxStands) {
    for (const char* choice : {"1", "fixed:1"}) {
        TestNode node(make_topology(2, 2), {4, 4});
        StepRequest request = node.request(4);
        request.environment = {{"FI_OPX_HFI_SELECT", choice}};
        const Grant grant = node.grant(request);
        EXPECT_EQ(grant.resources.contexts, (Amounts{{"hfi1_1", 4}}));
        EXPECT_THAT(rank_exports(grant, 0, request.environment).notes, IsEmpty());
    }
}

TEST(Exports, OpxIsToldAPortWithRoomWhereEachPortHasItsOwnContexts) {
    const auto ranks_by_port = [](int ranks, std::vector<Port> ports, const Environment& user) {
        TestNode node(make_topology(1, 16), {8});
        node.inventory.devices[0].ports = std::move(ports);
        StepRequest request = node.request(ranks);
        request.environment = user;
        const Grant grant = node.grant(request);
        std::map<std::string, int> counts;
        for (int rank = 0; rank < ranks; ++rank)
            ++counts[lookup(with_exports(user, rank_exports(grant, rank, user).edits),
                            "FI_OPX_PORT")
                         .value_or("any")];
        return counts;
    };
    const Port busy{.number = 1, .contexts = 6, .free = 2};
    const Port idle{.number = 2, .contexts = 6, .free = 6};
    const Port dead{.number = 1, .active = false, .contexts = 6, .free = 6};
    const Environment first{{"FI_OPX_PORT", "1"}};
    EXPECT_THAT(ranks_by_port(8, {busy, idle}, {}), ElementsAre(Pair("1", 2), Pair("2", 6)));
    EXPECT_THAT(ranks_by_port(16, {busy, idle}, {}), ElementsAre(Pair("1", 4), Pair("2", 12)));
    EXPECT_THAT(ranks_by_port(2, {busy, idle}, first), ElementsAre(Pair("1", 2)));
    EXPECT_THAT(ranks_by_port(4, {busy, idle}, first), ElementsAre(Pair("1", 1), Pair("2", 3)));
    EXPECT_THAT(ranks_by_port(2, {dead, idle}, first), ElementsAre(Pair("2", 2)));
    EXPECT_THAT(ranks_by_port(2, {Port{}}, {}), ElementsAre(Pair("any", 2)));
}

TEST(Marks, LibfabricFindsTheHookBesideTheUsersOwnProvidersAndHooks) {
    const auto hooked = [](const Environment& user) {
        Edits edits;
        add_hook(edits, user, "/hook");
        const Environment marked = with_exports(user, edits);
        EXPECT_FALSE(marked.contains("APPTAINERENV_FI_PROVIDER_PATH"));
        return std::pair(marked.at("FI_HOOK"),
                         lookup(marked, "FI_PROVIDER_PATH").value_or("unset"));
    };
    EXPECT_THAT(hooked({}), Pair("berth", "unset"));
    EXPECT_THAT(hooked({{"FI_HOOK", "perf"}, {"FI_PROVIDER_PATH", "@/mine"}}),
                Pair("perf;berth", "@/mine:/hook"));
    EXPECT_THAT(hooked({{"FI_HOOK", "berth"}, {"FI_PROVIDER_PATH", "/hook"}}),
                Pair("berth", "/hook"));
    // A folder would take the place of libfabric's own.
    EXPECT_THAT(hooked({{"FI_PROVIDER_PATH", "+/my-fi.so"}}), Pair("berth", "+/my-fi.so"));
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

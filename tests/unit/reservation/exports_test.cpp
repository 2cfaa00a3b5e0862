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

TEST(Exports, ALauncherWithOneContextOnTwoHfisIsPinnedToOne) {
    TestNode node(make_topology(2, 8), {4, 4});
    node.job.cores = 2;
    const Allowance allowance = allow(node.inventory, node.policy, {}, node.job, std::nullopt);
    const LauncherCap cap = plan_launcher(node.situation(), allowance, node.request(1), 2);
    EXPECT_THAT(launcher_exports(cap, {}).edits.set,
                IsSupersetOf({Pair("HFI_UNIT", "0"), Pair("PSM2_MAX_CONTEXTS_PER_JOB", "1")}));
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

TEST(Marks, AValueThatTheUserChangedSinceIsTheUsers) {
    Environment marked = with_exports({}, {{{"A", "1"}}});
    marked["A"] = "2";
    EXPECT_EQ(without_exports(marked), (Environment{{"A", "2"}}));
}

}  // namespace berth

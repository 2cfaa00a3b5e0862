// Launches that open OPX. The node has 6 contexts, and a job's share is 3.
#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {

using testing::MatchesRegex;
using testing::Pair;

namespace {

enum class Opx { before_2_2, sharing };

// As the hook has them do at fi_fabric().
Ranks start_opx(SimulatedStep& step, Ranks ranks, Opx release = Opx::sharing,
                const char* caller = BERTH_CALLER_LIBFABRIC) {
    for (Rank* rank : ranks) {
        rank->environment[BERTH_FIELD_LIBRARY] = BERTH_LIBRARY_OPX;
        rank->environment[BERTH_FIELD_SHARES] = release == Opx::sharing ? "1" : "0";
        step.ask(*rank, BERTH_CALL_INIT, caller);
    }
    return ranks;
}

Ranks open_opx(SimulatedStep& step, const Ranks& ranks, Opx release = Opx::sharing) {
    for (Rank* rank : start_opx(step, ranks, release))
        step.ask(*rank, BERTH_CALL_OPEN, BERTH_CALLER_LIBFABRIC);
    return ranks;
}

// On a node of its own.
std::string opx_key_under(const Environment& launcher, uid_t user = 1000) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({.uid = user});
    const Rank& rank = *start_opx(batch, batch.mpirun(1, launcher))[0];
    return lookup(rank.environment, "FI_OPX_UUID").value_or("");
}

}  // namespace

TEST(Opx, ALaunchClaimsExactlyTheContextsThatItFills) {
    for (const auto& [ranks, contexts] : {std::pair(6, 6), {7, 4}, {12, 6}, {13, 5}, {16, 6}}) {
        SimulatedNode node;
        SimulatedStep& batch = node.start(
            {.cores = 16, .environment = {{"SLURM_TASKS_PER_NODE", fmt::format("{}(x2)", ranks)}}});
        EXPECT_THAT(open_opx(batch, batch.mpirun(ranks)), Each(IsOpen()));
        EXPECT_EQ(batch.in_use(), on_hfi(contexts)) << ranks;
        EXPECT_EQ(batch.in_ledger(), on_hfi(contexts)) << ranks;
    }
}

TEST(Opx, OneThatCannotShareClaimsAContextForEachRankAndTheNextWaits) {
    SimulatedNode node;
    SimulatedStep& first = node.start({});
    SimulatedStep& second = node.start({.job = 2});
    open_opx(first, first.mpirun(5), Opx::before_2_2);
    EXPECT_EQ(first.in_ledger(), on_hfi(5));
    const Ranks late = open_opx(second, second.mpirun(2), Opx::before_2_2);
    EXPECT_THAT(second.said, ElementsAre(HasSubstr("needs 2 contexts for 2 ranks (OPX takes one")));
    first.end();
    second.wake();
    EXPECT_THAT(late, Each(IsOpen()));
}

TEST(Opx, AGrantOfSharedContextsIsToppedUpForOneThatCannotShare) {
    SimulatedNode node;
    SimulatedStep& step = node.start(mpi_step(1, 5));
    EXPECT_EQ(step.in_ledger(), on_hfi(3));
    EXPECT_THAT(open_opx(step, step.tasks_as_ranks(), Opx::before_2_2), Each(IsOpen()));
    EXPECT_EQ(step.in_use(), on_hfi(5));
    EXPECT_EQ(step.in_ledger(), on_hfi(5));
}

TEST(Opx, OneThatCanNeverFitIsToldWhichReleaseCould) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({});
    open_opx(batch, batch.mpirun(7), Opx::before_2_2);
    EXPECT_THAT(batch.said, ElementsAre(HasSubstr("needs 7 contexts for 7 ranks"),
                                        HasSubstr("From libfabric 2.2")));
    EXPECT_TRUE(node.ledger->is_empty());
}

TEST(Opx, TheUsersSharingStandsIfItFitsAndIsOtherwiseOverriddenAloud) {
    const auto launch = [](const char* each) {
        SimulatedNode node;
        SimulatedStep& batch = node.start({});
        open_opx(batch, batch.mpirun(8, {{"FI_OPX_CONTEXT_SHARING", "yes"},
                                         {"FI_OPX_ENDPOINTS_PER_HFI_CONTEXT", each},
                                         {"PSM2_DEVICES", "self,shm"}}));
        EXPECT_EQ(batch.in_ledger(), batch.in_use());
        return std::pair(batch.in_use(), batch.said);
    };
    EXPECT_THAT(launch("4"), Pair(on_hfi(2), IsEmpty()));
    EXPECT_THAT(launch("2"), Pair(on_hfi(3), ElementsAre(HasSubstr("_CONTEXT=2 does not fit"))));
}

TEST(Opx, TheOfiBtlIsLeftOutUnlessEachRankCanHaveTwoContexts) {
    for (const int count : {3, 4}) {
        SimulatedNode node;
        SimulatedStep& batch = node.start({});
        const Ranks ranks =
            start_opx(batch, batch.mpirun(count), Opx::before_2_2, BERTH_CALLER_OFI_BTL);
        for (const char* caller : {BERTH_CALLER_OFI_BTL, BERTH_CALLER_LIBFABRIC}) {
            for (Rank* rank : ranks) batch.ask(*rank, BERTH_CALL_OPEN, caller);
        }
        EXPECT_EQ(batch.in_use(), on_hfi(count == 3 ? 6 : 4));
        EXPECT_EQ(batch.in_ledger(), batch.in_use());
    }
}

TEST(Opx, AnMpirunsKeyIsTheSameOnAllNodesAndDiffersForAnotherLaunchOrUser) {
    for (const char* name :
         {"OMPI_MCA_orte_precondition_transports", "PMIX_NAMESPACE", BERTH_FIELD_CONTROL_PORT}) {
        const std::string key = opx_key_under({{name, "first@1"}});
        EXPECT_THAT(key, MatchesRegex("[0-9a-f]{32}")) << name;
        EXPECT_EQ(key, opx_key_under({{name, "first@1"}}));
        EXPECT_NE(key, opx_key_under({{name, "second@1"}}));
        EXPECT_NE(key, opx_key_under({{name, "first@1"}}, 1001));
    }
    EXPECT_EQ(opx_key_under({{"PMIX_NAMESPACE", "parent@1"}}),
              opx_key_under({{"PMIX_NAMESPACE", "parent@2"}}));
}

TEST(Opx, AUsersKeyStandsUnlessOpxWouldRejectIt) {
    EXPECT_EQ(opx_key_under({{"FI_OPX_UUID", "C0ffee"}, {"PMIX_NAMESPACE", "a@1"}}), "C0ffee");
    const std::string key = opx_key_under({{"FI_OPX_UUID", "12-34"}, {"PMIX_NAMESPACE", "a@1"}});
    EXPECT_THAT(key, MatchesRegex("[0-9a-f]{32}"));
    EXPECT_EQ(key, opx_key_under({{"FI_OPX_UUID", "12-34"}, {"PMIX_NAMESPACE", "b@1"}}));
}

}  // namespace berth::keeper

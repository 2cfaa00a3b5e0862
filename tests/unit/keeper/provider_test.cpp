// The claims of Berth's libfabric provider, and the line for an MPI that makes none.
#include "reservation/environment/provider.hpp"
#include "spank/keeper/provider_use.hpp"
#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {
namespace {

// The key that the ranks of a new mpirun get on a node of their own.
std::string key_for_mpirun(const Environment& variables) {
    SimulatedNode node;
    SimulatedStep& daemon = node.start({.step = 0, .command = "orted"});
    Rank& rank = *daemon.mpirun(2, variables)[0];
    daemon.ask(rank, BERTH_CALL_LIBRARY, BERTH_CALLER_BERTH_FABRIC);
    return rank.budget.job_key;
}

ClaimRequest witnessed(ClaimRequest::Call call, const std::string& device = "") {
    return {.call = call, .sent = on_provider({}), .mpi_prefix = "OMPI_MCA_", .mpi_device = device};
}

ClaimRequest providers_claim() {
    return {.call = ClaimRequest::Call::library, .caller = ClaimRequest::Caller::berth_fabric};
}

constexpr Process kFirstRank{100, 1};
constexpr auto kRankStarts = ClaimRequest::Call::mpi_start;
constexpr auto kRankExits = ClaimRequest::Call::mpi_exit;

}  // namespace

TEST(ProviderClaim, AnMpirunsRanksAndThoseThatTheySpawnHaveAKeyOfTheirOwn) {
    const std::string key = key_for_mpirun({{"PMIX_NAMESPACE", "prterun-n0-7@1"}});
    EXPECT_EQ(key.size(), 32U);
    EXPECT_EQ(key, key_for_mpirun({{"PMIX_NAMESPACE", "prterun-n0-7@2"}}));
    EXPECT_NE(key, key_for_mpirun({{"PMIX_NAMESPACE", "prterun-n0-8@1"}}));
    EXPECT_NE(key_for_mpirun({{BERTH_FIELD_CONTROL_PORT, "n0:4000"}}),
              key_for_mpirun({{BERTH_FIELD_CONTROL_PORT, "n0:4001"}}));
}

TEST(ProviderClaim, ItTakesFewQueuePairsAndARepeatGetsTheSameAnswerAndNoMore) {
    SimulatedNode node;
    node.add_verbs_device(10'000);
    SimulatedStep& batch = node.start({.options = {{"berth-fabric", "yes"}}});
    Rank& rank = *batch.mpirun(8)[0];
    batch.ask(rank, BERTH_CALL_LIBRARY, BERTH_CALLER_BERTH_FABRIC);
    const Environment first = rank.answer.edits.set;
    batch.ask(rank, BERTH_CALL_LIBRARY, BERTH_CALLER_BERTH_FABRIC);
    EXPECT_EQ(rank.answer.edits.set, first);
    node.pass(1s);
    EXPECT_EQ(batch.in_ledger(), (Resources{.qps = {{"rxe0", 8 * 17}}}));
}

TEST(ProviderUse, ALineIsOwedFromARanksStartUntilItOpensTheProvider) {
    ProviderUse use({"a note"});
    EXPECT_THAT(use.hear(kFirstRank, witnessed(kRankStarts))->say, ElementsAre("a note"));
    EXPECT_THAT(use.owed(), HasSubstr("did not use the provider"));
    EXPECT_FALSE(use.hear({101, 1}, providers_claim()));
    EXPECT_NE(use.owed(), "");
    EXPECT_FALSE(use.hear(kFirstRank, providers_claim()));
    EXPECT_EQ(use.owed(), "");
    EXPECT_THAT(use.hear(kFirstRank, witnessed(kRankExits))->say, IsEmpty());
}

TEST(ProviderUse, ARankThatExitsWithoutItSaysWhyAndNothingIsOwed) {
    ProviderUse use({});
    use.hear(kFirstRank, witnessed(kRankStarts));
    ClaimRequest exit = witnessed(kRankExits);
    exit.sent["OMPI_MCA_pml"] = "ucx";
    EXPECT_THAT(use.hear(kFirstRank, exit)->say,
                ElementsAre(HasSubstr("OMPI_MCA_pml=ucx was set")));
    EXPECT_EQ(use.owed(), "");
}

TEST(ProviderUse, ALineStaysOwedIfOpenMpiOpensItAndMayGoRoundIt) {
    ProviderUse use({});
    ClaimRequest request = witnessed(kRankStarts);
    request.sent["OMPI_MCA_pml"] = "ob1";
    use.hear(kFirstRank, request);
    use.hear(kFirstRank, providers_claim());
    EXPECT_THAT(use.owed(), HasSubstr("may have gone round"));
    request.call = kRankExits;
    EXPECT_THAT(use.hear(kFirstRank, request)->say, ElementsAre(HasSubstr("may have gone round")));
    EXPECT_EQ(use.owed(), "");
}

TEST(ProviderUse, AnMpichWithoutLibfabricHearsOfItOnceAsItStarts) {
    ProviderUse use({});
    EXPECT_THAT(use.hear(kFirstRank, witnessed(kRankStarts, "ch4:ucx"))->say,
                ElementsAre(HasSubstr("ch4:ucx")));
    EXPECT_EQ(use.owed(), "");
    EXPECT_THAT(use.hear(kFirstRank, witnessed(kRankExits, "ch4:ucx"))->say, IsEmpty());
}

TEST(ProviderUse, AProgramThatNeverCallsMpiInitHearsNothing) {
    ProviderUse use({});
    use.hear(kFirstRank, witnessed(kRankStarts));
    EXPECT_THAT(use.hear(kFirstRank, witnessed(ClaimRequest::Call::mpi_unused))->say, IsEmpty());
    EXPECT_EQ(use.owed(), "");
}

}  // namespace berth::keeper

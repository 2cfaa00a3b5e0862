// A claim request is the user's word: it is parsed with care, bounded, and raises nothing.
#include "common/text.hpp"
#include "tests/unit/dice.hpp"
#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {
namespace {

// Written with | for each NUL.
std::string packet_of(std::string text) {
    std::replace(text.begin(), text.end(), '|', '\0');
    return text;
}

ClaimRequest parsed(const std::string& text, const Environment& exported = {}) {
    return parse_claim_request(packet_of(text), exported).value();
}

LaunchShape shape_under(const char* launcher, const std::string& variables) {
    Claimant claimant{.parent = 7};
    if (launcher != nullptr) claimant.launcher = Ancestor{5, 5, launcher};
    return shape_of_launch(claimant, parsed("call=open|" + variables), 3);
}

}  // namespace

TEST(ClaimRequest, ItsFieldsAreToldFromTheVariables) {
    const ClaimRequest request = parsed("call=open|caller=ofi-btl|key=42|A=b=c|");
    EXPECT_EQ(request.call, ClaimRequest::Call::open);
    EXPECT_EQ(request.caller, ClaimRequest::Caller::ofi_btl);
    EXPECT_EQ(request.key_hash, 42);
    EXPECT_EQ(request.sent, (Environment{{"A", "b=c"}}));
}

TEST(ClaimRequest, OneWithNoKnownCallIsAnError) {
    for (const char* text : {"", "|||", "call", "call=|", "call=OPEN|", "key=1|"})
        EXPECT_FALSE(parse_claim_request(packet_of(text), {})) << text;
}

TEST(ClaimRequest, WordsThatMakeNoSenseArePassedOver) {
    const ClaimRequest request = parsed("junk||call=init|call=open|caller=new|key=99999999999");
    EXPECT_EQ(request.call, ClaimRequest::Call::init);
    EXPECT_EQ(request.caller, ClaimRequest::Caller::program);
    EXPECT_EQ(request.key_hash, 0);
    EXPECT_THAT(request.sent, IsEmpty());
}

TEST(ClaimRequest, ItMayFillAPacketAndNoMore) {
    std::string packet = packet_of("call=open|A=");
    packet.resize(kClaimPacketBytes, 'x');
    EXPECT_TRUE(parse_claim_request(packet, {}));
    EXPECT_FALSE(parse_claim_request(packet + 'x', {}));
}

TEST(ClaimRequest, WhatBerthExportedIsNotTakenForTheUsersOwn) {
    const ClaimRequest request = parsed("call=open|HFI_UNIT=1|PSM2_MULTI_EP=1|",
                                        {{"HFI_UNIT", "1"}, {"PSM2_MULTI_EP", "0"}});
    EXPECT_EQ(request.user, (Environment{{"PSM2_MULTI_EP", "1"}}));
}

TEST(ClaimRequest, EachLaunchersOwnVariablesGiveItsCountOfRanks) {
    const std::string all =
        "OMPI_COMM_WORLD_LOCAL_SIZE=4|OMPI_COMM_WORLD_SIZE=8|MPI_LOCALNRANKS=5|PMI_SIZE=10|";
    EXPECT_EQ(shape_under("orted", all), (LaunchShape{5, 4, 8}));
    EXPECT_EQ(shape_under("hydra_pmi_proxy", all), (LaunchShape{5, 5, 10}));
    EXPECT_EQ(shape_under(nullptr, all), (LaunchShape{7, 4, 8}));
    EXPECT_EQ(shape_under(nullptr, ""), (LaunchShape{0, 3}));
}

TEST(ClaimRequest, ACountOfRanksIsBoundedAndABadOneIsIgnored) {
    EXPECT_EQ(shape_under("orted", "OMPI_COMM_WORLD_LOCAL_SIZE=99999999999").ranks, kMaxClaimRanks);
    for (const std::string bad : {"", "0", "-4", "four", "4x", "999999999999999999999"})
        EXPECT_EQ(shape_under("pmi_proxy", "MPI_LOCALNRANKS=" + bad).ranks, 1) << bad;
}

TEST(ClaimRequest, OnlyAProcessOfTheStepIsPlaced) {
    const auto place = [](const std::vector<Ancestor>& ancestry) {
        return place_claimant(ancestry, 10, {20, 21});
    };
    const auto rank = place({{32, 32, "a.out"}, {31, 31, "orted"}, {21, 21, "sh"}, {10, 10}});
    ASSERT_TRUE(rank);
    EXPECT_EQ(rank->task, 1);
    EXPECT_EQ(rank->launcher.value_or(Ancestor{}).pid, 31);
    EXPECT_TRUE(place({{33, 20, "orphan"}, {1, 1}}));
    EXPECT_FALSE(place({{34, 34, "a.out"}, {11, 11, "slurmstepd"}, {1, 1}}));
    EXPECT_FALSE(place({{10, 10, "slurmstepd"}}));
    EXPECT_FALSE(place({}));
}

TEST(ClaimRequest, OptionsInItRaiseNeitherAQuotaNorAPromise) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({});
    Environment forged{{"BERTH_HFI_QUOTA", "6"}, {"PSM2_MAX_CONTEXTS_PER_JOB", "6"}};
    for (const OptionSpec& option : option_specs()) forged[option.twin] = "6";
    batch.open(batch.mpirun(8, forged));
    EXPECT_EQ(batch.in_use(), on_hfi(3));
    EXPECT_THAT(node.ledger->read().promised(), IsEmpty());
}

TEST(ClaimRequest, ACountOfRanksLiftsNoLimitOfTheSites) {
    for (const auto& [word, most] :
         {std::pair("borrow=no", 3), {"mode=enforce", 3}, {"max_per_job=4", 4}}) {
        SimulatedNode node;
        node.policy = {word};
        SimulatedStep& batch = node.start({});
        EXPECT_THAT(batch.open(batch.mpirun(24)), Each(IsOpen())) << word;
        EXPECT_EQ(node.contexts_held(), most) << word;
    }
}

TEST(ClaimRequest, RanksBeyondTheJobsCpusHoldNothingUntilTheyOpen) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({.cores = 1});
    batch.open(batch.mpirun(1, {{"OMPI_COMM_WORLD_LOCAL_SIZE", "24"}}));
    EXPECT_EQ(node.contexts_held(), 1);
}

TEST(ClaimRequest, DamagedOnesAreRejectedOrAnsweredWithinTheSitesLimit) {
    const std::string good = packet_of(
        "call=open|key=7|OMPI_COMM_WORLD_LOCAL_SIZE=4|OMPI_COMM_WORLD_SIZE=8|HFI_UNIT=0|"
        "PSM2_MULTI_EP=0|PSM2_MAX_CONTEXTS_PER_JOB=2|PSM2_RANKS_PER_CONTEXT=2|PSM2_MULTIRAIL=0|");
    const std::string bytes = packet_of("0123456789-=|\xff");
    Dice dice(1);
    for (int trial = 0; trial < 500; ++trial) {
        std::string packet = good;
        for (int edits = dice.between(1, 4); edits > 0; --edits) {
            const size_t at = packet.find('=', dice.between(0, 120)) + 1;
            packet.replace(at, dice.between(0, 1), dice.between(0, 3), bytes[dice.between(0, 13)]);
        }
        const auto request = parse_claim_request(packet, {});
        if (!request) continue;
        SimulatedNode node;
        node.policy = {"borrow=no"};
        SimulatedStep& batch = node.start({});
        batch.launches.hear(0, batch.mpirun(1)[0]->claimant, *request, node.now_ms);
        EXPECT_THAT(batch.launches.take_effects().answers, testing::SizeIs(1)) << printable(packet);
        EXPECT_LE(node.contexts_held(), 3) << printable(packet);
    }
}

TEST(ClaimAnswer, EachPartIsAWordWithItsMark) {
    EXPECT_EQ(to_packet({}), packet_of(".|"));
    EXPECT_EQ(to_packet({{{{"A", "1"}}, {"B"}}, {"one", "two"}, 30, true, 75}),
              packet_of("!|+A=1|-B|>berth: one\nberth: two|~30|X75|"));
}

TEST(ClaimAnswer, ALineThatIsTooLongIsLeftOutAndTheExitCodeIsNot) {
    EXPECT_EQ(to_packet({.say = {std::string(kClaimPacketBytes, 'x')}, .exit_code = 69}),
              packet_of(".|X69|"));
}

}  // namespace berth::keeper

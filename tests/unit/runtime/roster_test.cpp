#include "runtime/roster.hpp"

#include <gmock/gmock.h>

#include <random>

namespace berth::runtime {
namespace {

using testing::HasSubstr;

Card sample_card(int rank, Kinds kinds) {
    return {rank, kinds, {"", fmt::format("epid {}", rank), std::string("q\0p", 3), ""}};
}

Fault verdict_on(const std::vector<NodeCards>& nodes, int size) {
    const std::string bytes = build_roster(nodes, size, false);
    const auto roster = Roster::read(bytes);
    return roster ? Fault{Code::kOk} : roster.error();
}

TEST(Roster, RoutesEachPairOverTheFastestTransportThatBothHave) {
    const Kinds both{Kind::kShm, Kind::kPsm2, Kind::kVerbs};
    std::vector<NodeCards> nodes{{"a", {sample_card(0, both), sample_card(2, both)}},
                                 {"b", {sample_card(1, both)}},
                                 {"c", {sample_card(3, {Kind::kShm, Kind::kVerbs})}}};
    for (NodeCards& node : nodes) node = decode_cards(encode_cards(node)).value();
    const std::string bytes = build_roster(nodes, 4, false);
    const Roster roster = Roster::read(bytes).value();
    EXPECT_EQ(roster.route(2, 0), Kind::kShm);
    EXPECT_EQ(roster.route(2, 1), Kind::kPsm2);
    EXPECT_EQ(roster.route(2, 3), Kind::kVerbs);
    EXPECT_EQ(roster.address_of(2, Kind::kPsm2), "epid 2");
    EXPECT_EQ(roster.address_of(3, Kind::kVerbs), std::string("q\0p", 3));
    EXPECT_EQ(roster.node_of(2), "a");
    EXPECT_EQ(roster.leaders(), (std::vector{0, 1, 3}));
}

TEST(Roster, CardsKeepTheirReleasedForm) {
    using namespace std::string_literals;
    const Card card{
        .rank = 2,
        .kinds = {Kind::kShm, Kind::kTcp},
        .addresses = {"s", "", "", "t"},
        .failure = Fault{Code::kOverGrant, "no", transport::Resource::kQueuePairs, 7, 8, 9},
        .cpus = {0, 1}};
    EXPECT_EQ(encode_cards({"n", {card}}),
              "\1\0\0\0\1\0\0\0n"s                  // The version and the node.
              "\2\0\0\0\11"                         // The rank and its transports.
              "\1\0\0\0s\0\0\0\0\0\0\0\0\1\0\0\0t"  // The addresses.
              "\3\0\0\0000-1"                       // The CPUs.
              "\1\4\0\0\0\2\0\0\0"                  // The failure.
              "\7\0\0\0\0\0\0\0\10\0\0\0\0\0\0\0\11\0\0\0\0\0\0\0\2\0\0\0no");
}

TEST(Roster, RanksCloseByTokensOnlyIfNoneRunsAnOlderLibrary) {
    for (const int older : {-1, 0, 1, 2}) {
        const Kinds kinds{Kind::kShm, Kind::kTcp};
        std::vector<NodeCards> nodes{{"a", {sample_card(0, kinds)}},
                                     {"b", {sample_card(1, kinds), sample_card(2, kinds)}}};
        for (NodeCards& node : nodes) {
            for (Card& card : node.cards) card.closes_by_tokens = card.rank != older;
            node = decode_cards(encode_cards(node)).value();
            EXPECT_EQ(node.cards.front().kinds, kinds);
        }
        const std::string bytes = build_roster(nodes, 3, true);
        const Roster roster = Roster::read(bytes).value();
        EXPECT_EQ(roster.closes_by_tokens(), older == -1);
        EXPECT_TRUE(roster.oversubscribed());
    }
}

TEST(Roster, JudgesAJobAsComparingEveryPairWould) {
    for (unsigned seed = 0; seed < 3000; ++seed) {
        std::mt19937 random(seed);
        const uint32_t shm = random() % 2;
        const std::array<uint32_t, 2> palette{static_cast<uint32_t>(random() % 8 * 2 + shm),
                                              static_cast<uint32_t>(random() % 8 * 2 + shm)};
        std::vector<NodeCards> nodes;
        std::vector<std::pair<size_t, uint32_t>> ranks;
        for (int rank = 0; rank < 6; ++rank) {
            if (rank == 0 || random() % 3 == 0) nodes.push_back({"n", {}});
            ranks.emplace_back(nodes.size(), palette[random() % 2]);
            nodes.back().cards.push_back(sample_card(rank, Kinds(ranks.back().second)));
        }
        Kinds expected;
        bool reachable = true;
        for (size_t a = 0; a < ranks.size(); ++a) {
            for (size_t b = 0; b < a; ++b) {
                const Kinds common(ranks[a].second & ranks[b].second &
                                   (ranks[a].first == ranks[b].first ? 15 : 14));
                reachable &= !common.empty();
                if (!common.empty()) expected.add(common.best());
            }
        }
        const std::string bytes = build_roster(nodes, 6, false);
        const auto roster = Roster::read(bytes);
        ASSERT_EQ(roster.has_value(), reachable) << seed;
        ASSERT_TRUE(!reachable || roster->kinds_in_use() == expected) << seed;
    }
}

TEST(Roster, NamesTwoRanksThatNothingJoins) {
    const Fault verdict = verdict_on({{"a", {sample_card(0, {Kind::kShm, Kind::kPsm2})}},
                                      {"b", {sample_card(1, {Kind::kShm, Kind::kTcp})}}},
                                     2);
    EXPECT_EQ(verdict.code, Code::kUnreachable);
    EXPECT_THAT(verdict.message, HasSubstr("rank 0 on a has psm2, and rank 1 on b has tcp"));
}

TEST(Roster, CarriesOneRanksFailureToAllWithItsNumbers) {
    Card failed{1};
    failed.failure = {Code::kOverGrant, "too many", transport::Resource::kQueuePairs, 1, 4, 4};
    const NodeCards second = decode_cards(encode_cards({"b", {failed}})).value();
    const Fault verdict = verdict_on({{"a", {sample_card(0, {Kind::kTcp})}}, second}, 2);
    EXPECT_EQ(verdict.message, "rank 1 on b: too many");
    EXPECT_EQ(std::tuple(verdict.code, verdict.in_use, verdict.granted),
              std::tuple(Code::kOverGrant, 4, 4));
}

TEST(Roster, RefusesNodesThatDoNotAddUpToTheJob) {
    const Kinds tcp{Kind::kTcp};
    EXPECT_THAT(verdict_on({{"a", {sample_card(0, tcp), sample_card(7, tcp)}}}, 2).message,
                HasSubstr("1 of the job's 2"));
}

TEST(Cards, ThatAreCutShortOrOfAnotherVersionAreRefused) {
    std::string bytes = encode_cards({"a", {sample_card(0, {Kind::kPsm2})}});
    for (size_t length = 0; length < bytes.size(); ++length)
        EXPECT_FALSE(decode_cards(bytes.substr(0, length))) << length;
    bytes[0] = 9;
    EXPECT_THAT(decode_cards(bytes).error().message, HasSubstr("protocol 9"));
}

TEST(Cards, ShowWhetherANodeHasMoreRanksThanCpus) {
    EXPECT_FALSE(share_cpus({"a", {{.cpus = {0}}, {.cpus = {5}}}}));
    EXPECT_FALSE(share_cpus({"a", {{.cpus = {0, 1}}, {.cpus = {0, 1}}}}));
    EXPECT_TRUE(share_cpus({"a", {{.cpus = {0}}, {.cpus = {1}}, {.cpus = {0, 1}}}}));
}

}  // namespace
}  // namespace berth::runtime

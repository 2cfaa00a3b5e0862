#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "pmi_server/protocol/group.hpp"
#include "pmi_server/protocol/tree.hpp"

namespace berth::pmi {
namespace {

std::vector<int> dealt(int ranks, int nodes, int each) {
    std::vector<int> member_of(ranks);
    for (int rank = 0; rank < ranks; ++rank) member_of[rank] = rank / each % nodes;
    return member_of;
}

TEST(ProcessMapping, IsWholeWhereItFits) {
    EXPECT_EQ(process_mapping(dealt(8, 2, 4), 1000), "(vector,(0,2,4))");
    EXPECT_EQ(process_mapping(dealt(4, 2, 1), 1000), "(vector,(0,2,1),(0,2,1))");
    EXPECT_EQ(process_mapping({0, 0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3}, 1000),
              "(vector,(0,2,2),(2,2,4))");
}

TEST(ProcessMapping, IsOnePeriodWhereTheWholeIsTooLong) {
    EXPECT_EQ(process_mapping(dealt(4096 * 128, 4096, 1), 1000), "(vector,(0,4096,1))");
    EXPECT_EQ(process_mapping(dealt(3 * 2 * 200 + 1, 3, 2), 1000), "(vector,(0,3,2))");
}

TEST(ProcessMapping, IsLeftOutWhereNothingFits) {
    std::vector<int> member_of = dealt(4000, 8, 1);
    std::shuffle(member_of.begin(), member_of.end(), std::mt19937(1));
    EXPECT_EQ(process_mapping(member_of, 1000), std::nullopt);
}

TEST(Layouts, AnyPlacementSurvivesItsEncoding) {
    std::mt19937 random(1);
    for (int trial = 0; trial < 200; ++trial) {
        std::vector<int> member_of(1 + random() % 60);
        std::vector<std::vector<int>> ranks(1 + random() % 5);
        for (size_t rank = 0; rank < member_of.size(); ++rank) {
            member_of[rank] = static_cast<int>(random() % ranks.size());
            ranks[member_of[rank]].push_back(static_cast<int>(rank));
        }
        Layout layout{.app_sizes = {static_cast<int>(member_of.size())}};
        for (const auto& own : ranks) layout.members.push_back({"n", to_runs(own)});
        EXPECT_EQ(decode<Layout>(encode(layout)).value().index_ranks().value(), member_of);
    }
}

TEST(Layouts, ABlockOrACycleIsOneRun) {
    EXPECT_EQ(to_runs({4, 5, 6, 7}).size(), 1U);
    EXPECT_EQ(to_runs({1, 4, 7, 10}).size(), 1U);
}

TEST(Layouts, ARankThatIsMissingOrRepeatedIsRefused) {
    EXPECT_FALSE((Layout{"", {{"a", {{0, 2}}}, {"b", {{1, 1}}}}, {3}}.index_ranks()));
    EXPECT_FALSE((Layout{"", {{"a", {{0, 2}}}}, {3}}.index_ranks()));
    EXPECT_FALSE((Layout{"", {{"a", {{0, INT_MAX}}}}, {INT_MAX}}.index_ranks()));
}

TEST(Groups, AreTheSameInAnyOrderAndDifferByOperationOrRanks) {
    const Group group{Operation::fence, "", {{1, RankSet::of({5, 1, 2, 2})}}};
    EXPECT_EQ(group.key(), (Group{Operation::fence, "", {{1, RankSet::of({1, 2, 5})}}}.key()));
    EXPECT_NE(group.key(), (Group{Operation::fence, "", {{1, RankSet::of({1, 5})}}}.key()));
    EXPECT_NE(group.key(), (Group{Operation::connect, "", group.ranks}.key()));
    EXPECT_EQ(group.among(1, {0, 1, 2, 3, 4, 5, 6}), (std::vector{1, 2, 5}));
}

TEST(Namespaces, CarryTheirStep) {
    EXPECT_EQ(step_of_namespace(namespace_of("812.3", 0xabc)), 0xabcU);
    EXPECT_EQ(step_of_namespace("slurm.pmix.812.3"), std::nullopt);
}

TEST(Tree, AnyMemberReachesAnyOtherByItsLinksInEightHops) {
    for (int from = 0; from < 4096; from += 61) {
        for (int to = 0; to < 4096; to += 67) {
            int hops = 0;
            for (int at = from; at != to; ++hops) {
                const int next = next_hop(at, to);
                ASSERT_TRUE(next != at && (parent_of(next) == at || parent_of(at) == next));
                at = next;
            }
            EXPECT_LE(hops, 8);
        }
    }
}

}  // namespace
}  // namespace berth::pmi

#include <numeric>
#include <random>

#include "cli/plan/plan_output.hpp"
#include "tests/unit/cli/support.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth::cli {

class Plans : public testing::Test {
  protected:
    static SlurmNode in_slurm(const std::string& name, int cores, int contexts) {
        return {name, {}, 2, cores, 1, cores, {{"hfi", contexts}}};
    }

    std::vector<StepNode> nodes_of(const std::vector<SlurmNode>& cluster) {
        sources.gres = gres_of_contexts(wish.policy, cluster);
        NodeKinds kinds(sources, wish.policy);
        std::vector<StepNode> nodes;
        nodes.reserve(cluster.size());
        for (const SlurmNode& node : cluster)
            nodes.push_back({node.name, kinds.of(node.name, &node).value()});
        return nodes;
    }

    StepPlan spread(std::vector<StepNode> nodes, int total) {
        EXPECT_EQ(error_of(spread_ranks(nodes, total, wish)), "no error");
        return plan_nodes(nodes, wish).value();
    }

    StepWish wish;
    FactSources sources{.local_name = "a", .read_local = [] {
                            return Inventory{"a", {{Core{{0}}}}, 1, {hfi_with(99)}};
                        }};
};

TEST_F(Plans, SpreadRanksOverCoresFirstAndThenUpToEachLimit) {
    const auto nodes = nodes_of({in_slurm("a", 8, 3), in_slurm("b", 20, 20)});
    EXPECT_THAT(runs_of(spread(nodes, 9)), ElementsAre(Host{"a", 5}, Host{"b", 4}));
    EXPECT_THAT(runs_of(spread(nodes, 26)), ElementsAre(Host{"a", 8}, Host{"b", 18}));
    EXPECT_THAT(runs_of(spread(nodes, 60)), ElementsAre(Host{"a", 12}, Host{"b", 48}));
    EXPECT_THAT(runs_of(spread(nodes, 1)), ElementsAre(Host{"a", 1}));
}

TEST_F(Plans, FitExactlyWhenTheTotalIsWithinTheNodesLimits) {
    std::mt19937 random(6);
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
    for (int round = 0; round < 200; ++round) {
        std::vector<SlurmNode> cluster;
        int limit = 0;
        wish.policy.max_share = up_to(4);
        for (int n = up_to(4); n >= 0; --n) {
            cluster.push_back(in_slurm(fmt::format("n{}", n), 2 * up_to(8), up_to(8)));
            limit += cluster.back().gres["hfi"] * wish.policy.max_share;
        }
        const int total = up_to(limit + 10);
        const StepPlan plan = spread(nodes_of(cluster), total);
        ASSERT_EQ(plan.world, total);
        ASSERT_EQ(plan.max_ranks, limit);
        ASSERT_EQ(plan.fits(), total <= limit) << round;
    }
}

TEST_F(Plans, AreTheSameFromEveryNodeAndSayThatTheyGuessWhenNoGresCountsContexts) {
    const auto text_from = [&](const char* node) {
        sources.local_name = node;
        return plan_text(spread(nodes_of({{"a", {}, 2, 8, 1, 8}, {"b", {}, 2, 8, 1, 8}}), 16), {});
    };
    EXPECT_EQ(text_from("a"), text_from("login"));
    EXPECT_THAT(text_from("a"), AllOf(HasSubstr("That is a guess"), HasSubstr("8 of 8 contexts"),
                                      HasSubstr("An HFI has the driver's default")));
    EXPECT_THAT(plan_text(spread(nodes_of({in_slurm("a", 8, 3)}), 8), {}), Not(HasSubstr("guess")));
}

TEST_F(Plans, KeepToMaxSlots) {
    auto nodes = nodes_of({in_slurm("a", 8, 8), in_slurm("b", 8, 8)});
    nodes[0].most = 2;
    EXPECT_THAT(runs_of(spread(nodes, 12)), ElementsAre(Host{"a", 2}, Host{"b", 10}));
    nodes[1].most = 2;
    EXPECT_THAT(error_of(spread_ranks(nodes, 5, wish)), HasSubstr("can have 4 ranks, not 5"));
}

TEST_F(Plans, DrawWhichRanksShareAContextAndStateTheLimit) {
    const std::string text =
        plan_text(spread(nodes_of({in_slurm("a", 4, 2), in_slurm("b", 4, 2)}), 8), {});
    EXPECT_THAT(text, AllOf(HasSubstr("a, b: 4 ranks"), HasSubstr("socket 1: 2 cores"),
                            HasSubstr("context 1: ranks 1,3\n"), HasSubstr("At most 8 ranks"),
                            HasSubstr("The limit is contexts"),
                            HasSubstr("28 queue pairs here, 16 of them")));
}

TEST_F(Plans, SayWhenOneNodeFitsOnlyOverSharedMemory) {
    const StepPlan plan = spread(nodes_of({in_slurm("a", 4, 2)}), 9);
    EXPECT_TRUE(plan.fits());
    EXPECT_THAT(plan_text(plan, {}), AllOf(HasSubstr("fits only over shared memory"),
                                           HasSubstr("An mpirun would claim no contexts")));
}

TEST_F(Plans, PromiseOnlyWhatAnOptionOrTheGresAsksFor) {
    const auto plan = [&] {
        return spread(nodes_of({in_slurm("a", 8, 6), in_slurm("b", 8, 6)}), 8);
    };
    EXPECT_THAT(plan_text(plan(), {}), HasSubstr("Nothing is promised"));
    wish.options = {.contexts = 2};
    EXPECT_THAT(plan_text(plan(), {}), HasSubstr("Promised, open or not: 2 contexts."));
    wish.options = {.quota = 5};
    EXPECT_THAT(plan_json(plan(), {}), HasSubstr(R"("promised":5)"));
    wish = {.policy = {.gres = "hfi"}};
    EXPECT_EQ(plan().groups[0].promised, 6);
}

TEST_F(Plans, SayThatAnMpirunPassesMaxShareWhereADeclaredStepIsRefused) {
    const auto nodes = nodes_of({in_slurm("a", 4, 2), in_slurm("bb", 4, 2)});
    EXPECT_THAT(plan_text(spread(nodes, 16), {}),
                AllOf(HasSubstr("would claim for 8 ranks: 2 contexts on hfi1_0, up to 4 ranks on"),
                      Not(HasSubstr("warning"))));
    EXPECT_THAT(plan_text(spread(nodes, 32), {}),
                AllOf(HasSubstr("does not fit.\nAn mpirun of that shape would run"),
                      HasSubstr("warning: 8 ranks on a context is above max_share=4")));
    EXPECT_THAT(plan_json(spread(nodes, 34), {}),
                AllOf(HasSubstr(R"("mpirun_fits":false)"),
                      HasSubstr(R"("notes":[],"reason":"bb hfi1_0 needs 5)")));
}

TEST_F(Plans, NameEachRefusedNodeInItsOwnReason) {
    const std::string json =
        plan_json(spread(nodes_of({in_slurm("a", 4, 1), in_slurm("bb", 4, 1)}), 10), {});
    EXPECT_THAT(json, AllOf(HasSubstr(R"("reason":"a hfi1_0 needs 2)"),
                            HasSubstr(R"("reason":"bb hfi1_0 needs 2)")));
}

TEST_F(Plans, TakeNothingFromThisMachineWhereSlurmKnowsTheNode) {
    const auto nodes = nodes_of({in_slurm("a", 4, 2), in_slurm("b", 4, 2), in_slurm("c", 4, 0)});
    EXPECT_EQ(nodes[0].kind, nodes[1].kind);
    EXPECT_EQ(nodes[0].kind->inventory.devices.at(0).contexts, 2);
    EXPECT_TRUE(nodes[2].kind->inventory.devices.empty());
}

TEST_F(Plans, PreferANodesOwnInventory) {
    const ScratchFolder folder;
    Inventory own{"b", {{Core{{5}}, Core{{7}}}}, 2, {hfi_with(3), hfi_with(3, 1)}};
    own.devices[0].active = false;
    sources.recorded =
        read_inventories(folder.write("nodes", "# note\r\nb: " + inventory_line(own)))
            .value()
            .inventories;
    const StepPlan plan = spread(nodes_of({in_slurm("b", 4, 6)}), 2);
    EXPECT_EQ(plan.groups[0].limit.ranks, 12);
    EXPECT_THAT(plan_json(plan, {}), HasSubstr(R"("cpus":[7],"device":"hfi1_1")"));

    own.topology.cores[0].cpus = {-1};
    EXPECT_THAT(error_of(read_inventories(folder.write("bad", "\n" + inventory_line(own)))),
                HasSubstr("bad:2: this is not a line of `berth inventory`"));
}

TEST(InventoryLines, CarryAddressesAndMayLackThem) {
    const ScratchFolder folder;
    const Inventory own{"b", {{Core{{0}}}}, 1};
    std::string older = inventory_line({"a", own.topology, 1});
    older.erase(older.find(R"("addresses":[],)"), std::strlen(R"("addresses":[],)"));
    const auto nodes =
        read_inventories(folder.write("nodes", older + inventory_line(own, {"10.2.0.1"}))).value();
    EXPECT_EQ(nodes.addresses, (NodeAddresses{{"a", {}}, {"b", {"10.2.0.1"}}}));
    EXPECT_EQ(nodes.inventories.at("a"), nodes.inventories.at("b"));
}

}  // namespace berth::cli

#include "cli/stacks/wording.hpp"
#include "tests/unit/stacks/support.hpp"

namespace berth::stacks {

class Launches : public testing::Test {
  protected:
    void found(const std::string& node, const Source& source, std::optional<int> rank,
               std::string_view names = "main") {
        gathered.reports[node].push_back({source, {at(names, rank, node)}});
    }

    // Each line with single spaces.
    std::vector<std::string> lines(const std::string& step = "") {
        const auto layout_of = [this](const Step& known) { return layouts[known.job]; };
        const std::string text = stacks_text({"7", find_launches(job, gathered, step, layout_of)});
        std::vector<std::string> shown;
        for (const std::string_view line : split(text, "\n")) {
            const auto words = split(line, " ");
            shown.push_back(join({words.begin(), words.end()}, " "));
        }
        return shown;
    }

    Job job{{{7}}, {{7, "0", 3}, {7, "1", 1}, {7, "batch", 1}}};
    Gathered gathered;
    std::map<uint32_t, Layout> layouts{{7, {{0, "n0"}, {1, "n1"}, {2, "n2"}}}};
    const Source first_step{Role::task, 7, "0", "", 3};
    const Source script{Role::launcher, 7, "batch", "", 1};
    const Source on_batch_node{Role::launched, 7, "batch", "w", 3};
    const Source below_daemon{Role::launched, 7, "1", "w", 3};
};

TEST_F(Launches, TellARankThatExitedFromOneWhoseNodeIsSilent) {
    found("n0", first_step, 0);
    gathered.silent = {"n2"};
    EXPECT_THAT(lines(),
                ElementsAre("rank 1 on n1 exited", "rank 2 on n2 not found", "rank 0 on n0 main"));
}

TEST_F(Launches, OfMpirunSpanTheBatchStepAndTheDaemons) {
    found("n0", script, 0, "shell");
    found("n0", on_batch_node, 0);
    found("n1", {Role::launcher, 7, "1", "", 1}, 0, "daemon");
    found("n1", below_daemon, 1);
    found("n2", {Role::launched, 0, "", "w", 3}, 2);
    found("n2", {Role::launched, 0, "", "of no job", 1}, 0);
    for (const char* step : {"", "1", "batch"})
        EXPECT_THAT(lines(step), ElementsAre("ranks 0-2 on n[0-2] main"));
}

TEST_F(Launches, AreKeptApartAndCanBeChosen) {
    job.steps[0].tasks = 1;
    found("n0", {Role::task, 7, "0", "", 1}, 0, "monitor");
    found("n1", {Role::launched, 7, "1", "w", 1}, 0);
    EXPECT_THAT(lines(),
                ElementsAre("Step 7.0:", "rank 0 on n0 monitor", "Step 7.1:", "rank 0 on n1 main"));
    EXPECT_THAT(lines("0"), ElementsAre("rank 0 on n0 monitor"));
}

TEST_F(Launches, AreStoodInForByTheScriptWhenThereAreNone) {
    found("n0", script, 0, "serial");
    found("n0", {Role::task, 7, "9", "", 1}, 0, "another_reader");
    EXPECT_THAT(lines(), ElementsAre("rank 0 on n0 serial"));
}

TEST_F(Launches, GiveAHiddenRankTheOnlyNumberThatIsLeft) {
    found("n0", on_batch_node, 0);
    found("n1", {Role::launched, 7, "1"}, std::nullopt, "hidden");
    EXPECT_THAT(lines(),
                ElementsAre("rank 0 on n0 main", "1 rank on n1 hidden", "ranks 1-2 not found"));
    found("n0", on_batch_node, 2);
    EXPECT_THAT(lines(), ElementsAre("rank 1 on n1 hidden", "ranks 0,2 on n0 main"));
}

TEST_F(Launches, CountThroughTheComponentsOfAHeterogeneousStep) {
    job = {{{7}, {8}}, {{7, "0", 1}, {8, "0", 3}}};
    layouts = {{7, {{0, "n0"}}}, {8, {{0, "n1"}, {1, "n1"}, {2, "n2"}}}};
    found("n0", {Role::task, 7, "0", "", 4}, 0);
    found("n1", {Role::task, 8, "0", "", 4}, 1);
    found("n1", {Role::task, 8, "0", "", 0, true}, 1);
    EXPECT_THAT(lines("0"), ElementsAre("rank 3 on n2 exited", "ranks 0-2 on n[0-1] main"));
}

TEST_F(Launches, InTwoComponentsMayShareANumberAndNothingElse) {
    job = {{{7}, {8}}, {{7, "0", 1}, {8, "0", 1}}};
    found("n0", {Role::task, 7, "0", "", 1}, 0);
    found("n1", {Role::task, 8, "0", "", 1}, 0);
    EXPECT_THAT(lines(),
                ElementsAre("Step 7.0:", "rank 0 on n0 main", "Step 8.0:", "rank 0 on n1 main"));
}

TEST(Jobs, MustBeOneThatRunsAndIsTheUsers) {
    const auto chosen = [](const std::vector<Component>& listed, uid_t user = 0) {
        const auto components = choose_components(listed, {7}, user);
        return components ? components->back().shown : components.error().message;
    };
    EXPECT_EQ(chosen({{8, "7+1", "RUNNING"}, {7, "7+0", "RUNNING"}}), "7+1");
    EXPECT_EQ(chosen({{8, "7_0", "RUNNING"}, {7, "7_1", "RUNNING"}}), "7_1");
    EXPECT_EQ(chosen({{8, "7_0", "RUNNING"}, {7, "7_[1-9]", "PENDING"}}), "7_0");
    EXPECT_THAT(chosen({{8, "7_0", "RUNNING"}, {9, "7_1", "RUNNING"}}), HasSubstr("such as 7_0"));
    EXPECT_THAT(chosen({{7, "7_[0-9]", "PENDING"}}), HasSubstr("no task of the array"));
    EXPECT_THAT(chosen({{7, "7", "SUSPENDED"}}), HasSubstr("Slurm has stopped every rank"));
    EXPECT_THAT(chosen({{7, "7", "RUNNING"}}, 1), HasSubstr("sudo -u root berth stacks 7"));
    EXPECT_THAT(chosen({}), HasSubstr("there is no job 7"));
}

}  // namespace berth::stacks

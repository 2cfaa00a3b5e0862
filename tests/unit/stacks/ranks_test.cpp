#include "cli/stacks/ranks.hpp"

#include "tests/unit/stacks/support.hpp"

namespace berth::stacks {

class Ranks : public testing::Test {
  protected:
    // It inherits its parent's variables and step, as a real process does.
    Process& add(pid_t pid, pid_t parent, const std::string& name, Environment variables = {}) {
        Process process{pid, parent, name, 1000, Insides{name, std::move(variables)}};
        if (const auto known = table.find(parent); known != table.end()) {
            Environment inherited = known->second.insides.value_or(Insides{}).variables;
            process.insides->variables.merge(inherited);
            process.membership = known->second.membership;
            if (process.membership) process.membership->task.reset();
        }
        return table[pid] = process;
    }

    Process& task(pid_t pid, const std::string& name, const std::string& step, int number,
                  Environment variables = {}) {
        variables.merge(
            Environment{{"SLURM_JOB_ID", "7"}, {"SLURM_PROCID", std::to_string(number)}});
        Process& process = add(pid, 1, name, variables);
        process.membership = {7, step, number};
        return process;
    }

    std::vector<Rank> ranks(bool slurm_listed = true) const {
        std::vector<Process> processes;
        processes.reserve(table.size());
        for (const auto& [pid, process] : table) processes.push_back(process);
        return find_ranks(processes, {7}, slurm_listed);
    }

    // "ROLE NUMBER PID" for each.
    std::vector<std::string> found(bool slurm_listed = true) const {
        std::vector<std::string> lines;
        for (const Rank& rank : ranks(slurm_listed)) {
            constexpr std::array kRoles{"task", "launched", "launcher"};
            lines.push_back(fmt::format("{} {} {}", kRoles[static_cast<size_t>(rank.source.role)],
                                        rank.number ? std::to_string(*rank.number) : "?",
                                        rank.pid));
        }
        return lines;
    }

    std::map<pid_t, Process> table;
};

TEST_F(Ranks, OfSrunAreItsTasksWhateverTheirPmiSets) {
    task(10, "app", "0", 4, {{"PMI_RANK", "4"}, {"PMIX_RANK", "4"}});
    add(11, 10, "helper");
    EXPECT_THAT(found(), ElementsAre("task 4 10"));
}

TEST_F(Ranks, AreReadBelowTheirWrappers) {
    task(10, "bash", "0", 0);
    add(11, 10, "tee");
    add(12, 10, "time").resident_kib = 9000;
    add(13, 12, "app", {{"PMI_RANK", "0"}}).resident_kib = 5000;
    add(14, 13, "worker").resident_kib = 8000;
    task(20, "python3", "0", 1).resident_kib = 9000;
    add(21, 20, "app").insides->has_mpi = true;
    EXPECT_THAT(found(), ElementsAre("task 0 13", "task 1 21"));
}

TEST_F(Ranks, OfMpirunAreFoundInTheBatchStepAndBelowItsDaemons) {
    const auto numbered = [](const char* rank) {
        return Environment{
            {"OMPI_COMM_WORLD_RANK", rank}, {"OMPI_COMM_WORLD_SIZE", "3"}, {"PMIX_NAMESPACE", "w"}};
    };
    task(10, "bash", "batch", 0);
    add(11, 10, "mpirun");
    add(12, 11, "srun");
    add(13, 11, "app", numbered("0"));
    task(20, "orted", "0", 0);
    add(21, 20, "bash", numbered("2"));
    add(22, 21, "app");
    EXPECT_THAT(found(),
                ElementsAre("launcher 0 11", "launched 0 13", "launcher 0 20", "launched 2 22"));
    EXPECT_EQ(ranks()[1].source.world, ranks()[3].source.world);
    EXPECT_EQ(ranks()[1].source.size, 3);
}

TEST_F(Ranks, OfHydraAreFoundThoughTheProxyHasANumberToo) {
    task(10, "hydra_pmi_proxy", "0", 0, {{"PMI_RANK", "0"}, {"PMIX_RANK", "0"}}).insides->world =
        world_in_arguments({"proxy", "--control-port", "n0:5", "--pgid", "1"});
    add(11, 10, "app");
    add(12, 10, "app", {{"PMI_RANK", "1"}});
    EXPECT_THAT(found(), ElementsAre("launcher 0 10", "launched 0 11", "launched 1 12"));
    EXPECT_EQ(ranks()[1].source.world, "n0:5 1");
}

TEST_F(Ranks, AreNotTheChildrenOfAScriptNamedMpirun) {
    task(10, "mpirun", "batch", 0).insides->program = "dash";
    add(11, 10, "tee");
    EXPECT_THAT(found(), ElementsAre("launcher 0 11"));
}

TEST_F(Ranks, OfTorchrunAreFoundButNotTheWorkersOfAProgramThatSetsRank) {
    task(10, "python3", "0", 0).insides->has_mpi = true;
    add(11, 10, "python3", {{"RANK", "8"}, {"TORCHELASTIC_RUN_ID", "none"}});
    add(12, 11, "pt_data_worker");
    task(20, "python3", "1", 3);
    add(21, 20, "python3", {{"RANK", "3"}});
    EXPECT_THAT(found(), ElementsAre("launcher 0 10", "launched 8 11", "task 3 20"));
}

TEST_F(Ranks, StayRanksWhenTheyStartADaemonOfTheirOwn) {
    task(10, "app", "0", 0).insides->has_mpi = true;
    add(11, 10, "orted");
    add(12, 10, "sh", {{"PMIX_RANK", "0"}});
    EXPECT_THAT(found(), ElementsAre("task 0 10"));
}

TEST_F(Ranks, ThatHideTheirVariablesKeepOnlySlurmsNumber) {
    task(10, "app", "0", 2).insides.reset();
    task(20, "orted", "1", 0);
    add(21, 20, "app").insides.reset();
    add(22, 20, "app", {{"OMPI_COMM_WORLD_RANK", "99999999"}});
    EXPECT_THAT(found(),
                ElementsAre("task 2 10", "launcher 0 20", "launched ? 21", "launched ? 22"));
    EXPECT_TRUE(ranks()[0].source.relative);
}

TEST_F(Ranks, OfOtherJobsAndOfTheExternStepAreLeftAlone) {
    add(10, 1, "orted", {{"SLURM_JOB_ID", "8"}, {"SLURM_PROCID", "0"}});
    add(11, 10, "app", {{"OMPI_COMM_WORLD_RANK", "1"}});
    task(20, "sleep", "extern", 0);
    add(30, 1, "left-behind", {{"SLURM_JOB_ID", "7"}, {"SLURM_PROCID", "0"}});
    EXPECT_THAT(found(), IsEmpty());
}

TEST_F(Ranks, ThatSshStartedAreFoundWithNoJob) {
    add(10, 1, "orted");
    add(11, 10, "app", {{"OMPI_COMM_WORLD_RANK", "1"}});
    ASSERT_THAT(found(), ElementsAre("launched 1 11"));
    EXPECT_EQ(ranks()[0].source.job, 0U);
}

TEST_F(Ranks, AreKnownByTheirVariablesWhereSlurmListsNone) {
    add(10, 1, "bash", {{"SLURM_JOB_ID", "7"}, {"SLURM_STEP_ID", "2"}, {"SLURM_PROCID", "5"}});
    add(11, 10, "app");
    ASSERT_THAT(found(false), ElementsAre("task 5 11"));
    EXPECT_EQ(ranks(false)[0].source.step, "2");
}

}  // namespace berth::stacks

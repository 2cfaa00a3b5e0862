#include "spank/slurm_text.hpp"

#include <gmock/gmock.h>

#include "spank/invitation.hpp"

namespace berth::spank {

TEST(SlurmText, TaskCountsExpandTheirRepeats) {
    EXPECT_EQ(task_counts("2(x3),1").first_node, 2);
    EXPECT_EQ(task_counts("2(x3),1").total, 7);
    EXPECT_EQ(allocation_tasks({{"SLURM_JOB_ID", "1"},
                                {"SLURM_NTASKS", "2"},
                                {"SLURM_TASKS_PER_NODE_HET_GROUP_0", "2"},
                                {"SLURM_TASKS_PER_NODE_HET_GROUP_1", "4(x2)"}}),
              10);
}

TEST(SlurmText, ATasksGpusAreNumberedAsTheNodesAre) {
    EXPECT_THAT(task_gpus({{"CUDA_VISIBLE_DEVICES", "3"}, {"SLURM_STEP_GPUS", "2,3"}}),
                testing::ElementsAre(3));
    EXPECT_THAT(task_gpus({{"ROCR_VISIBLE_DEVICES", "1"}, {"SLURM_STEP_GPUS", "2,3"}}),
                testing::ElementsAre(3));
    EXPECT_THAT(task_gpus({{"CUDA_VISIBLE_DEVICES", "GPU-1f"}}), testing::IsEmpty());
}

TEST(SlurmText, SrunsFlagsMayBeAbbreviated) {
    const SrunFlags flags = srun_flags({"srun", "--overl", "--cpu-bind", "none"}, {});
    EXPECT_TRUE(flags.overlap && flags.cpu_bind && !flags.pty);
    const SrunFlags others =
        srun_flags({"srun", "--overcommit", "--cpu-bind=verbose", "--pty"}, {});
    EXPECT_TRUE(!others.overlap && !others.cpu_bind && others.pty);
}

TEST(SlurmText, AnMpiTypeThatAnEnclosingStepLeftIsNotTheUsersChoice) {
    EXPECT_FALSE(chooses_mpi_type({"srun", "-n2"}, {}));
    EXPECT_TRUE(chooses_mpi_type({"srun", "--mpi=pmix"}, {}));
    EXPECT_TRUE(chooses_mpi_type({"srun"}, {{"SLURM_MPI_TYPE", "pmix"}}));
    EXPECT_FALSE(
        chooses_mpi_type({"srun"}, {{"SLURM_MPI_TYPE", "pmix"}, {kStepMpiTypeVariable, "pmix"}}));
}

TEST(SlurmText, ADamagedInvitationSaysSo) {
    const std::string text =
        to_environment(Invitation{.port = 9, .job_key = "key"}).at(kInvitationVariable);
    EXPECT_EQ(invitation_in({{kInvitationVariable, text}}).job_key, "key");
    const Invitation cut = invitation_in({{kInvitationVariable, text.substr(0, 20)}});
    EXPECT_EQ(cut.port, 0);
    EXPECT_THAT(cut.problem, testing::HasSubstr("another release"));
}

}  // namespace berth::spank

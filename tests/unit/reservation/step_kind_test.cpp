#include "reservation/planner/step_kind.hpp"

#include <gmock/gmock.h>

#include "reservation/ledger/holdings.hpp"

namespace berth {

TEST(StepKind, NeitherACountOfTasksNorTheSitesMpiTypeDeclaresAStep) {
    for (const StepShape& shape : {StepShape{.nodes = 2, .tasks = 16}, {.has_mpi_type = true}}) {
        EXPECT_FALSE(is_declared(shape, {}));
        EXPECT_TRUE(may_be_parallel(shape, {}));
    }
    EXPECT_FALSE(may_be_parallel({.nodes = 2, .tasks = 2}, {}));
    EXPECT_FALSE(may_be_parallel({.tasks = 8}, {.quota = 2}));
}

TEST(StepKind, ChoosingAnMpiTypeOtherThanNoneDeclaresAStep) {
    EXPECT_TRUE(is_declared({.has_mpi_type = true, .chose_mpi_type = true}, {}));
    EXPECT_FALSE(is_declared({.chose_mpi_type = true}, {}));
}

TEST(StepKind, EachResourceOptionDeclaresAStepAndNoOtherDoes) {
    for (const Options& options : {Options{.contexts = 0},
                                   {.endpoints = 2},
                                   {.rails = 2},
                                   {.qps = 8},
                                   {.progress_cores = 1},
                                   {.pmi = true},
                                   {.job_key = "key"}}) {
        EXPECT_TRUE(is_declared({}, options));
        EXPECT_TRUE(may_be_parallel({}, options));
    }
    EXPECT_FALSE(is_declared({}, {.wait = 5, .pmi = false, .berth = Switch::verbose}));
}

TEST(StepKind, AQuotaDeclaresOnlyTheStepThatMadeTheJob) {
    EXPECT_TRUE(is_declared({.own_allocation = true}, {.quota = 2}));
    EXPECT_FALSE(is_declared({}, {.quota = 2}));
}

TEST(StepKind, WhatOnlyStartsRanksIsNeverDeclared) {
    for (const StepShape& launcher : {StepShape{.step = kBatchStep},
                                      {.step = kInteractiveStep},
                                      {.pty = true},
                                      {.external_launcher = true},
                                      {.command = "/opt/bin/prted"}}) {
        EXPECT_TRUE(may_start_ranks(launcher));
        EXPECT_FALSE(is_declared(launcher, {.contexts = 2, .pmi = true}));
        EXPECT_FALSE(may_be_parallel(launcher, {.contexts = 2}));
        EXPECT_EQ(may_be_parallel(launcher, {.pmi = true}), launcher.pty);
    }
}

TEST(StepKind, APartOfMpirunIsKnownByItsPathOrByTheKernelsShortName) {
    for (const char* program : {"orted", "/usr/bin/mpiexec.hydra", "hydra_bstrap_pr"})
        EXPECT_TRUE(is_part_of_mpirun(program)) << program;
    for (const char* program : {"", "sorted", "/orted/a.out", "mpirun2", "hydra"})
        EXPECT_FALSE(is_part_of_mpirun(program)) << program;
    EXPECT_TRUE(is_hydra_proxy("/opt/hydra_pmi_proxy"));
    EXPECT_FALSE(is_hydra_proxy("orted"));
}

}  // namespace berth

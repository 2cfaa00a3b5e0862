#include "cli/stacks/report.hpp"
#include "tests/unit/stacks/support.hpp"

namespace berth::stacks {

TEST(Groups, HoldRanksThatPollAnywhereInsideOneCallOfMpi) {
    const auto groups =
        merged({at("main +MPI_Barrier +progress -sched_yield", 3, "n10"),
                at("main +MPI_Barrier +progress -psm2_poll", 0, "n9"),
                at("main read_the_mesh -pause", 2), at("main +MPI_Barrier +progress", 1, "n9")});
    ASSERT_EQ(groups.size(), 2U);
    EXPECT_THAT(groups[0].place, ElementsAre("main", "read_the_mesh", "pause"));
    EXPECT_THAT(groups[1].ranks, ElementsAre(0, 1, 3));
    EXPECT_THAT(groups[1].nodes, ElementsAre("n9", "n10"));
    EXPECT_THAT(groups[1].place, ElementsAre("main", "MPI_Barrier"));
    EXPECT_THAT(groups[1].inside, ElementsAre("progress"));
}

TEST(Groups, TellCallsAndTheirCallersApart) {
    EXPECT_EQ(
        merged({at("main a +MPI_Recv", 0), at("main b +MPI_Recv", 1), at("main a +MPI_Send", 2)})
            .size(),
        3U);
}

TEST(Groups, OfOneSizeListTheLikelierCauseFirst) {
    const auto groups = merged({at("main +MPI_Barrier", 0), at("main -pause", 1),
                                group_of(stack_of("main +MPI_Barrier", State::stopped), 2, "n0"),
                                group_of({State::exited}, 3, "n0")});
    std::vector<int> order;
    order.reserve(groups.size());
    for (const Group& group : groups) order.push_back(group.ranks.at(0));
    EXPECT_THAT(order, ElementsAre(3, 2, 1, 0));
}

TEST(Places, LeaveOutTheStartUpOfTheCLibrary) {
    EXPECT_THAT(at("_start -__libc_start_main -call main f", 0).place, ElementsAre("main", "f"));
    EXPECT_THAT(at("a+0x1 -__libc_start_main -call a+0x2 -pause", 0).place,
                ElementsAre("a+0x2", "pause"));
    EXPECT_THAT(at("-clone -start_thread f", 0).place, ElementsAre("clone", "start_thread", "f"));
}

TEST(Places, ReachIntoTheProgramsOwnCallbackOrHandler) {
    const Group group = at("main +MPI_Reduce +apply my_op -pause", 0);
    EXPECT_FALSE(group.in_mpi);
    EXPECT_EQ(group.place.back(), "pause");
    EXPECT_EQ(at("main +MPI_Recv on_crash +MPI_Abort +wait", 0).place.back(), "MPI_Abort");
}

TEST(Places, EndAtAnMpiThatIsLinkedInButNotAtALikeName) {
    EXPECT_EQ(at("main MPI_Barrier MPIR_Barrier poll", 0).place.back(), "MPI_Barrier");
    EXPECT_EQ(at("main mpi_setup MPI_helper -pause", 0).place.back(), "pause");
}

TEST(Names, AreThoseOfTheSource) {
    for (const auto& [symbol, name] : std::map<std::string, std::string>{
             {"PMPI_Barrier", "MPI_Barrier"},
             {"pause@@GLIBC_2.2.5", "pause"},
             {"solve.constprop.0.cold", "solve"},
             {"_ZNK4Mesh4readEPFviE", "Mesh::read"},
             {"_ZN12_GLOBAL__N_14stepEv.isra.0", "(anonymous namespace)::step"},
             {"_ZN4MeshclEi", "Mesh::operator()"},
             {"_Znot", "_Znot"},
             {"main._omp_fn.0", "main._omp_fn.0"}}) {
        EXPECT_EQ(function_name(symbol), name);
    }
    EXPECT_EQ(function_name(std::string(5000, 'x')), std::string(kMaxNameBytes - 3, 'x') + "...");
}

TEST(Reports, ArriveWholeAmongOtherNodesLinesAndSrunsOwn) {
    const auto report = [](const std::string& name) {
        return Report{
            {{Role::task, 7, "0"}, {at("main " + name + "\n" + std::string(900, 'x'), 1)}}};
    };
    const std::string a = report_lines("a", report("f"));
    const std::string b = report_lines("b", report("g"));
    const auto of_a = split(a, "\n");
    const auto of_b = split(b, "\n");
    ReportReader reader;
    std::map<std::string, Report> reports;
    for (size_t i = 0; i < of_a.size(); ++i) {
        EXPECT_THAT(reports, IsEmpty());
        EXPECT_LT(of_a[i].size(), 1024U - 255);
        EXPECT_TRUE(reader.read(of_a[i], reports));
        EXPECT_FALSE(reader.read("srun: error: something", reports));
        EXPECT_TRUE(reader.read(trim(heartbeat_line("b")), reports));
        EXPECT_EQ(reader.read(i == 1 ? "lost" : of_b[i], reports), i != 1 && i + 1 < of_b.size());
    }
    ASSERT_EQ(reports.size(), 1U);
    EXPECT_EQ(encode(reports["a"]), encode(report("f")));
}

}  // namespace berth::stacks

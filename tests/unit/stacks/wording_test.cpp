#include "cli/stacks/wording.hpp"

#include "cli/stacks/node_reader.hpp"
#include "tests/unit/stacks/support.hpp"

namespace berth::stacks {
namespace {

Findings findings_of(std::vector<Group> groups) {
    return {"7", {{"7.0", merged(std::move(groups))}}};
}

std::string text_under(const TraceRules& rules) {
    return stacks_text(
        findings_of({group_of({State::unreadable, {}, why_forbidden(rules)}, 0, "n0")}));
}

}  // namespace

TEST(Wording, HasALineForEachGroup) {
    std::vector<Group> groups;
    groups.reserve(65);
    for (int rank = 0; rank < 65; ++rank) {
        groups.push_back(rank == 2
                             ? at("main read_the_mesh -pause", rank, "n1")
                             : at("main +MPI_Barrier +poll", rank, fmt::format("n{}", rank / 8)));
    }
    EXPECT_EQ(stacks_text(findings_of(groups)),
              "rank 2 on n1              main > read_the_mesh > pause\n"
              "ranks 0-1,3-64 on n[0-8]  main > MPI_Barrier > ...\n");
}

TEST(Wording, CountsARecursion) {
    EXPECT_EQ(stacks_text(findings_of({at("main f f f g", 0)})),
              "rank 0 on n0  main > f (x3) > g\n");
}

TEST(Wording, InJsonListsTheInnermostFrameFirst) {
    EXPECT_EQ(stacks_json(findings_of({at("main +MPI_Recv +poll", 0)})),
              R"({"groups":[{"frames":["poll","MPI_Recv","main"],"nodes":["n0"],"ranks":[0],)"
              R"("reason":null,"state":"running","step":"7.0","unnumbered":0}],"job":"7",)"
              R"("notes":[],"silent_nodes":[],"version":1})"
              "\n");
}

TEST(Wording, LetsNoSymbolForgeALineOrSteerATerminal) {
    const Findings findings = findings_of({at("a\nrank\x1b[2J\x9b\xff{}", 0)});
    EXPECT_EQ(stacks_text(findings), "rank 0 on n0  a\\x0arank\\x1b[2J\\x9b\\xff{}\n");
    EXPECT_THAT(stacks_json(findings), HasSubstr("a\\nrank\\u001b[2J\uFFFD\uFFFD{}"));
}

TEST(Wording, SaysWhatToDoWherePtraceIsForbidden) {
    EXPECT_THAT(text_under({.yama_scope = 1}), HasSubstr("PR_SET_PTRACER_ANY"));
    EXPECT_THAT(text_under({.yama_scope = 2}), HasSubstr("sysctl kernel.yama.ptrace_scope=0"));
    EXPECT_THAT(text_under({.yama_scope = 2}), testing::Not(HasSubstr("PR_SET_PTRACER")));
    EXPECT_THAT(text_under({.yama_scope = 3}), HasSubstr("reboot"));
    EXPECT_THAT(text_under({.dumpable = false, .yama_scope = 1}), HasSubstr("PR_SET_DUMPABLE"));
    EXPECT_THAT(text_under({.traced = true}), HasSubstr("debugger"));
    EXPECT_THAT(text_under({}), HasSubstr("SELinux"));
}

TEST(Wording, OfRanksWithNoFramesIsNoSuccess) {
    EXPECT_FALSE(findings_of({group_of({State::exited}, 0, "n0")}).has_a_stack());
    EXPECT_TRUE(findings_of({group_of({State::exited}, 0, "n0"), at("main", 1)}).has_a_stack());
}

}  // namespace berth::stacks

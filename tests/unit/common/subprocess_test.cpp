#include "common/subprocess.hpp"

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>

#include "common/fd.hpp"
#include "common/file.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

Helper shell_helper(const std::string& script) {
    return {.argv = {"/bin/sh", "-c", script}};
}

std::string output_of(Command command) {
    const Fd file(::memfd_create("test", MFD_CLOEXEC));
    command.output = file.get();
    ::waitpid(start_command(command).value(), nullptr, 0);
    return read_file(fmt::format("/proc/self/fd/{}", file.get()), 1 << 20).value();
}

TEST(Helpers, GetOnlyTheirOwnEnvironmentAndDescriptor) {
    const Fd inheritable(::memfd_create("test", 0));
    const Fd high(::dup2(inheritable.get(), 99));
    Helper helper = shell_helper("test -e /proc/self/fd/99 || echo $WORD $HOME $PWD >&3");
    helper.environment = {{"WORD", "hi"}};
    EXPECT_EQ(run_helper(helper, 60s, 100).value(), "hi /\n");
}

TEST(Helpers, AreKilledWhenTheyTakeTooLongOrWriteTooMuch) {
    EXPECT_EQ(run_helper({{"/bin/sleep", "600"}}, 0s, 100).error().message,
              "/bin/sleep did not finish within 0 s");
    EXPECT_EQ(run_helper(shell_helper("while :; do echo x >&3; done"), 60s, 100).error().message,
              "/bin/sh wrote more than 100 bytes");
    EXPECT_EQ(::waitpid(-1, nullptr, WNOHANG), -1) << "a child is left";
}

TEST(Helpers, ThatCannotBeRunExitWith127) {
    int status = 0;
    ::waitpid(start_helper({{"/no/such/program"}}).value(), &status, 0);
    EXPECT_EQ(WEXITSTATUS(status), 127);
}

TEST(Commands, AreFoundInPathAndInheritTheEnvironmentUnlessGivenOne) {
    EXPECT_THAT(output_of({"env", {"env"}}), testing::HasSubstr("PATH="));
    EXPECT_EQ(output_of({"env", {"env"}, Environment{{"WORD", "hi"}}}), "WORD=hi\n");
}

TEST(Commands, ThatCannotBeRunFailAtOnce) {
    const auto started = start_command({"berth-no-such-program", {"berth-no-such-program"}});
    ASSERT_FALSE(started);
    EXPECT_EQ(started.error().code, ENOENT);
}

TEST(Commands, IgnoreWhatTheCallerIgnoresUnlessSignalsAreReset) {
    Command command{"sh", {"sh", "-c", "kill -USR1 $$; echo alive"}};
    const auto before = std::signal(SIGUSR1, SIG_IGN);
    EXPECT_EQ(output_of(command), "alive\n");
    command.reset_signals = true;
    EXPECT_EQ(output_of(command), "");
    std::signal(SIGUSR1, before);
}

TEST(Programs, AreFoundOnThePathOrElseInTheFolder) {
    const ScratchFolder root;
    root.write("plain/app", "");
    root.write("folder/app/file", "");
    const std::string program = root.write("bin/app", "");
    std::filesystem::permissions(program, std::filesystem::perms::owner_all);
    EXPECT_EQ(find_program("app", "plain:folder:bin", root.path()), program);
    EXPECT_EQ(find_program("app", root.path() + "/bin"), program);
    EXPECT_EQ(find_program("app", "plain", root.path()), root.path() + "/app");
    EXPECT_EQ(find_program("./app", root.path() + "/bin"), "./app");
}

}  // namespace
}  // namespace berth

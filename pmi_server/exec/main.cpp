// berth-exec: the command of every spawned step. It becomes the program that the agent has named
// for this rank. That way each rank can have its own program, folder and arguments, and no
// argument ever meets srun's command line, where ":" would start a new component.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "pmi_server/exec/variables.hpp"

namespace {

constexpr int kCannotRun = 127;

std::optional<std::string> take_variable(const std::string& name) {
    const char* value = std::getenv(name.c_str());
    if (value == nullptr) return std::nullopt;
    std::string copy = value;
    unsetenv(name.c_str());
    return copy;
}

}  // namespace

int main() {
    using namespace berth::pmi;
    const auto program = take_variable(kExecProgram);
    const auto folder = take_variable(kExecFolder);
    if (!program || !folder) {
        std::fputs("berth: berth-exec is only for the steps that Berth's PMI server spawns.\n",
                   stderr);
        return kCannotRun;
    }
    std::vector<std::string> arguments;
    while (auto argument = take_variable(kExecArgument + std::to_string(arguments.size()))) {
        arguments.push_back(std::move(*argument));
    }
    std::vector<char*> argv(arguments.size() + 1);
    for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();

    if (chdir(folder->c_str()) == 0 && setenv("PWD", folder->c_str(), 1) == 0) {
        execvp(program->c_str(), argv.data());
    }
    std::perror(("berth: cannot run " + *program + " in " + *folder).c_str());
    return kCannotRun;
}

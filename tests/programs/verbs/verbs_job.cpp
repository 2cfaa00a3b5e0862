// verbs_job SCENARIO [ranks|qps|objects|rounds|spin=N] [devices|sizes=LIST] [hold|down|up=FILE]
//
// Forks the ranks of a job that uses verbs alone. Each prints a line of JSON, with the most that it
// has held. The first rank that exits with a failure ends the rest.
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <set>

#include "common/text.hpp"
#include "tests/programs/verbs/member.hpp"

namespace {

uint64_t calls_of_new = 0;

bool set_option(verbs_job::Job& job, std::string_view word) {
    using verbs_job::Job;
    const std::string_view name = word.substr(0, word.find('='));
    const std::string_view value = word.substr(word.find('=') + 1);
    const auto items = berth::split(value, ",");
    for (const auto& [known, field] :
         {std::pair("hold", &Job::hold), {"down", &Job::down}, {"up", &Job::up}}) {
        if (name != known) continue;
        job.*field = value;
        return true;
    }
    if (name == "devices") job.devices = {items.begin(), items.end()};
    if (name == "sizes") {
        job.sizes.clear();
        for (const auto item : items)
            job.sizes.push_back(berth::parse_number<size_t>(item).value());
    }
    for (const auto& [known, field] : {std::pair("ranks", &Job::ranks),
                                       {"qps", &Job::qps},
                                       {"objects", &Job::objects},
                                       {"rounds", &Job::rounds},
                                       {"spin", &Job::spin}}) {
        if (name != known) continue;
        job.*field = berth::parse_number<int>(value).value();
        return true;
    }
    return name == "devices" || name == "sizes";
}

}  // namespace

// Out of line, or the compiler sees malloc paired with delete.
[[gnu::noinline]] void* operator new(size_t size) {
    ++calls_of_new;
    if (void* memory = std::malloc(size)) return memory;
    throw std::bad_alloc();
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
    return operator new(size);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
    std::free(memory);
}
void operator delete(void* memory, size_t /*size*/) noexcept {
    operator delete(memory);
}

uint64_t verbs_job::allocations() {
    return calls_of_new;
}

int main(int argc, char** argv) {
    using namespace verbs_job;
    Job job;
    const Scenario scenario = argc > 1 ? find_scenario(argv[1]) : nullptr;
    if (scenario == nullptr ||
        !std::all_of(argv + 2, argv + argc, [&](char* word) { return set_option(job, word); })) {
        fmt::print(stderr, "usage: verbs_job SCENARIO [NAME=VALUE...]\n");
        return 2;
    }

    void* shared =
        mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) return 2;
    Board& board = *new (shared) Board{};
    for (int& fd : board.passed) fd = eventfd(0, 0);
    // Loads libibverbs once for all ranks, which saves seconds under emulation.
    query_verbs_device("rxe0");

    std::set<pid_t> living;
    for (int rank = 0; rank < job.ranks; ++rank) {
        const pid_t child = fork();
        if (child < 0) return 2;
        if (child > 0) {
            living.insert(child);
            continue;
        }
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        Member member(job, rank, board);
        scenario(member);
        return 0;
    }
    // It outlasts every rank, so that their queue pairs have gone when it ends.
    bool failed = false;
    for (int status = 0; living.erase(wait(&status)) > 0;) {
        failed |= WIFEXITED(status) ? WEXITSTATUS(status) != 0 : WTERMSIG(status) != SIGKILL;
        if (!failed) continue;
        for (const pid_t rank : living) kill(rank, SIGKILL);
    }
    return failed ? 1 : 0;
}

// The one conformance suite for every transport, over the public API. Run it as a job's ranks.
#include "tests/programs/runtime/conformance.hpp"

#include <unistd.h>

#include <algorithm>
#include <thread>

using namespace berth::testing;

namespace {

struct Options {
    int rounds = 1;
    std::string hold;
    std::vector<Case> cases;
};

[[noreturn]] void explain_usage(const std::vector<Case>& known, int status) {
    say("Usage: conformance [--rounds=N] [--hold=FILE] [CASE...]\n"
        "Rank 0 ends with `ok ranks=N transports=LIST`. BERTH_TRANSPORTS chooses the transports.\n"
        "  --rounds=N   repeats the all-to-alls and barriers\n"
        "  --hold=FILE  rank 0 then prints `holding`, and all keep their endpoints until FILE "
        "exists\n"
        "Cases (* only when named):");
    for (const Case& each : known)
        say(fmt::format("{} {:11}{}", each.by_default ? ' ' : '*', each.name, each.promise));
    std::exit(status);
}

Options read_options(std::span<char*> words) {
    std::vector<Case> known = matching_cases();
    for (const Case& each : traffic_cases()) known.push_back(each);
    Options options;
    for (const std::string word : words) {
        const auto named = std::find_if(known.begin(), known.end(),
                                        [&](const Case& each) { return word == each.name; });
        const std::string value = word.substr(word.find('=') + 1);
        if (named != known.end()) {
            options.cases.push_back(*named);
        } else if (word.starts_with("--rounds=")) {
            options.rounds = std::stoi(value);
        } else if (word.starts_with("--hold=")) {
            options.hold = value;
        } else {
            explain_usage(known, word == "--help" ? 0 : 2);
        }
    }
    if (options.cases.empty()) {
        std::copy_if(known.begin(), known.end(), std::back_inserter(options.cases),
                     [](const Case& each) { return each.by_default; });
    }
    return options;
}

void run_case(const Case& each, World& world) try {
    each.run(world);
    world.endpoint.barrier();
    if (world.rank == 0) say(fmt::format("passed {}", each.name));
} catch (const std::exception& error) {
    give_up(fmt::format("{} in rank {}: {}", each.name, world.rank, error.what()));
}

}  // namespace

int main(int argc, char** argv) try {
    const Options options = read_options({argv + 1, argv + argc});
    berth::Job job;
    berth::Endpoint endpoint(job);
    World world{job, endpoint, job.rank(), job.size(), options.rounds};
    endpoint.barrier();
    for (const Case& each : options.cases) run_case(each, world);

    if (job.rank() == 0 && !options.hold.empty()) {
        say("holding");
        while (::access(options.hold.c_str(), F_OK) != 0) {
            endpoint.progress();
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
        }
    }
    endpoint.barrier();
    const std::string transports(endpoint.transports());
    endpoint.close();
    if (job.rank() == 0) say(fmt::format("ok ranks={} transports={}", job.size(), transports));
    return 0;
} catch (const std::exception& error) {
    give_up(error.what());
}

// berth-hello: opens an endpoint, exchanges a checked message with every rank, and has rank 0 say
// so.
#include <berth.hpp>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

constexpr uint64_t kGreetingTag = 1;

// Different for every ordered pair of ranks.
uint64_t greeting(int from, int to) {
    return (static_cast<uint64_t>(from) << 32 | static_cast<uint64_t>(to)) * 0x9e3779b97f4a7c15 + 1;
}

void greet_everyone(berth::Endpoint& endpoint, int rank, int size) {
    std::vector<uint64_t> said(size);
    std::vector<uint64_t> heard(size);
    std::vector<berth_request*> requests;
    // Each rank starts with its neighbour, so that they do not all turn to rank 0 at once.
    for (int step = 0; step < size; ++step) {
        const int from = (rank + size - step) % size;
        berth::check(berth_irecv(endpoint.get(), from, kGreetingTag, BERTH_EXACT_TAG, &heard[from],
                                 sizeof(uint64_t), &requests.emplace_back()));
    }
    for (int step = 0; step < size; ++step) {
        const int to = (rank + step) % size;
        said[to] = greeting(rank, to);
        berth::check(berth_isend(endpoint.get(), to, kGreetingTag, &said[to], sizeof(uint64_t),
                                 &requests.emplace_back()));
    }
    berth::check(
        berth_wait_all(endpoint.get(), requests.size(), requests.data(), BERTH_FOREVER, nullptr));
    for (int from = 0; from < size; ++from) {
        if (heard[from] != greeting(from, rank)) {
            throw std::runtime_error("the message from rank " + std::to_string(from) + " is wrong");
        }
    }
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc > 1) {
        const bool asked =
            std::string_view(argv[1]) == "--help" || std::string_view(argv[1]) == "-h";
        std::fputs(
            "Usage: srun --berth-pmi [OPTION...] berth-hello\n"
            "Exchanges a checked message between all ranks, and names the transports used.\n",
            asked ? stdout : stderr);
        return asked ? 0 : 2;
    }
    const berth::Job job;
    berth::Endpoint endpoint(job);
    const std::string transports(endpoint.transports());
    endpoint.barrier();
    greet_everyone(endpoint, job.rank(), job.size());
    endpoint.barrier();
    endpoint.close();
    if (job.rank() == 0) std::printf("ok ranks=%d transports=%s\n", job.size(), transports.c_str());
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "berth-hello: %s\n", error.what());
    return EXIT_FAILURE;
}

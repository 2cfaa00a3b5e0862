// berth-bench: times libberth's messages and barrier. berth_bench.hpp has the method.
#include "contrib/bench/berth_bench.hpp"

#include <CLI/CLI.hpp>
#include <berth.hpp>

namespace {

using berth::bench::Plan;

class BerthLink {
  public:
    BerthLink(const berth::Job& job, berth::Endpoint& endpoint)
        : rank_(job.rank()), size_(job.size()), endpoint_(endpoint.get()) {}

    int rank() const { return rank_; }
    int size() const { return size_; }
    void barrier() { berth::check(berth_barrier(endpoint_, BERTH_FOREVER)); }

    void send(int peer, std::span<std::byte> bytes) {
        berth::check(berth_send(endpoint_, peer, 0, bytes.data(), bytes.size()));
    }
    void receive(int peer, std::span<std::byte> bytes) {
        berth::check(
            berth_recv(endpoint_, peer, 0, BERTH_EXACT_TAG, bytes.data(), bytes.size(), nullptr));
    }

    void start_send(int peer, std::span<std::byte> bytes) {
        berth::check(
            berth_isend(endpoint_, peer, 0, bytes.data(), bytes.size(), &window_[started_++]));
    }
    void start_receive(int peer, std::span<std::byte> bytes) {
        berth::check(berth_irecv(endpoint_, peer, 0, BERTH_EXACT_TAG, bytes.data(), bytes.size(),
                                 &window_[started_++]));
    }
    void finish_all() {
        berth::check(berth_wait_all(endpoint_, std::exchange(started_, 0), window_.data(),
                                    BERTH_FOREVER, nullptr));
    }

  private:
    int rank_;
    int size_;
    berth_endpoint* endpoint_;
    std::array<berth_request*, berth::bench::kWindow> window_{};
    size_t started_ = 0;
};

// About a second of work on shared memory, and not too long elsewhere.
int64_t default_iterations(const Plan& plan, int ranks, bool on_shm) {
    const int64_t small = plan.test == "barrier"   ? std::max(100, 20'000 / ranks)
                          : plan.test == "latency" ? 200'000
                                                   : 2'000'000;
    const auto by_size = static_cast<int64_t>((size_t{4} << 30) / std::max<size_t>(plan.size, 1));
    return std::max<int64_t>(std::min(small, by_size) / (on_shm ? 1 : 50), 4);
}

int run(Plan plan, bool json) {
    const berth::Job job;
    if (job.size() < 2 && plan.test != "barrier") {
        fmt::print(stderr, "berth-bench: {} needs two ranks; run it under srun --berth-pmi -n2\n",
                   plan.test);
        return 2;
    }
    berth::Endpoint endpoint(job);
    const std::string transports(endpoint.transports());
    if (plan.iterations == 0)
        plan.iterations = default_iterations(plan, job.size(), transports == "shm");
    BerthLink link(job, endpoint);
    const berth::bench::Figure figure = berth::bench::measure(link, plan);
    endpoint.close();
    if (job.rank() != 0) return 0;
    if (json) {
        fmt::print(
            "{{{}, \"version\": 1, \"test\": \"{}\", \"size\": {}, \"iterations\": {}, \"ranks\": "
            "{}, \"transports\": \"{}\"}}\n",
            json_member(figure), plan.test, plan.size, plan.iterations, job.size(), transports);
    } else {
        const std::string what = plan.test == "barrier" ? fmt::format("{} ranks", job.size())
                                                        : fmt::format("{} bytes", plan.size);
        fmt::print("{} of {} over {}: {:.{}f} {}\n", plan.test, what, transports, figure.value,
                   figure.value < 1000 ? 3 : 0, figure.unit);
    }
    return 0;
}

}  // namespace

int main(int argc, char** argv) {
    CLI::App app(
        "Times libberth between the first and the last rank of a step, or a barrier of all.",
        "berth-bench");
    Plan plan;
    bool json = false;
    app.add_option("test", plan.test, "What to time")
        ->required()
        ->check(CLI::IsMember({"latency", "bandwidth", "rate", "barrier"}));
    const CLI::Option* size =
        app.add_option("--size", plan.size, "Of a message (default: 1M for bandwidth, else 8)")
            ->transform(CLI::AsSizeValue(false).description(""))
            ->check(CLI::Range(size_t{0}, size_t{1} << 40).description(""))
            ->type_name("BYTES");
    app.add_option("--iterations", plan.iterations, "Round trips, messages or barriers to time")
        ->check(CLI::Range(int64_t{1}, int64_t{1} << 40).description(""))
        ->type_name("N");
    app.add_flag("--json", json, "Print the result as JSON");
    app.set_version_flag("--version", std::string("berth-bench ") + berth_version());
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : 2;
    }
    if (size->count() == 0 && plan.test == "bandwidth") plan.size = size_t{1} << 20;
    try {
        return run(plan, json);
    } catch (const std::exception& error) {
        fmt::print(stderr, "berth-bench: {}\n", error.what());
        return 1;
    }
}

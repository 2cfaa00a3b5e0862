// berth-bench's tests over MPI: mpi_bench TEST BYTES ITERATIONS. It prints the same JSON figure.
// It also has `allreduce`, and `memory`, for what a rank holds once it has exchanged with all.
#include <mpi.h>

#include <array>
#include <fstream>
#include <utility>

#include "contrib/bench/berth_bench.hpp"

namespace {

class MpiLink {
  public:
    MpiLink() {
        MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
        MPI_Comm_size(MPI_COMM_WORLD, &size_);
    }

    int rank() const { return rank_; }
    int size() const { return size_; }
    void barrier() { MPI_Barrier(MPI_COMM_WORLD); }

    void send(int peer, std::span<std::byte> bytes) {
        MPI_Send(bytes.data(), count(bytes), MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    }
    void receive(int peer, std::span<std::byte> bytes) {
        MPI_Recv(bytes.data(), count(bytes), MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }

    void start_send(int peer, std::span<std::byte> bytes) {
        MPI_Isend(bytes.data(), count(bytes), MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                  &window_[started_++]);
    }
    void start_receive(int peer, std::span<std::byte> bytes) {
        MPI_Irecv(bytes.data(), count(bytes), MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                  &window_[started_++]);
    }
    void finish_all() {
        MPI_Waitall(std::exchange(started_, 0), window_.data(), MPI_STATUSES_IGNORE);
    }

  private:
    static int count(std::span<std::byte> bytes) { return static_cast<int>(bytes.size()); }

    int rank_ = 0;
    int size_ = 0;
    std::array<MPI_Request, berth::bench::kWindow> window_{};
    int started_ = 0;
};

using berth::bench::Figure;
using berth::bench::Plan;

Figure time_allreduce(const Plan& plan) {
    const std::vector<double> mine(plan.size / sizeof(double), 1);
    std::vector<double> sums(mine.size());
    const auto run = [&](int64_t count) {
        for (; count > 0; --count)
            MPI_Allreduce(mine.data(), sums.data(), static_cast<int>(mine.size()), MPI_DOUBLE,
                          MPI_SUM, MPI_COMM_WORLD);
    };
    return {"median_us", "us", 1e6 * berth::bench::median_seconds(plan.iterations, 10, run)};
}

// Pages that processes share count in equal parts.
double proportional_kib() {
    std::ifstream file("/proc/self/smaps_rollup");
    double kib = 0;
    for (std::string word; file >> word;) {
        if (word == "Pss:") file >> kib;
    }
    return kib;
}

Figure measure_memory(int ranks, const Plan& plan) {
    const std::vector<std::byte> out(plan.size * static_cast<size_t>(ranks));
    std::vector<std::byte> in(out.size());
    const auto size = static_cast<int>(plan.size);
    for (int64_t i = 0; i < plan.iterations; ++i)
        MPI_Alltoall(out.data(), size, MPI_BYTE, in.data(), size, MPI_BYTE, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    double kib = proportional_kib();
    MPI_Allreduce(MPI_IN_PLACE, &kib, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return {"mib", "MiB", kib / ranks / 1024};
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 4) {
        fmt::print(
            stderr,
            "Usage: mpi_bench latency|bandwidth|rate|barrier|allreduce|memory BYTES ITERATIONS\n");
        return 2;
    }
    MPI_Init(&argc, &argv);
    MpiLink link;
    const Plan plan{argv[1], std::stoul(argv[2]), std::stol(argv[3])};
    const Figure figure = plan.test == "allreduce" ? time_allreduce(plan)
                          : plan.test == "memory"  ? measure_memory(link.size(), plan)
                                                   : berth::bench::measure(link, plan);
    if (link.rank() == 0) fmt::print("{{{}}}\n", json_member(figure));
    MPI_Finalize();
    return 0;
}

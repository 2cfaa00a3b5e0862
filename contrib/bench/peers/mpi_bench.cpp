// berth-bench's tests over MPI: mpi_bench TEST BYTES ITERATIONS. It prints the same JSON figure.
#include <mpi.h>

#include <array>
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

}  // namespace

int main(int argc, char** argv) {
    if (argc != 4) {
        fmt::print(stderr, "Usage: mpi_bench latency|bandwidth|rate|barrier BYTES ITERATIONS\n");
        return 2;
    }
    MPI_Init(&argc, &argv);
    MpiLink link;
    const auto figure =
        berth::bench::measure(link, {argv[1], std::stoul(argv[2]), std::stol(argv[3])});
    if (link.rank() == 0) fmt::print("{{{}}}\n", json_member(figure));
    MPI_Finalize();
    return 0;
}

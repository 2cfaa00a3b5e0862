"""An MPI over Berth's provider, against the same program over that MPI's other ways on a node."""

from collections.abc import Callable
from dataclasses import dataclass

from harness import ROOT, Bench, Lab, Measure, Word, lab
from startup_rows import OPEN_MPI_HELLO, built_for_mpich_5
from transport_rows import MEBIBYTE, MPI_BENCH, OPEN_MPI, figure

# Makes a measure from the words that launch a program.
Side = Callable[[list[Word]], Measure]


@dataclass
class Mpi:
    name: str
    settings: list[str]  # For every side.
    peers: dict[str, list[str]]  # Each is told to load nothing that it does not use.

    def compare(
        self, bench: Bench, work: str, unit: str, ranks: int, side: Side, target: float, rounds: int
    ) -> None:
        step: list[Word] = ["env", *self.settings, "srun", "--berth-pmi", "-N1", f"-n{ranks}"]
        peers = {name: (side([*step, *words]), target) for name, words in self.peers.items()}
        ours = side([*step, "--berth-fabric"])
        bench.compare(f"{self.name}, {work}", unit, ours, peers, rounds, more_is_better=target > 1)


UCX = ["OMPI_MCA_pml=ucx", "OMPI_MCA_pml_ucx_tls=any", "OMPI_MCA_pml_ucx_devices=any"]
OPEN_MPI_4 = Mpi(
    "Open MPI",
    [],
    {
        "its own shared memory": OPEN_MPI,
        "UCX": ["env", *UCX, "OMPI_MCA_btl=self", "UCX_TLS=sm,self"],
    },
)
# Open MPI refuses libfabric's shm, which cannot reach another node. MPICH takes it, and uses a
# provider within a node when it is told that no rank is local.
MPICH_5 = Mpi(
    "MPICH 5 with no local ranks",
    ["MPIR_CVAR_NOLOCAL=1"],
    {"libfabric's shm": ["env", "MPIR_CVAR_CH4_NETMOD=ofi", "FI_PROVIDER=shm"]},
)


def test(cluster: Lab, program: Word, name: str, size: int, count: int) -> Side:
    return lambda launch: figure(cluster, name, *launch, program, name, str(size), str(count))


def pair(bench: Bench, cluster: Lab, mpi: Mpi, program: Word) -> None:
    for work, unit, plan, target in [
        ("8-byte latency", "us", ("latency", 8, 500_000), 0.95),
        ("1 MiB, one way", "us", ("latency", MEBIBYTE, 2000), 0.70),
        ("8-byte message rate", "million/s", ("rate", 8, 3_000_000), 1.20),
    ]:
        mpi.compare(bench, work, unit, 2, test(cluster, program, *plan), target, 7)


def fabric(bench: Bench) -> None:
    with lab("--nodes=1", "--cpus=2", "--hfis=0") as cluster:
        pair(bench, cluster, OPEN_MPI_4, MPI_BENCH)
        compiler = ["c++", "-std=c++20", "-DFMT_HEADER_ONLY", f"-I{ROOT}"]
        pair(bench, cluster, MPICH_5, built_for_mpich_5(cluster, "mpi_bench.cpp", *compiler))
    with lab("--nodes=1", "--cpus=64", "--hfis=0") as cluster:
        side = test(cluster, MPI_BENCH, "allreduce", 8, 1000)
        OPEN_MPI_4.compare(bench, "allreduce of 8 bytes, 64 ranks", "us", 64, side, 0.70, 3)


def fabric_crowd(bench: Bench) -> None:
    ranks = 400
    with lab("--nodes=1", f"--cpus={ranks}", "--hfis=0") as cluster:

        def hello(launch: list[Word]) -> Measure:
            return lambda: cluster.milliseconds(*launch, OPEN_MPI_HELLO, expect=f"ranks={ranks}")

        OPEN_MPI_4.compare(bench, f"hello, {ranks} ranks", "ms", ranks, hello, 0.50, 1)


def fabric_memory(bench: Bench) -> None:
    ranks = 400
    with lab("--nodes=1", f"--cpus={ranks}", "--hfis=0") as cluster:
        memory = test(cluster, MPI_BENCH, "memory", 8, 1)
        OPEN_MPI_4.compare(bench, f"memory for each of {ranks} ranks", "MiB", ranks, memory, 1, 1)


GROUPS = {"fabric": fabric, "fabric_crowd": fabric_crowd, "fabric_memory": fabric_memory}

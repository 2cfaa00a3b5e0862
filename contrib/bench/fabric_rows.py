"""Open MPI over Berth's provider, against the same program over its three other ways on a node."""

from collections.abc import Callable

from harness import Bench, Lab, Measure, Word, lab
from startup_rows import OPEN_MPI_HELLO
from transport_rows import MEBIBYTE, MPI_BENCH, OPEN_MPI, figure

# Each is told to load nothing that it does not use. Berth makes all of them yield on shared cores.
PEERS = {
    "its own shared memory": OPEN_MPI,
    "UCX": [
        "env",
        "OMPI_MCA_pml=ucx",
        "OMPI_MCA_btl=self",
        "OMPI_MCA_pml_ucx_tls=any",
        "OMPI_MCA_pml_ucx_devices=any",
        "UCX_TLS=sm,self",
    ],
    "libfabric's shm": [
        "env",
        "OMPI_MCA_pml=cm",
        "OMPI_MCA_mtl=ofi",
        "OMPI_MCA_btl=self",
        "OMPI_MCA_opal_common_ofi_provider_include=shm",
        "FI_PROVIDER=shm",
    ],
}

Side = Callable[[list[Word]], Measure]


def compare(
    bench: Bench, work: str, unit: str, ranks: int, side: Side, target: float, rounds: int
) -> None:
    """`side` makes a measure from the words that launch a program."""
    step: list[Word] = ["srun", "--berth-pmi", "-N1", f"-n{ranks}"]
    peers = {name: (side([*step, *words]), target) for name, words in PEERS.items()}
    bench.compare(work, unit, side([*step, "--berth-fabric"]), peers, rounds, target > 1)


def test(cluster: Lab, name: str, size: int, count: int) -> Side:
    return lambda launch: figure(cluster, name, *launch, MPI_BENCH, name, str(size), str(count))


def fabric(bench: Bench) -> None:
    with lab("--nodes=1", "--cpus=2", "--hfis=0") as cluster:
        for work, unit, side, target in [
            ("8-byte latency", "us", test(cluster, "latency", 8, 500_000), 0.95),
            ("1 MiB, one way", "us", test(cluster, "latency", MEBIBYTE, 2000), 0.70),
            ("8-byte message rate", "million/s", test(cluster, "rate", 8, 3_000_000), 1.20),
        ]:
            compare(bench, f"MPI, {work}", unit, 2, side, target, 7)
    with lab("--nodes=1", "--cpus=64", "--hfis=0") as cluster:
        side = test(cluster, "allreduce", 8, 1000)
        compare(bench, "MPI, allreduce of 8 bytes, 64 ranks", "us", 64, side, 0.70, 3)


def fabric_crowd(bench: Bench) -> None:
    ranks = 400
    with lab("--nodes=1", f"--cpus={ranks}", "--hfis=0") as cluster:

        def hello(launch: list[Word]) -> Measure:
            return lambda: cluster.milliseconds(*launch, OPEN_MPI_HELLO, expect=f"ranks={ranks}")

        compare(bench, f"MPI hello, {ranks} ranks", "ms", ranks, hello, 0.50, 1)
        memory = test(cluster, "memory", 8, 1)
        compare(bench, f"MPI, memory for each of {ranks} ranks", "MiB", ranks, memory, 1.00, 1)


GROUPS = {"fabric": fabric, "fabric_crowd": fabric_crowd}

"""libberth's messages and barrier, against UCX, Open MPI, pthreads and plain libpsm2."""

import json
import re
import statistics
from functools import partial
from operator import sub

from harness import BUILD, PEERS, Bench, BenchError, Lab, Measure, Word, lab

BERTH_BENCH = BUILD / "bin/berth-bench"
MPI_BENCH = PEERS / "mpi_bench"
MEBIBYTE = 1 << 20
KEYS = {
    "latency": "median_us",
    "barrier": "median_us",
    "allreduce": "median_us",
    "memory": "mib",
    "rate": "messages_per_s",
    "bandwidth": "mb_per_s",
}
# Open MPI's own shared memory, which is faster here than its way through UCX.
OPEN_MPI = ["env", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader"]

# Two tasks on one node, each on the CPU that it was bound to. The second is the client, and waits
# until the first listens.
UCX_PAIR = """
export UCX_TLS=sm,self
[ "$SLURM_PROCID" = 0 ] && exec ucx_perftest >/dev/null
until [ -n "$(ss -Hlt 'sport = 13337')" ]; do sleep 0.05; done
exec ucx_perftest 127.0.0.1 -f -v "$@"
"""


def srun(ranks: int) -> list[Word]:
    return ["srun", "--berth-pmi", "-N1", f"-n{ranks}"]


def figure(cluster: Lab, test: str, *command: Word) -> Measure:
    scale = 1e-6 if test == "rate" else 1
    return lambda: scale * float(json.loads(cluster.run(*command))[KEYS[test]])


def berth(cluster: Lab, test: str, size: int, count: int, ranks: int = 2) -> Measure:
    options = [f"--size={size}", f"--iterations={count}", "--json"]
    return figure(cluster, test, *srun(ranks), BERTH_BENCH, test, *options)


def open_mpi(cluster: Lab, test: str, size: int, count: int, ranks: int = 2) -> Measure:
    return figure(cluster, test, *srun(ranks), *OPEN_MPI, MPI_BENCH, test, str(size), str(count))


def ucx(cluster: Lab, test: str, size: int, count: int) -> Measure:
    def measure() -> float:
        name = "tag_lat" if test == "latency" else "tag_bw"
        options = ["-t", name, "-s", str(size), "-n", str(count), "-w", str(count // 10)]
        table = cluster.run(*srun(2), "sh", "-c", UCX_PAIR, "sh", *options)
        _, median, _, mean, *_ = map(float, table.splitlines()[-1].split(","))
        if test == "latency":
            return min(median, mean)
        # Its median here is of the gaps between starts, which says nothing of a window.
        return (size if test == "bandwidth" else 1) / mean

    return measure


def shared_memory(bench: Bench) -> None:
    with lab("--nodes=1", "--cpus=2", "--hfis=0") as cluster:
        latency = (cluster, "latency", 8, 500_000)
        peer = {"ucx_perftest tag_lat": (ucx(*latency), 0.90)}
        bench.compare("Shared memory, 8-byte latency", "us", berth(*latency), peer, 11)
        for work, unit, plan in [
            ("8-byte message rate", "million/s", (cluster, "rate", 8, 3_000_000)),
            ("1 MiB bandwidth", "MB/s", (cluster, "bandwidth", MEBIBYTE, 4000)),
        ]:
            peers = {"ucx_perftest tag_bw": (ucx(*plan), 1.0), "Open MPI": (open_mpi(*plan), 1.0)}
            bench.compare(f"Shared memory, {work}", unit, berth(*plan), peers, 7, True)


def barrier(bench: Bench) -> None:
    ranks, count = 400, 500
    work = f"Barrier, {ranks} ranks"
    # Not --overcommit, with which Slurm gives the whole step one CPU.
    with lab("--nodes=1", f"--cpus={ranks}", "--hfis=0") as cluster:
        ours = berth(cluster, "barrier", 0, count, ranks)
        pthreads = partial(
            figure, cluster, "barrier", PEERS / "pthread_barrier", str(ranks), str(count)
        )
        peers = {"pthread_barrier_wait": pthreads(), "the same, bound": pthreads("bound")}
        bench.compare(work, "us", ours, {name: (peer, 1.25) for name, peer in peers.items()}, 5)
        # Open MPI takes minutes to start at this size.
        theirs = open_mpi(cluster, "barrier", 0, count // 5, ranks)
        bench.compare(work, "us", ours, {"Open MPI": (theirs, 0.25)}, 1)


def count_psm2_instructions(cluster: Lab) -> dict[str, float]:
    """The median count for each function that peers/psm2_cost.c marks."""
    names = [f"counted_{who}_{side}" for who in ("berth", "plain") for side in ("send", "receive")]
    callgrind = ["valgrind", "-q", "--tool=callgrind", "--collect-atstart=no"]
    callgrind += [f"--callgrind-out-file={cluster.folder}/calls.%q{{SLURM_PROCID}}"]
    callgrind += ["--toggle-collect=counted_*", *(f"--dump-after={name}" for name in names)]
    # Both endpoints poll the same devices, and no other thread takes their packets.
    alike = ["env", "PSM2_DEVICES=self,hfi", "PSM2_RCVTHREAD=0"]
    step = ["srun", "--exclusive", "--berth-pmi", "-N2", "-n2", "--hfi-endpoints-per-task=2"]
    cluster.run(*step, *alike, *callgrind, PEERS / "psm2_cost", "41", cluster.folder / "turns")

    counts: dict[str, list[int]] = {name: [] for name in names}
    for dump in cluster.folder.glob("calls.*.*"):
        found = re.search(r"--dump-after=(\w+).*^summary: (\d+)", dump.read_text(), re.S | re.M)
        if not found:
            raise BenchError(f"{dump} holds no count")
        counts[found[1]].append(int(found[2]))
    return {name: statistics.median(found) for name, found in counts.items()}


def psm2(bench: Bench) -> None:
    with lab("--nodes=2", "--cpus=2", "--contexts=4") as cluster:
        counts = count_psm2_instructions(cluster)
    for side in ("send", "receive"):
        ours, plain = counts[f"counted_berth_{side}"], counts[f"counted_plain_{side}"]
        work = f"An 8-byte {side} over PSM2, beyond the {plain:.0f} instructions of plain psm2_mq"
        bench.bound(work, "instructions", partial(sub, ours, plain), 100, 1)


GROUPS = {"shm": shared_memory, "barrier": barrier, "psm2": psm2}

"""How long steps take to start, on real Slurm. Each peer runs in a lab that has no plugin."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import BUILD, PEERS, ROOT, Bench, BenchError, Lab, Word, lab, output_of

OPEN_MPI_HELLO = BUILD / "lab/mpi_allreduce"
OPEN_ENDPOINTS = BUILD / "tests/bin/open_endpoints"
PMIX_EXCHANGE = PEERS / "pmix_exchange"
BERTH_HELLO = BUILD / "bin/berth-hello"
MPICH_5 = Path(os.environ.get("BERTH_CLIENTS", "/var/tmp/berth-clients")) / "mpich5"
# Berth sets this where ranks share cores, as all do in the lab. The peer gets it too.
YIELD = "--export=ALL,OMPI_MCA_mpi_yield_when_idle=1"


@dataclass
class Labs:
    bench: Bench
    berth: Lab
    stock: Lab

    def row(
        self,
        work: str,
        shape: tuple[int, int],
        ours: tuple[Word, ...],
        theirs: tuple[Word, ...],
        peer: str,
        target: float,
        rounds: int,
    ) -> dict[str, float]:
        nodes, each = shape
        ranks = nodes * each
        srun = ("srun", f"-N{nodes}", f"--ntasks-per-node={each}", YIELD)
        expect = "" if ours[-1] == "true" else f"ok ranks={ranks}"
        return self.bench.compare(
            f"{work}, {nodes} x {each}",
            "ms",
            partial(self.berth.milliseconds, *srun, *ours, expect=expect),
            {peer: (partial(self.stock.milliseconds, *srun, *theirs, expect=expect), target)},
            rounds,
        )

    def against_pmix(
        self, work: str, shape: tuple[int, int], program: Word, target: float, rounds: int
    ) -> dict[str, float]:
        ours, theirs = ("--berth-pmi", program), ("--mpi=pmix", program)
        return self.row(work, shape, ours, theirs, "--mpi=pmix", target, rounds)


@contextmanager
def labs(bench: Bench, *options: str) -> Iterator[Labs]:
    with lab(*options) as berth, lab(*options, "--no-plugin") as stock:
        # A node's first step fills Berth's caches, as it would once after each boot.
        nodes = len(berth.run("sinfo", "--noheader", "--Node").splitlines())
        for cluster in (berth, stock):
            cluster.run("srun", f"-N{nodes}", "true")
        # Fails if the plugin lets steps run unmanaged, which would cost less.
        berth.run("srun", f"-N{nodes}", "--berth-pmi", "printenv", "BERTH_GRANT")
        yield Labs(bench, berth, stock)


def plugin(bench: Bench) -> None:
    with labs(bench, "--nodes=4") as pair:
        pair.row("srun true", (4, 4), ("true",), ("true",), "no plugin", 1.05, 41)
        declared = ("--hfi-rails=1", "true")
        pair.row("srun true, declared", (4, 4), declared, ("true",), "no plugin", 1.15, 41)
        with lab("--nodes=4", "--plugin=mode=observe") as observing:
            observing.run("srun", "-N4", "true")
            observed = Labs(bench, observing, pair.stock)
            observed.row("srun true, observed", (4, 4), ("true",), ("true",), "no plugin", 1.05, 41)


def claim(bench: Bench) -> None:
    """Both sides have the plugin. The peer's ranks do not load the hook, and so do not claim."""
    mpirun = ("salloc", "-Q", "-N4", "--ntasks-per-node=4", "mpirun.openmpi", "--bind-to", "none")
    programs = {"psm2_ep_open alone": OPEN_ENDPOINTS, "Open MPI hello": OPEN_MPI_HELLO}
    with lab("--nodes=4") as cluster:
        for work, program in programs.items():
            ours, theirs = (
                partial(cluster.milliseconds, *mpirun, "env", "-u", name, program, expect="ok ")
                for name in ("NOTHING", "LD_LIBRARY_PATH")
            )
            ours()  # It fills the nodes' caches.
            if '"claimed"' not in cluster.command("log", "syslog"):
                raise BenchError("the ranks of an mpirun did not claim")
            bench.added(f"mpirun, {work}, 4 x 4", ours, theirs, 20, 41)


def pmi(bench: Bench) -> None:
    with labs(bench, "--nodes=4", "--hfis=0") as pair:
        pair.against_pmix("PMIx put, fence and get from all", (4, 4), PMIX_EXCHANGE, 0.75, 21)
        pair.against_pmix("Open MPI hello", (4, 4), OPEN_MPI_HELLO, 0.90, 15)
        pair.against_pmix("Open MPI hello", (4, 16), OPEN_MPI_HELLO, 1.00, 5)
        mpich = pair.berth.folder / "mpich_allreduce"
        output_of("mpicc.mpich", "-O2", "-o", mpich, ROOT / "tests/programs/pmi/mpi_client.c")
        ours, theirs = ("--berth-pmi", mpich), ("--mpi=pmi2", mpich)
        pair.row("MPICH hello", (4, 4), ours, theirs, "--mpi=pmi2", 1.00, 15)


def psm2_start(bench: Bench) -> None:
    """The peer's ranks get every variable of another library that Berth gives its own."""
    with labs(bench, "--nodes=16", "--cpus=4") as pair:
        shape = ("-N16", "--ntasks-per-node=4")
        shown = pair.berth.run("srun", *shape, "--berth-pmi", "env")
        prefixes = ("OMPI_MCA_", "PSM2_", "HFI_", "FI_", "UCX_", "HWLOC_", "PMIX_MCA_ptl_")
        given = {line for line in shown.splitlines() if line.startswith(prefixes)}
        over_psm2 = ["env", "OMPI_MCA_pml=cm", "OMPI_MCA_mtl=psm2"]

        def hello_on(cluster: Lab, srun: list[str]) -> float:
            return cluster.milliseconds(*srun, *shape, OPEN_MPI_HELLO, expect="ok ranks=64")

        ours = partial(hello_on, pair.berth, [*over_psm2, "srun", "--berth-pmi"])
        theirs = partial(hello_on, pair.stock, [*over_psm2, *given, "srun", "--mpi=pmix"])
        work = "Open MPI hello over PSM2, 16 x 4"
        bench.compare(work, "ms", ours, {"--mpi=pmix": (theirs, 0.90)}, 5)


def built_for_mpich_5(cluster: Lab, source: str, *compiler: str) -> Path:
    """One of `peers/`, linked with the tests' MPICH 5."""
    output_of(ROOT / "tests/install-conda-clients")
    program = cluster.folder / Path(source).stem
    flags = (f"-I{MPICH_5}/include", f"-L{MPICH_5}/lib", f"-Wl,-rpath,{MPICH_5}/lib", "-lmpi")
    output_of(*compiler, "-O2", "-o", program, ROOT / "contrib/bench/peers" / source, *flags)
    return program


def spawn(bench: Bench) -> None:
    """Debian 12's MPICH cannot spawn."""
    with labs(bench, "--nodes=2", "--hfis=0") as pair:
        program = built_for_mpich_5(pair.berth, "mpi_spawn.c", "cc")

        def took(cluster: Lab, *launcher: Word) -> float:
            shown = cluster.run("salloc", "-Q", "-N2", "-n2", *launcher, "-n", "1", program)
            return float(shown.partition("spawned in ")[2].split()[0])

        ours = partial(took, pair.berth, "srun", "--berth-pmi", "-N1")
        theirs = partial(took, pair.stock, MPICH_5 / "bin/mpiexec")
        bench.compare("One MPI_Comm_spawn", "ms", ours, {"Hydra": (theirs, 1.00)}, 15)


def hello(bench: Bench) -> None:
    ours, theirs = ("--berth-pmi", BERTH_HELLO), ("--mpi=pmix", OPEN_MPI_HELLO)
    with labs(bench, "--nodes=4", "--hfis=0") as pair:
        pair.row("berth-hello with no HFI", (4, 4), ours, theirs, "Open MPI hello", 0.40, 15)


def crowd(bench: Bench) -> None:
    ours, theirs = ("--berth-pmi", BERTH_HELLO), ("--mpi=pmix", OPEN_MPI_HELLO)
    with labs(bench, "--nodes=1", "--cpus=400", "--hfis=0") as pair:
        pair.row("berth-hello with no HFI", (1, 400), ours, theirs, "Open MPI hello", 0.10, 1)


def sizes(bench: Bench) -> None:
    points = []
    with labs(bench, "--nodes=64", "--cpus=4", "--hfis=0") as pair:
        for nodes, target in {1: 1.00, 4: 0.75, 16: 0.85, 32: 0.85, 64: 0.85}.items():
            work = "PMIx put, fence and get from all"
            medians = pair.against_pmix(work, (nodes, 4), PMIX_EXCHANGE, target, 5)
            points.append(f"{4 * nodes} {medians['Berth']} {medians['--mpi=pmix']}")
        if bench.plot:
            data = pair.berth.folder / "sizes"
            data.write_text("\n".join(points) + "\n")
            output_of("gnuplot", "-c", ROOT / "contrib/bench/sizes.gnuplot", data, bench.plot)


GROUPS = {
    group.__name__: group for group in (plugin, claim, pmi, psm2_start, spawn, hello, crowd, sizes)
}

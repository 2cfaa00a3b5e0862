"""Running libberth's test programs in a lab. Each is described at the top of its source, in
tests/programs/runtime/."""

from support.lab import TEST_BIN

CONFORMANCE = TEST_BIN / "conformance"
SCENARIO = TEST_BIN / "scenario"
POSTED = TEST_BIN / "posted"
SERVICE = TEST_BIN / "service"
BESIDE_MPI = TEST_BIN / "beside_mpi"

# Without it, a step ends soon after one of its ranks dies.
SURVIVE = {"BERTH_ON_RANK_DEATH": "continue"}


def srun(nodes, ranks, *words, pmi="--berth-pmi"):
    """The command for a step on whole nodes, with its ranks spread evenly."""
    spread = f"--ntasks-per-node={-(-ranks // nodes)}"
    even = [spread] if ranks % nodes == 0 else ["--distribution=cyclic"]
    return ["srun", "--exclusive", pmi, f"-N{nodes}", f"-n{ranks}", *even, *words]


def verdict(done):
    """The last line of berth-hello or the conformance suite."""
    return done.stdout.splitlines()[-1]

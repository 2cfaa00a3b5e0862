"""Each MPI passes checked traffic over the provider, on each transport but verbs."""

import re

import pytest
from support.fabric import (
    HAS_FAULTS,
    LAUNCHERS,
    MPICHS,
    MPIS,
    ROUTES,
    SECTIONS,
    cases,
    submit,
    traffic,
    transports_in_use,
)
from support.lab import DEADLINE, ROOT, wait_until
from support.pmi import compile_with
from support.steps import said

ACTIVE = ("PENDING", "RUNNING")

# {transport: the sections on which Debian 12's Open MPI fails, over any RDMA network}.
BROKEN = {"shm": ["created-swap", "allocated-swap"], "psm2": ["dynamic-window"]}
BROKEN["tcp"] = BROKEN["psm2"]

# Each MPI under both launchers, and each transport under both families.
IN_EVERY_RUN = {
    ("openmpi4", "srun", "psm2"),
    ("openmpi4", "mpirun", "tcp"),
    ("openmpi5", "srun", "shm"),
    ("openmpi5", "mpirun", "psm2"),
    ("mpich5", "srun", "psm2"),
    ("mpich5", "mpirun", "shm"),
    ("mvapich", "srun", "tcp"),
    ("mvapich", "mpirun", "psm2"),
    ("intel", "srun", "shm"),
    ("intel", "mpirun", "psm2"),
}


def run_traffic(lab, mpi, launcher, shape, sections, env, timeout=DEADLINE):
    """Returns the transports that carried it."""
    release = lab.new_path()
    job = submit(lab, mpi, launcher, shape, traffic(mpi), f"--hold={release}", *sections, env=env)
    wait_until(
        lambda: "holding" in job.output or job.state() not in ACTIVE, lambda: job.output, timeout
    )
    assert "holding" in job.output, job.output
    used = transports_in_use(lab, traffic(mpi))
    release.touch()
    done = job.wait(check=True)
    assert re.findall(r"^ok (\S+)$", done.stdout, re.MULTILINE)[:-1] == sections
    assert said(done) == []
    return used


@pytest.mark.parametrize(
    ("mpi", "launcher", "transport"), cases(MPIS, LAUNCHERS, ROUTES, in_every_run=IN_EVERY_RUN)
)
def test_every_byte_arrives(lab, mpi, launcher, transport):
    shape, env = ROUTES[transport]
    expected = {"shm", transport}
    # With no threads an MPI takes other paths, so one launcher goes without.
    sections = [name for name in SECTIONS if name != "threads" or launcher == "srun"]
    if mpi == "openmpi4" and HAS_FAULTS:
        sections = [name for name in sections if name not in BROKEN[transport]]
    # These keep their own shared memory within a node, unless told that no rank is local.
    if mpi in MPICHS:
        expected = {transport}
        if transport == "shm":
            env = {"MPIR_CVAR_NOLOCAL": "1"}
    assert run_traffic(lab, mpi, launcher, shape, sections, env) == expected


@pytest.mark.extra
@pytest.mark.xfail(
    HAS_FAULTS,
    strict=True,
    reason="before 4.1.5, Open MPI's osc/rdma crashes in a swap within one node, "
    "and waits for its own lock in a dynamic window between nodes",
)
@pytest.mark.parametrize("transport", ["shm", "psm2"])
def test_debians_open_mpi_swaps_and_uses_dynamic_windows(lab, transport):
    shape, env = ROUTES[transport]
    timeout = 30 if HAS_FAULTS else DEADLINE
    assert transport in run_traffic(lab, "openmpi4", "srun", shape, BROKEN[transport], env, timeout)


@pytest.mark.extra
@pytest.mark.parametrize("transport", ["shm", "psm2"])
def test_the_manuals_way_round_those_faults_works(lab, transport):
    env = {"OMPI_MCA_osc": "sm,pt2pt"} if HAS_FAULTS else {}
    shape, _ = ROUTES[transport]
    sections = [*BROKEN["psm2"], *BROKEN["shm"]]
    assert transport in run_traffic(lab, "openmpi4", "srun", shape, sections, env)


def test_intel_mpi_starts_on_ranks_that_are_spread_unevenly(lab):
    program = ["sh", "-c", 'echo "$SLURM_STEP_TASKS_PER_NODE"; exec "$0" order', traffic("intel")]
    done = submit(lab, "intel", "srun", ("-N2", "-n9"), *program).wait(check=True)
    assert "8,1\n" in done.stdout and "ok ranks=9" in done.stdout


@pytest.mark.parametrize(
    ("mpi", "transport"),
    cases(["openmpi4", "openmpi5"], ["psm2", "tcp"], in_every_run={("openmpi4", "tcp")}),
)
def test_ranks_go_on_after_those_of_another_node_have_finalized(lab, mpi, transport):
    shape, env = ROUTES[transport]
    program = compile_with(mpi, ROOT / "tests/programs/fabric/early_finalize.c")
    release = lab.new_path()
    # Slurm's default fence has the same effect as this setting.
    env = env | {"OMPI_MCA_async_mpi_finalize": 1}
    job = lab.start("srun", "--berth-fabric", "--mpi=pmix", *shape, program, release, env=env)
    job.wait_for_output("finalized", 2)
    release.touch()
    done = job.wait(check=True)
    assert done.stdout.count("finalized") == 4
    assert said(done) == []

"""Each MPI passes checked traffic over the provider, on each transport but verbs."""

import re

import pytest
from support.fabric import LAUNCHERS, MPIS, ROUTES, TRAFFIC_SOURCE, cases, submit, traffic, transports_in_use
from support.lab import wait_until
from support.pmi import system_release
from support.steps import said

SECTIONS = re.findall(r'^ +\{"([a-z-]+)", \w+, [01]\},$', TRAFFIC_SOURCE.read_text(), re.MULTILINE)
SWAPS = ["created-swap", "allocated-swap"]
ACTIVE = ("PENDING", "RUNNING")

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


def run_traffic(lab, mpi, launcher, shape, sections, env):
    """Returns the transports that carried it."""
    release = lab.new_path()
    job = submit(lab, mpi, launcher, shape, traffic(mpi), f"--hold={release}", *sections, env=env)
    wait_until(lambda: "holding" in job.output or job.state() not in ACTIVE, lambda: job.output)
    assert "holding" in job.output, job.output
    used = transports_in_use(lab, traffic(mpi))
    release.touch()
    done = job.wait(check=True)
    assert re.findall(r"^ok (\S+)$", done.stdout, re.MULTILINE)[:-1] == sections
    assert said(done) == []
    return used


@pytest.mark.parametrize(("mpi", "launcher", "transport"), cases(MPIS, LAUNCHERS, ROUTES, in_every_run=IN_EVERY_RUN))
def test_every_byte_arrives(lab, mpi, launcher, transport):
    shape, env = ROUTES[transport]
    expected = {"shm", transport}
    # With no threads an MPI takes other paths, so one launcher goes without.
    sections = [name for name in SECTIONS if name != "threads" or launcher == "srun"]
    if mpi == "openmpi4" and transport == "shm":
        sections = [name for name in sections if name not in SWAPS]
    # These keep their own shared memory within a node, unless told that no rank is local.
    if mpi in ("mpich5", "mvapich"):
        expected = {transport}
        if transport == "shm":
            env = {"MPIR_CVAR_NOLOCAL": "1"}
    assert run_traffic(lab, mpi, launcher, shape, sections, env) == expected


@pytest.mark.xfail(
    system_release("ompi-c") < (4, 1, 5),
    strict=True,
    reason="Open MPI before 4.1.5 crashes in MPI_Compare_and_swap on one node, without Berth too",
)
def test_debians_open_mpi_compares_and_swaps_within_one_node(lab):
    assert run_traffic(lab, "openmpi4", "srun", ROUTES["shm"][0], SWAPS, {}) == {"shm"}

"""65 ranks on 9 nodes pass, a rank that is held back is named, and one that dies ends its job."""

import re

import pytest
from support.fabric import LAUNCHERS, MPIS, ROUTES, cases, submit, traffic
from support.lab import wait_until
from support.stacks import await_ranks, late_rank, signal
from support.steps import said

JOB = ("-N9", "-n65")
TIMEOUT = 280


@pytest.fixture(scope="module")
def module_lab(start_module_lab):
    return start_module_lab(nodes=9, cpus=8, contexts=8)


@pytest.mark.parametrize(
    ("mpi", "launcher"), cases(MPIS, LAUNCHERS, in_every_run={("openmpi4", "srun")})
)
def test_65_ranks_pass_checked_collectives(lab, mpi, launcher):
    env = {"BERTH_TRANSPORTS": "shm,psm2", "BERTH_STALL_SECONDS": "0"}
    job = submit(lab, mpi, launcher, JOB, traffic(mpi), "--small", "collectives", env=env)
    done = job.wait(TIMEOUT, check=True)
    assert "ok ranks=65" in done.stdout
    assert said(done) == []


@pytest.mark.parametrize(
    ("mpi", "launcher", "late"),
    [
        ("intel", "mpirun", 41),
        pytest.param("openmpi4", "srun", 0, marks=pytest.mark.extra),
        pytest.param("openmpi5", "mpirun", 64, marks=pytest.mark.extra),
        pytest.param("mpich5", "mpirun", 2, marks=pytest.mark.extra),
        pytest.param("mvapich", "srun", 33, marks=pytest.mark.extra),
    ],
)
def test_the_one_of_65_ranks_that_is_held_back_is_named_in_a_few_lines(lab, mpi, launcher, late):
    job = submit(lab, mpi, launcher, JOB, late_rank(mpi), late, env={"BERTH_STALL_SECONDS": "8"})
    places = await_ranks(job, 65, timeout=TIMEOUT)
    assert {place.node for place in places.values()} == set(lab.nodes)
    verdict = f"Not communicating: rank {late} on {places[late].node}."
    wait_until(lambda: verdict in job.output.rpartition("\nready ")[2], lambda: job.output)
    signal(lab, places[late])
    done = job.wait(check=True)
    assert "ok ranks=65" in done.stdout
    # A slow start is a stall too, and has reports of its own.
    lines = re.findall(r"^berth: .*", done.stdout.rpartition("\nready ")[2], re.MULTILINE)
    (report, *_) = (line for line in lines if line.endswith(verdict))
    assert re.match(r"berth: rank \d+ on n\d and \d+ others have waited \d+ s\. ", report)
    assert len(lines) <= 8, lines


@pytest.mark.parametrize(
    ("mpi", "launcher", "transport"),
    cases(
        MPIS,
        LAUNCHERS,
        ROUTES,
        in_every_run={("openmpi4", "srun", "psm2"), ("mpich5", "mpirun", "tcp")},
    ),
)
def test_a_rank_that_is_killed_ends_its_job(lab, mpi, launcher, transport):
    shape, env = ROUTES[transport]
    job = submit(lab, mpi, launcher, shape, late_rank(mpi), 3, env=env)
    signal(lab, await_ranks(job, 4)[3], "KILL")
    done = job.wait()
    assert done.returncode != 0
    assert "ok ranks" not in done.stdout
    wait_until(lambda: not any(lab.contexts(node) for node in lab.nodes[:2]))

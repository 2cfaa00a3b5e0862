"""Unmodified Open MPI in the lab, without Berth."""

import pytest
from support.lab import MPI_ALLREDUCE, wait_until


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(nodes=2, contexts=[6, 20], plugin=None)


def test_open_mpi_takes_the_psm2_path_under_srun_with_no_settings(lab):
    release = lab.new_path()
    job = lab.start(
        "srun", "-N2", "--ntasks-per-node=8", "--export=NONE", "--mpi=pmix", MPI_ALLREDUCE, release
    )
    job.wait_for_output("ok ranks=16 sum=136")
    assert [lab.contexts("n0"), lab.contexts("n1")] == [6, 8]
    release.touch()
    assert job.wait(check=True).stderr == ""
    wait_until(lambda: lab.contexts("n0") == lab.contexts("n1") == 0)


def test_a_batch_job_runs_mpirun(lab):
    done = lab.sbatch(f"mpirun --mca pml cm --mca mtl psm2 {MPI_ALLREDUCE}", "-N2", "-n4")
    assert done.stdout == "ok ranks=4 sum=10\n"


EXCHANGE = """
import random
from mpi4py import MPI
world = MPI.COMM_WORLD
ahead, behind = ((world.rank + step) % world.size for step in (1, -1))
for size in (0, 1, 9, 63, 8191, 65537, 2**20 + 3, 2**23):
    received = bytearray(size)
    world.Sendrecv(random.Random(world.rank).randbytes(size), ahead, recvbuf=received)
    assert received == random.Random(behind).randbytes(size), size
    world.Barrier()
if world.rank == 0:
    print("ok", world.size)
"""


@pytest.mark.parametrize("cap", [4, 1], ids=["private contexts", "a shared context"])
def test_messages_of_any_size_arrive_whole(lab, cap):
    srun = ["srun", "-N2", "-n4", "--distribution=cyclic", "--mpi=pmix"]
    env = {"PSM2_MAX_CONTEXTS_PER_JOB": cap, "OMPI_MCA_pml": "cm"}
    assert lab.run(*srun, "/usr/bin/python3", "-c", EXCHANGE, env=env).stdout == "ok 4\n"


def test_without_hfis_open_mpi_runs_over_tcp_and_shared_memory(start_lab):
    lab = start_lab(hfis=0, plugin=None)
    done = lab.run("srun", "-N2", "-n4", "--mpi=pmix", MPI_ALLREDUCE)
    assert (done.stdout, done.stderr) == ("ok ranks=4 sum=10\n", "")


@pytest.mark.parametrize("rounds", [2, pytest.param(50, marks=pytest.mark.soak)])
def test_contexts_serve_a_new_job_after_their_holders_die_in_mid_message(lab, rounds):
    flood = """
from mpi4py import MPI
data = bytearray(2**20)
for turn in range(10**9):
    MPI.COMM_WORLD.Sendrecv_replace(data, 1 - MPI.COMM_WORLD.rank)
    if turn == 1:
        print("flooding", flush=True)
"""
    for _ in range(rounds):
        job = lab.start("srun", "-N2", "--mpi=pmix", "/usr/bin/python3", "-c", flood)
        job.wait_for_output("flooding", 2)
        lab.run("scancel", "--signal=KILL", "--me")
        job.wait()
    assert lab.run("srun", "-N2", "--mpi=pmix", MPI_ALLREDUCE).stdout == "ok ranks=2 sum=3\n"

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

"""Jobs under `MpiDefault=pmix`, on stock Slurm and with `pmi=berth`. What runs on the first must
run on the second, and print the same."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.lab import ALLREDUCE_SOURCE, MPI_ALLREDUCE
from support.pmi import PMIX, compile_with

TWO, FOUR = "srun -N2 -n2 --ntasks-per-node=1", "srun -N2 -n4"
EXCHANGE = f"{PMIX} init put:k:100 collect check:k:100 fence"
# Each is the body of a batch script on two nodes of four tasks. $MPI is an Open MPI program.
JOBS = {
    "cyclic": f"{FOUR} -m cyclic $MPI",
    "arbitrary": "srun -n3 -m arbitrary -w n1,n0,n1 $MPI",
    "overcommitted": "srun -N2 -n10 --overcommit $MPI",
    "one rank": "srun -N1 -n1 $MPI",
    "no launcher": "$MPI",
    "several programs": f"echo 0-3 $MPI >four.conf; {FOUR} --multi-prog four.conf",
    "heterogeneous": "srun -N1 -n2 -wn0 $MPI : -N1 -n1 -wn1 $MPI",
    "no environment": f"{FOUR} --export=NONE {EXCHANGE}",
    "wrapper that goes on": f"{FOUR} sh -c '$MPI; true'",
    # Beside a rank that is still closing its first run, OpenPMIx may fail the second's fence.
    "twice in each task": f"{TWO} sh -c '{EXCHANGE} && {EXCHANGE}'",
    "one rank calls PMIx": f"{FOUR} sh -c '[ $SLURM_PROCID != 1 ] || {PMIX} init'",
    "does not finalize": f"srun -N1 -n1 {PMIX} init fence exit:0",
    "side by side": f"{FOUR} --exact $MPI & {FOUR} --exact $MPI && wait $!",
    "no PMI": f"{FOUR} --mpi=none sh -c 'echo ${{PMIX_RANK-none}} ${{PMI_RANK-none}}'",
    "mpirun": "mpirun.openmpi --bind-to none -n 8 $MPI",
    "mpirun in a task": "srun -N1 -n1 mpirun.openmpi --bind-to none -H localhost -n 1 hostname",
    "srun in a task": f"srun -N1 -n1 --overlap {FOUR} --overlap {EXCHANGE}",
    "mpi4py": f"{FOUR} /usr/bin/python3 -c 'from mpi4py import MPI; MPI.COMM_WORLD.barrier()'",
    "MPICH 5": f"{FOUR} --mpi=pmi2 $MPICH_5",
    "Open MPI 5": f"{FOUR} $OPEN_MPI_5",
}


@pytest.fixture(scope="module")
def labs(start_module_lab):
    site = {"nodes": 2, "cpus": 4, "conf": ["MpiDefault=pmix"]}
    return start_module_lab(**site, plugin=None), start_module_lab(**site, plugin="pmi=berth")


@pytest.fixture(scope="module")
def programs():
    others = {"OPEN_MPI_5": "openmpi5", "MPICH_5": "mpich5"}
    built = {name: compile_with(mpi, ALLREDUCE_SOURCE) for name, mpi in others.items()}
    return {"MPI": MPI_ALLREDUCE, **built}


@pytest.mark.parametrize("name", JOBS)
def test_a_job_that_runs_on_slurms_server_runs_on_berths(labs, programs, name):
    def lines(lab):
        job = ("salloc", "-Q", "-N2", "--ntasks-per-node=4", "bash", "-c", JOBS[name])
        return sorted(lab.run(*job, env=programs).stdout.splitlines())

    with ThreadPoolExecutor() as pool:
        stock, berth = pool.map(lines, labs)
    assert berth == stock

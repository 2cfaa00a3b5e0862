"""Other people's programs run over the provider, and so do spawned ranks."""

import pytest
from support.fabric import (
    MPI4PY_TRAFFIC,
    MPICHS,
    MPIS,
    ROUTES,
    cases,
    intact_sizes,
    loaded_late,
    netpipe,
    submit,
)
from support.hpcc import assert_hpcc_passes
from support.pmi import mpi_client
from support.steps import said

SRUN = ("srun", "--berth-fabric")


def over(transport):
    """The command for four ranks, and variables that leave them no other way between nodes."""
    shape, _ = ROUTES[transport]
    return [*SRUN, *shape], {"BERTH_TRANSPORTS": ",".join({"shm", transport})}


@pytest.mark.parametrize(("transport",), cases(ROUTES, in_every_run={("psm2",)}))
def test_hpcc_passes(lab, transport):
    srun, env = over(transport)
    assert said(assert_hpcc_passes(lab, srun, rows=2, columns=2, env=env)) == []


@pytest.mark.parametrize(("transport",), cases(ROUTES, in_every_run={("shm",)}))
def test_netpipe_finds_every_byte_intact(lab, transport):
    nodes = "-N1" if transport == "shm" else "-N2"
    words = netpipe(lab, 1 << 20)
    done = lab.run(*SRUN, nodes, "-n2", *words, env={"BERTH_TRANSPORTS": transport})
    assert intact_sizes(done) >= 30
    assert said(done) == []


@pytest.mark.parametrize(("transport",), cases(ROUTES, in_every_run={("tcp",)}))
def test_mpi4py_passes_objects_between_threads_and_accumulates(lab, transport):
    srun, env = over(transport)
    done = lab.run(*srun, *MPI4PY_TRAFFIC, env=env)
    assert done.stdout == "[10, 10, 10, 10]\n"
    assert said(done) == []


def test_intel_mpi_has_shared_windows_when_python_loads_it(lab):
    shape, _ = ROUTES["shm"]
    job = submit(lab, "intel", "srun", shape, *loaded_late("intel"), "--small", "shared-window")
    done = job.wait(check=True)
    assert (done.stdout, said(done)) == ("ok shared-window\nok ranks=4\n", [])


def test_an_mpich_without_libfabric_is_explained_when_python_loads_it(lab):
    done = lab.run(*SRUN, "-n2", *loaded_late("mpich4"), "order", check=False)
    assert "its MPICH was built without libfabric" in done.stderr


@pytest.mark.parametrize(
    ("mpi", "node"),
    cases(
        ["openmpi4", "openmpi5", "mpich5", "mvapich"],
        ["n0", "n1"],
        in_every_run={("openmpi4", "n1"), ("mpich5", "n0")},
    ),
)
def test_ranks_talk_to_those_that_they_spawn(lab, mpi, node):
    job = ["salloc", "-Q", "--berth-fabric", "-N2", "--ntasks-per-node=4"]
    done = lab.run(*job, "srun", "-N1", "-n2", "-wn0", mpi_client(mpi), "spawn", node, "2")
    assert "parent ranks=2 others=2\n" in done.stdout
    assert "children ranks=2 others=2\n" in done.stdout
    assert done.stdout.count(f"app=0 on {node}: ") == 2
    assert all("by slow TCP" in line for line in said(done))


@pytest.mark.parametrize("mpi", ["openmpi4", pytest.param("mpich5", marks=pytest.mark.extra)])
def test_each_of_several_spawns_in_a_row_works(lab, mpi):
    job = ["salloc", "-Q", "--berth-fabric", "-N2", "--ntasks-per-node=2"]
    done = lab.run(
        *job,
        "srun",
        "-N2",
        "-n2",
        "--ntasks-per-node=1",
        mpi_client(mpi),
        "respawn",
        "n1",
        "1",
        "3",
    )
    assert done.stdout.count("parent ranks=2 others=1\n") == 3
    assert all("by slow TCP" in line for line in said(done))


HYDRA_ASSERTS = pytest.mark.xfail(
    strict=True,
    reason="the Hydra of MPICH 5.0 and MVAPICH 4.1 asserts in such a spawn, without Berth too",
)


@pytest.mark.extra
@pytest.mark.parametrize(
    "mpi", [pytest.param(mpi, marks=HYDRA_ASSERTS) if mpi in MPICHS else mpi for mpi in MPIS]
)
def test_ranks_spawn_under_their_own_mpirun(lab, mpi):
    shape, _ = ROUTES["psm2"]
    job = submit(lab, mpi, "mpirun", shape, "-n", 1, mpi_client(mpi), "spawn", "any", 3)
    done = job.wait(check=True)
    assert "parent ranks=1 others=3\n" in done.stdout
    assert "children ranks=3 others=1\n" in done.stdout
    assert all("by slow TCP" in line for line in said(done))

"""--berth-fabric reaches each launcher's ranks, and the user hears when an MPI does not take it.

tests/cluster/fabric/ has the traffic.
"""

import shutil

import pytest
from support import intel
from support.lab import ALLREDUCE_SOURCE, BIN, BUILD, MPI_ALLREDUCE, UNBOUND
from support.pmi import compile_with, conda_prefix
from support.steps import claimed, environments, granted, said

FOUR = ("--berth-fabric", "-N2", "--ntasks-per-node=2")
PASSED = "ok ranks=4 sum=10"
NOT_USED = "did not use the provider of --berth-fabric"


def test_a_bare_srun_is_one_world_on_one_context_for_each_rank(lab):
    release = lab.new_path()
    step = lab.start("srun", *FOUR, MPI_ALLREDUCE, release, env={"OMPI_MCA_pml": "ob1"})
    step.wait_for_output(PASSED)
    assert [lab.contexts(node) for node in lab.nodes] == [2, 2]
    assert [granted(lab, node) for node in lab.nodes] == [2, 2]
    release.touch()
    (line,) = said(step.wait(check=True))
    assert "--berth-fabric overrides your OMPI_MCA_pml=ob1" in line


@pytest.mark.parametrize("mpi", ["openmpi4", "openmpi5", "mpich5", "intel"])
def test_an_mpiruns_nodes_have_one_key_and_so_use_psm2(lab, mpi):
    env, setup = {**UNBOUND, "BERTH_TRANSPORTS": "shm,psm2"}, ""
    mpirun = "mpirun.openmpi" if mpi == "openmpi4" else f"{conda_prefix(mpi)}/bin/mpiexec"
    if mpi == "intel":
        # Its set-up comes after Berth's, as in a job's script.
        own = intel.environment()
        env |= {name: own[name] for name in ("PATH", "I_MPI_ROOT", "I_MPI_PIN")}
        setup = f"export FI_PROVIDER_PATH={own['FI_PROVIDER_PATH']}"
    release = lab.new_path()
    program = compile_with(mpi, ALLREDUCE_SOURCE)
    job = lab.submit(f"{setup}\n{mpirun} {program} {release}", *FOUR, env=env)
    job.wait_for_output(PASSED)
    assert [claimed(lab, node) for node in lab.nodes] == [[2], [2]]
    release.touch()
    assert said(job.wait(check=True)) == []


@pytest.mark.parametrize("launcher", [("srun", *FOUR), ("salloc", "-Q", *FOUR, "mpiexec.hydra")])
def test_an_mpich_without_libfabric_runs_and_gets_one_line(lab, launcher):
    done = lab.run(*launcher, compile_with("mpich4", ALLREDUCE_SOURCE))
    assert PASSED in done.stdout
    (line,) = said(done)
    assert NOT_USED in line and "ch4:ucx" in line


def test_each_mpirun_that_goes_round_the_provider_gets_one_line_whether_it_runs_or_aborts(lab):
    mpirun = "mpirun.openmpi --bind-to none"
    script = f"""
        hostname
        {mpirun} hostname
        {mpirun} --mca pml ob1 --mca btl self,tcp,vader {MPI_ALLREDUCE}
        {mpirun} --mca pml missing {MPI_ALLREDUCE} || echo aborted
    """
    done = lab.sbatch(script, *FOUR)
    assert PASSED in done.stdout and "aborted" in done.stdout
    ran, aborted = said(done)
    assert NOT_USED in ran and "OMPI_MCA_pml=ob1 was set" in ran
    assert NOT_USED in aborted and "OMPI_MCA_pml=missing was set" in aborted


def test_a_step_with_no_mpi_hears_nothing_and_an_inner_one_can_take_the_option_back(lab):
    own = {"FI_PROVIDER": "tcp", "FI_PROVIDER_PATH": "/own", "SLURM_BERTH_FABRIC": "yes"}
    assert said(lab.run("srun", "-N2", "hostname", env=own)) == []
    (task,) = environments(lab, "salloc", "-Q", "srun", "--berth-fabric=no", env=own)
    assert task["FI_PROVIDER"] == "tcp" and "fabric" not in task["FI_PROVIDER_PATH"]
    assert not {"OMPI_MCA_pml", "MPIR_CVAR_CH4_NETMOD", "LD_PRELOAD"} & task.keys()


def test_a_step_that_is_not_managed_runs_on_its_usual_transport_and_is_told(lab):
    done = lab.run("srun", *FOUR, "--berth=off", MPI_ALLREDUCE)
    assert PASSED in done.stdout
    (line,) = said(done)
    assert "--berth-fabric has no effect under --berth=off" in line


def test_a_node_without_the_providers_file_says_so(start_lab, shared_folder):
    shutil.copytree(BIN, shared_folder / "bin", symlinks=True)
    shutil.copytree(
        BUILD / "lib", shared_folder / "lib", symlinks=True, ignore=shutil.ignore_patterns("berth")
    )
    lab = start_lab(nodes=1, prefix=shared_folder)
    done = lab.run("srun", "--berth-fabric", "-n2", MPI_ALLREDUCE, check=False)
    assert done.returncode != 0
    (line,) = said(done)
    assert "MPI cannot start under --berth-fabric on n0, where libberth-fi.so is not in" in line
    assert "no MPI can start" in lab.on("n0", "berth", "doctor", check=False).stdout

"""--berth-fabric reaches each launcher's ranks, and the user hears when an MPI does not take it.

tests/cluster/fabric/ has the traffic.
"""

import shutil

import pytest
from support import fabric, intel
from support.lab import ALLREDUCE_SOURCE, BIN, BUILD, MPI_ALLREDUCE, UNBOUND
from support.pmi import compile_with, mpi_client, mpirun_of
from support.steps import claimed, environments, granted, said, wait_until_clean

FOUR = ("--berth-fabric", "-N2", "--ntasks-per-node=2", "--exclusive")
PASSED = "ok ranks=4 sum=10"
NOT_USED = "did not use the provider of --berth-fabric"
STOPS_WITHOUT_ARGUMENTS = """
#include <mpi.h>
int main(int argc, char** argv) { return argc < 2 ? 2 : MPI_Init(&argc, &argv) || MPI_Finalize(); }
"""
SHOWS_ITS_RMA = """
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(void) {
    const char* value = getenv("MPIR_CVAR_CH4_OFI_ENABLE_RMA");
    int has_started = 0;
    return fputs(value ? value : "unset", stdout) < 0 || MPI_Initialized(&has_started);
}
"""
CAN_CALL_BSEND_INIT = """
#include <mpi.h>
int main(int argc, char** argv) {
    MPI_Request request;
    MPI_Init(&argc, &argv);
    if (argc > 1) MPI_Bsend_init(&argc, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
    return MPI_Finalize();
}
"""
# Each alone fails a job over the provider.
OPEN_MPIS_TUNINGS = {
    "OMPI_MCA_mtl_ofi_data_progress": "auto",
    "OMPI_MCA_btl_ofi_progress_mode": "auto",
    "OMPI_MCA_mtl_ofi_enable_sep": "1",
    "OMPI_MCA_mtl_ofi_thread_grouping": "1",
    "OMPI_MCA_mtl_ofi_tag_mode": "ofi_tag_1",
    "OMPI_MCA_btl_ofi_mode": "1",
}


def test_a_bare_srun_is_one_world_on_one_context_for_each_rank(lab):
    release = lab.new_path()
    step = lab.start("srun", *FOUR, MPI_ALLREDUCE, release, env={"OMPI_MCA_pml": "ob1"})
    step.wait_for_output(PASSED)
    assert [lab.contexts(node) for node in lab.nodes] == [2, 2]
    assert [granted(lab, node) for node in lab.nodes] == [2, 2]
    release.touch()
    (line,) = said(step.wait(check=True))
    assert "--berth-fabric overrides your OMPI_MCA_pml=ob1" in line


def test_ranks_share_the_contexts_of_a_small_nodes_grant_and_take_none_on_one_node(lab):
    for nodes, contexts in ((2, 3), (1, 0)):
        release = lab.new_path()
        shape = (f"-N{nodes}", "-wn0", "--ntasks-per-node=8")
        step = lab.start("srun", "--berth-fabric", *shape, MPI_ALLREDUCE, release)
        step.wait_for_output(f"ok ranks={8 * nodes} ")
        assert lab.contexts("n0") == granted(lab, "n0") == contexts
        release.touch()
        shared = ["berth: n0: 8 ranks share 3 contexts, up to 3 on each."]
        assert said(step.wait(check=True)) == (shared if contexts else [])
        wait_until_clean(lab)


@pytest.mark.parametrize(
    ("mpi", "allocator"),
    fabric.cases(
        fabric.MPIS,
        ["sbatch", "salloc"],
        in_every_run={("openmpi4", "sbatch"), ("openmpi5", "salloc"), ("intel", "salloc")},
    ),
)
def test_an_mpiruns_nodes_have_one_key_and_use_psm2_within_their_claims(lab, mpi, allocator):
    env, setup = {**UNBOUND, "BERTH_TRANSPORTS": "shm,psm2"}, ""
    if mpi == "intel":
        # Its set-up comes after Berth's, as in a job's script.
        own = intel.environment()
        env |= {name: own[name] for name in ("PATH", "I_MPI_ROOT", "I_MPI_PIN")}
        setup = f"export FI_PROVIDER_PATH={own['FI_PROVIDER_PATH']}"
    release = lab.new_path()
    script = f"{setup}\n{mpirun_of(mpi)} {compile_with(mpi, ALLREDUCE_SOURCE)} {release}"
    # A quarter of n0's cores, and so one of its six contexts.
    shape = ("--berth-fabric", "-N2", "--ntasks-per-node=4")
    if allocator == "sbatch":
        job = lab.submit(script, *shape, env=env)
    else:
        job = lab.start("salloc", "-Q", *shape, "bash", "-c", script, env=env)
    job.wait_for_output("ok ranks=8 sum=36")
    assert [claimed(lab, node) for node in lab.nodes] == [[1], [4]]
    assert [lab.contexts(node) for node in lab.nodes] == [1, 4]
    release.touch()
    assert said(job.wait(check=True)) == []


@pytest.mark.parametrize("launcher", [("srun", *FOUR), ("salloc", "-Q", *FOUR, "mpiexec.hydra")])
def test_an_mpich_without_libfabric_runs_and_gets_one_line(lab, launcher):
    # Any other program may meet this MPICH's own hang in MPI_Finalize.
    done = lab.run(*launcher, mpi_client("mpich4"), "hello")
    assert "ok ranks=4 nodes=2" in done.stdout
    (line,) = said(done)
    assert NOT_USED in line and "ch4:ucx" in line


@pytest.mark.parametrize(
    ("mpi", "tunings"),
    [
        ("openmpi5", OPEN_MPIS_TUNINGS),
        ("mpich5", {"MPIR_CVAR_CH4_OFI_ENABLE_DATA_AUTO_PROGRESS": "1"}),
        ("mvapich", {"MVP_CH4_OFI_ENABLE_DATA_AUTO_PROGRESS": "1"}),
    ],
)
def test_tunings_for_another_provider_are_overridden_and_named(lab, mpi, tunings):
    program = (fabric.traffic(mpi), "--small", "synchronous", "operators")
    done = lab.run("srun", *FOUR, *program, env=tunings)
    assert "ok ranks=4" in done.stdout
    (line,) = said(done)
    assert all(f"{name}={value}" in line for name, value in tunings.items())


def test_such_a_tuning_loses_in_a_file_and_is_named_on_mpiruns_command_line(lab):
    file = lab.write("mca-params.conf", "mtl_ofi_data_progress = auto\n")
    mpirun = "mpirun.openmpi --bind-to none"
    script = f"""
        {mpirun} --mca mca_base_param_files {file} {MPI_ALLREDUCE}
        {mpirun} --mca mtl_ofi_data_progress auto {MPI_ALLREDUCE} || true
    """
    done = lab.sbatch(script, *FOUR)
    assert PASSED in done.stdout
    (line,) = said(done)
    assert "can make MPI fail" in line and "OMPI_MCA_mtl_ofi_data_progress=auto was set" in line


def test_a_tuning_that_a_wrapper_sets_is_blamed_for_a_failed_mpi_init(lab):
    tuning = "MVP_CH4_OFI_ENABLE_DATA_AUTO_PROGRESS=1"
    program = compile_with("mvapich", ALLREDUCE_SOURCE)
    (line,) = said(lab.run("srun", "--berth-fabric", "-n1", "env", tuning, program, check=False))
    assert f"{tuning} was set" in line


def test_each_mpirun_that_goes_round_the_provider_gets_one_line_whether_it_runs_or_aborts(lab):
    mpirun = "mpirun.openmpi --bind-to none"
    script = f"""
        hostname
        {mpirun} hostname
        {mpirun} --mca pml ob1 --mca btl self,tcp,vader {MPI_ALLREDUCE}
        {mpirun} --mca pml ob1 --mca btl self,tcp,vader,ofi {MPI_ALLREDUCE}
        {mpirun} --mca pml missing --mca btl self {MPI_ALLREDUCE} || echo aborted
    """
    done = lab.sbatch(script, *FOUR)
    assert PASSED in done.stdout and "aborted" in done.stdout
    ran, opened, aborted = said(done)
    assert NOT_USED in ran and "OMPI_MCA_pml=ob1 was set" in ran
    assert "may have gone round the provider" in opened and "OMPI_MCA_pml=ob1 was set" in opened
    assert NOT_USED in aborted and "OMPI_MCA_pml=missing was set" in aborted


def test_a_failed_mpi_init_gets_a_line_and_a_program_that_stops_before_it_none(lab):
    source = lab.write("stops.c", STOPS_WITHOUT_ARGUMENTS)
    one = ("srun", "--berth-fabric", "-n1", "env", "FI_PROVIDER=missing", "OMPI_MCA_pml=ucx")
    program = compile_with("mpich5", source)
    stopped = lab.run(*one, program, check=False)
    assert (stopped.returncode, said(stopped)) == (2, [])
    (line,) = said(lab.run(*one, program, "go", check=False))
    assert NOT_USED in line and "FI_PROVIDER=missing was set" in line


def test_the_line_reaches_srun_though_an_abort_kills_the_step(lab):
    done = lab.run("srun", *FOUR, "env", "FI_PROVIDER=missing", MPI_ALLREDUCE, check=False)
    assert "aborted the step" in done.stderr and "FI_PROVIDER=missing was set" in done.stderr


def test_only_open_mpis_users_are_warned_of_persistent_buffered_sends(lab):
    source = lab.write("bsend.c", CAN_CALL_BSEND_INIT)
    for flags in ((), ("-no-pie",)):
        (line,) = said(lab.run("srun", *FOUR, compile_with("openmpi4", source, *flags)))
        assert "MPI_Bsend_init" in line
    assert said(lab.run("srun", *FOUR, compile_with("mpich5", source))) == []


def test_intels_module_leaves_another_mpis_one_sided_calls_alone(lab):
    source = lab.write("rma.c", SHOWS_ITS_RMA)
    wrapper = ("srun", "--berth-fabric", "-n1", "sh", "-c", "$0")
    for mpi, expected in (("intel", "0"), ("mpich5", "unset")):
        done = lab.run(*wrapper, compile_with(mpi, source), env={"I_MPI_ROOT": "/opt/intel"})
        assert done.stdout == expected


def test_a_step_without_the_option_does_not_inherit_intels_setting(lab):
    show = "sh -c 'echo ${MPIR_CVAR_CH4_OFI_ENABLE_RMA-unset}'"
    script = f"{show}; srun --berth-fabric=no {show}"
    done = lab.sbatch(script, "--berth-fabric", "-n1", env={"I_MPI_ROOT": "/opt/intel"})
    assert done.stdout.split() == ["0", "unset"]


@pytest.mark.parametrize("mpi", ["openmpi4", "openmpi5"])
def test_a_script_that_asks_too_late_for_open_mpis_mpirun_is_told(lab, mpi):
    script = f"SLURM_BERTH_FABRIC=yes {mpirun_of(mpi)} --bind-to none hostname"
    (line,) = said(lab.sbatch(script, "-N2"))
    assert "too late for the ranks on mpirun's own node" in line


def test_a_job_without_the_option_gets_nothing_of_it(lab):
    for step in (("srun", "--berth-pmi"), ("salloc", "-Q", "srun")):
        (task,) = environments(lab, *step)
        assert not {"FI_PROVIDER", "FI_PROVIDER_PATH", "LD_PRELOAD", "OMPI_MCA_osc"} & task.keys()
        assert not [name for name in task if "FABRIC" in name]


def test_a_step_with_no_mpi_hears_nothing_and_an_inner_one_can_take_the_option_back(lab):
    own = {"FI_PROVIDER": "tcp", "FI_PROVIDER_PATH": "/own", "SLURM_BERTH_FABRIC": "yes"}
    assert said(lab.run("srun", "-N2", "hostname", env=own)) == []
    (task,) = environments(lab, "salloc", "-Q", "srun", "--berth-fabric=no", env=own)
    assert task["FI_PROVIDER"] == "tcp" and "fabric" not in task["FI_PROVIDER_PATH"]
    assert not {"OMPI_MCA_pml", "MPIR_CVAR_CH4_NETMOD", "LD_PRELOAD"} & task.keys()


def test_what_a_batch_script_starts_with_no_has_only_the_users_own_variables(lab):
    show = "sh -c 'echo $FI_PROVIDER $OMPI_MCA_pml $OMPI_MCA_mtl $LD_PRELOAD $FI_PROVIDER_PATH'"
    script = f"""
        export FI_PROVIDER_PATH=/own
        srun --berth-fabric=no -N1 -n1 {show}
        salloc -Q --berth-fabric=no -n1 {show}
        srun --berth-fabric=no --berth-pmi {MPI_ALLREDUCE}
    """
    done = lab.sbatch(script, "--berth-fabric", "-wn1", "-n4", env={"OMPI_MCA_pml": "ob1"})
    assert done.stdout.splitlines() == [f"ob1 /own:{BIN}/claim"] * 2 + [PASSED]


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
    line, aborted = said(done)
    assert "aborted the step" in aborted
    assert "MPI cannot start under --berth-fabric on n0, where libberth-fi.so is not in" in line
    assert "no MPI can start" in lab.on("n0", "berth", "doctor", check=False).stdout

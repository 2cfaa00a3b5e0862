"""`berth stacks` finds the ranks of any launcher, in any kind of job."""

import json
import re

import pytest
from support import intel
from support.lab import needs_root, wait_until
from support.manual import PRELUDE, block_with, blocks
from support.pmi import conda_prefix
from support.stacks import (
    LATE_RANK,
    POSES,
    assert_late_rank_is_first,
    await_ranks,
    groups,
    late_rank,
    lines,
    signal,
    stacks,
)

# Every CPU, context and byte of memory of both nodes.
FULL = ("-N2", "--ntasks-per-node=2", "--gres=hfi:2", "--mem=0")
WAITS = "main > wait_here > pause"


@pytest.fixture(scope="module")
def lab(start_module_lab):
    """A site at which a step that asks for nothing would get a PMI server and take the GRES."""
    conf = ["MpiDefault=pmix", "SelectTypeParameters=CR_Core_Memory", "DefMemPerCPU=100"]
    return start_module_lab(cpus=2, contexts=2, conf=conf, plugin="mode=enforce pmi=berth")


@pytest.fixture(autouse=True)
def _no_jobs_left(lab):
    yield
    lab.cancel_jobs()


@pytest.mark.parametrize(
    ("mpi", "launcher"),
    [
        ("openmpi4", "srun --berth-pmi=no --mpi=pmix"),
        ("intel", "srun --berth-pmi=no --mpi=pmi2"),
        ("openmpi4", "srun --berth-pmi"),
        ("openmpi4", "mpirun.openmpi --bind-to none"),
        ("openmpi5", "{prefix}/bin/mpirun --bind-to none --mca pml ob1 --mca btl self,tcp"),
        ("mpich4", "env SLURM_MPI_TYPE=none mpiexec.hydra"),
        ("intel", "mpirun"),
    ],
)
def test_the_rank_that_keeps_a_barrier_waiting_comes_first(lab, mpi, launcher):
    environment = intel.environment() | intel.SLURMS_PMI["--mpi=pmi2"] if mpi == "intel" else {}
    if "srun" not in launcher:
        environment.pop("I_MPI_PMI_LIBRARY", None)
    launcher = launcher.format(prefix=conda_prefix(mpi) if mpi == "openmpi5" else "")
    job = lab.submit(f"{launcher} {late_rank(mpi)} 1", *FULL, env=environment)
    places = await_ranks(job, 4)
    assert_late_rank_is_first(groups(lab, job.id), places, 1)
    # Under Open MPI's mpirun, this step is only the other node's daemon.
    assert_late_rank_is_first(groups(lab, f"{job.id}.0"), places, 1)
    signal(lab, places[1])
    job.wait_for_output("ok ranks=4")


def test_the_manuals_example_is_what_is_printed(lab):
    job = lab.submit(f"srun {LATE_RANK} 2", *FULL)
    await_ranks(job, 4)
    (example,) = [block for block in blocks("commands.md", "console") if "berth stacks" in block]
    command, _, printed = example.removeprefix("$ ").partition("\n")
    assert lab.run("bash", "-c", PRELUDE + command.replace("812", job.id)).stdout == printed


def test_the_failures_page_finds_the_rank_that_an_mpirun_waits_for(lab):
    job = lab.submit(f"mpirun.openmpi --bind-to none {LATE_RANK} 2", *FULL)
    await_ranks(job, 4)
    command = block_with("failures.md", "berth stacks").replace("812", job.id)
    printed = block_with("failures.md", "read_the_mesh", "text")
    assert lab.run("bash", "-c", PRELUDE + command).stdout == printed


def test_a_rank_is_read_below_its_wrapper_in_the_thread_that_calls_mpi(lab):
    wrapper = lab.write("wrapper", '#!/bin/bash\nsleep 600 &\ntimeout 600 "$@" | cat\n')
    job = lab.submit(f"mpirun.openmpi --bind-to none {wrapper} {LATE_RANK} 3 thread", *FULL)
    await_ranks(job, 4)
    late, rest = groups(lab, job.id)
    assert (late["ranks"], late["frames"]) == ([3], ["pause", "read_the_mesh", "main"])
    assert rest["ranks"] == [0, 1, 2]
    assert rest["frames"][rest["frames"].index("MPI_Barrier") + 1] == "meet"


def test_a_rank_of_mpirun_that_is_not_dumpable_is_still_named(lab):
    job = lab.submit(f"mpirun.openmpi --bind-to none {LATE_RANK} 2 hide", *FULL)
    await_ranks(job, 4)
    assert lines(stacks(lab, job.id))[:2] == [
        "rank 2 on n1 unreadable: ptrace is forbidden, as the process is not dumpable",
        "ranks 0-1,3 on n[0-1] main > MPI_Barrier > ...",
    ]


def test_two_mpiruns_on_one_node_are_kept_apart(lab):
    launch = f"SLURM_PROCID=0 mpiexec.hydra -launcher fork -n 2 {POSES}"
    job = lab.submit(f"{launch} wait & {launch} spin; wait", "-N1", "-n2")
    job.wait_for_output("ready ", 4)
    found = sorted((group["ranks"], group["frames"][-2]) for group in groups(lab, job.id))
    assert found == [([0, 1], "spin_here"), ([0, 1], "wait_here")]


def test_it_runs_inside_a_full_job_whatever_the_jobs_options_are(lab):
    asked = lab.new_path()
    script = f"""
        srun {LATE_RANK} 0 &
        until [ -e {asked} ]; do sleep 0.1; done
        export SLURM_BERTH_HFI_ENDPOINTS_PER_TASK=2 SLURM_EXPORT_ENV=NONE SLURM_LABELIO=1
        export SQUEUE_PARTITION=other SRUN_CPUS_PER_TASK=9 SLURM_STDOUTMODE=none
        berth stacks --timeout=100 $SLURM_JOB_ID 2>&1
        echo status $?
        wait
    """
    job = lab.submit(script, *FULL, "--hfi-contexts=2", "--berth-pmi", "--berth=verbose")
    await_ranks(job, 4)
    before = len(job.output)
    asked.touch()
    job.wait_for_output("status ")
    assert job.output[before:].splitlines() == [
        "rank 0 on n0         main > read_the_mesh > pause",
        "ranks 1-3 on n[0-1]  main > MPI_Barrier > ...",
        "status 0",
    ]
    decisions = [json.loads(text) for text in re.findall(r"berth: (\{.*)", lab.log("syslog"))]
    holders = {each["name"] for each in decisions if any(each["grant"]["contexts"].values())}
    assert f"{job.id}.0" in holders and f"{job.id}.1" not in holders


def test_the_components_of_a_heterogeneous_job_are_one_launch(lab):
    command = f"{POSES} wait hide exit"
    step = f"srun --mpi=none --berth-pmi=no {command} : {command}"
    job = lab.submit(f"#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n2\n{step}")
    places = await_ranks(job, 3)
    wait_until(lambda: lab.on("n1", "kill", "-0", places[2].pid, check=False).returncode != 0)
    for name in (job.id, f"{job.id}+1.0", int(job.id) + 1):
        found = [(group["ranks"], group["nodes"], group["state"]) for group in groups(lab, name)]
        assert found == [
            ([2], ["n1"], "exited"),
            ([1], ["n1"], "unreadable"),
            ([0], ["n0"], "running"),
        ]


def test_the_components_of_a_step_in_one_job_are_one_launch(lab):
    job = lab.submit(f"srun -N1 -n2 {POSES} wait : -N1 -n2 {POSES} wait", "-N2", "-n4")
    await_ranks(job, 4)
    assert lines(stacks(lab, job.id)) == [f"ranks 0-3 on n[0-1] {WAITS}"]


def test_a_task_of_an_array_is_read_apart_from_its_neighbour(lab):
    script = f"poses=(spin wait); {POSES} ${{poses[SLURM_ARRAY_TASK_ID]}}"
    job = lab.submit(script, "--array=0-1", "-wn0", "-n1")
    job.wait_for_output("ready ", 2)
    assert lines(stacks(lab, f"{job.id}_0"))[0] == "rank 0 on n0 main > spin_here"
    # The array's number is that of its last task too, and is what that task's reports give.
    assert lines(stacks(lab, job.id)) == [
        f"rank 0 on n0 {WAITS}",
        "",
        f"These are of the array's task {job.id}_1.",
    ]


def test_steps_are_listed_one_by_one_and_can_be_chosen(lab):
    job = lab.submit(f"srun -N1 -n1 -wn0 {POSES} wait", *FULL)
    await_ranks(job, 1)
    other = lab.start("srun", f"--jobid={job.id}", "--overlap", "-N1", "-n1", "-wn1", POSES, "spin")
    other.wait_for_output("ready ")
    first, second = f"rank 0 on n0 {WAITS}", "rank 0 on n1 main > spin_here"
    assert lines(stacks(lab, job.id)) == [
        f"Step {job.id}.0:",
        first,
        "",
        f"Step {job.id}.1:",
        second,
    ]
    assert lines(stacks(lab, f"{job.id}.1")) == [second]
    assert [group["step"] for group in groups(lab, f"{job.id}.batch")] == [f"{job.id}.batch"]
    done = stacks(lab, f"{job.id}.7", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "has no step 7 running, only 0, 1, batch" in done.stderr


@needs_root
def test_what_cannot_be_read_is_refused_with_the_reason(lab):
    running = lab.submit(f"{POSES} wait", "-n1")
    held = lab.submit("true", "--hold")
    await_ranks(running, 1)

    def refusal(*words, **options):
        done = stacks(lab, *words, check=False, **options)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr

    assert "is not running: it is pending" in refusal(held.id)
    assert "no account of job 99999" in refusal(99999)
    assert "'1;x' is not JOB or JOB.STEP" in refusal("1;x")
    assert f"sudo -u user1 berth stacks {running.id}" in refusal(running.id, user=2)
    lab.on("head", "scontrol", "suspend", running.id)
    assert "it is suspended, so Slurm has stopped every rank" in refusal(running.id)
    lab.on("head", "scontrol", "resume", running.id)

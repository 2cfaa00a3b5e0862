"""Berth's plugin under Slurm's cgroup v2, with a real verbs device and real binding.

The node has 2 sockets of 2 cores of 2 threads. Core N is CPUs 2N and 2N+1.
"""

import contextlib
import json
import os
import re

import pytest
from support.guest import TIMEOUT, Guest
from support.lab import ALLREDUCE_SOURCE, BUILD, MPI_ALLREDUCE, TEST_BIN, wait_until
from support.manual import block_with
from support.pmi import compile_with, conda_prefix

pytestmark = pytest.mark.guest

QPS, OBJECTS = 256, 768
# Emulated CPUs are not really the ranks' own, so they must not spin.
OVER_VERBS = {"BERTH_TRANSPORTS": "verbs", "BERTH_IDLE": "sleep"}
UCX_ON_SOFT_ROCE = {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_pml_ucx_devices": "any",
    "OMPI_MCA_btl": "self",
    "OMPI_MCA_mpi_yield_when_idle": 1,
    "UCX_TLS": "rc_verbs,ud_verbs,self",
    "UCX_NET_DEVICES": "rxe0:1",
    "UCX_UD_VERBS_ETH_DGID_CHECK": "n",
}

# Prints RANK, the CPUs that the kernel allows it, and each of its arguments as a variable.
REPORT = """while read -r name cpus; do [[ $name != Cpus_allowed_list: ]] || break
    done </proc/self/status
    line="$SLURM_PROCID $cpus"; for name; do line+=" ${!name:--}"; done; echo "$line" """


@pytest.fixture(scope="module")
def guest():
    shape = ("--sockets=2", "--cores=2", "--threads=2")
    with Guest(*shape, f"--plugin=qps={QPS} verbs_objects={OBJECTS}") as booted:
        booted.warm_up()
        yield booted


def report(*variables, then=":"):
    return ["bash", "-c", f"{REPORT}\n{then}", "-", *variables]


def rows_of(output):
    """Each rank's line from report(), in order and without its rank."""
    rows = sorted((line.split() for line in output.splitlines()), key=lambda row: int(row[0]))
    return [row[1:] for row in rows]


def srun(guest, *words, **options):
    return guest.run("srun", *words, user=True, **options)


def masks(guest, *words):
    return [row[0] for row in rows_of(srun(guest, *words, *report()).stdout)]


@contextlib.contextmanager
def running_step(guest, ranks, *words):
    """Keeps a step alive for a block, and gives its ranks' masks."""
    release = guest.new_path()
    command = report(then=f"until [[ -e {release} ]]; do sleep 1; done")
    step = guest.start("srun", f"-n{ranks}", *words, *command, user=True)
    try:
        wait_until(lambda: step.stdout.count("\n") == ranks or not step.running(), None, TIMEOUT)
        yield [row[0] for row in rows_of(step.stdout)]
    finally:
        release.touch()
        step.wait(check=True)


def queue_pairs_of_step(guest, words, release, ready, env):
    """What each rank holds once the step has printed `ready`, and the step's whole output."""
    step = guest.start(*words, user=True, env=env)
    try:
        step.wait_for_output(ready)
        held = guest.queue_pairs()
    finally:
        release.touch()
    return list(held.values()), step.wait(check=True).stdout


def test_ranks_divide_the_queue_pairs_that_the_step_asks_for(guest):
    variables = ["BERTH_VERBS_QPS", "BERTH_RANK_QPS", "BERTH_RANK_VERBS_DEVICE"]
    rows = rows_of(srun(guest, "-n3", "--verbs-qps=10", *report(*variables)).stdout)
    assert [row[1:] for row in rows] == [["10", qps, "rxe0"] for qps in ("4", "3", "3")]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["-n2", "-c2", "--verbs-qps=257"], "needs 257 queue pairs for 2 ranks.* has 256"),
        (["-n4", "--verbs-qps=3"], "needs 4 queue pairs for 4 ranks.* --verbs-qps is 3"),
    ],
)
def test_queue_pairs_that_can_never_fit_are_refused_before_any_task_runs(guest, words, reason):
    done = srun(guest, *words, "echo", "ran", check=False)
    assert (done.returncode, done.stdout) == (69, "")
    assert re.search(f"berth: .*guest rxe0 {reason}", done.stderr)


def test_native_queue_pairs_end_at_the_grant(guest):
    done = srun(guest, "--mpi=pmix", "-n2", "--verbs-qps=6", BUILD / "examples/example-native")
    assert sorted(done.stdout.splitlines()) == [
        f"rank {rank} took 3 queue pairs, and was refused at 3 of 3" for rank in (0, 1)
    ]


@pytest.mark.parametrize("step", [["--verbs-qps=1"], []], ids=["declared", "not declared"])
def test_the_rdma_cgroup_holds_a_program_that_ignores_its_grant(guest, step):
    # A quarter of the node has 192 objects. A mesh of N ranks takes N * (N + 1).
    script = f"""{TEST_BIN}/verbs_job mesh ranks=13 qps=100 && echo 182 fit
        {TEST_BIN}/verbs_job mesh ranks=14 qps=100 || echo 210 did not"""
    done = srun(guest, "-n1", *step, "bash", "-c", script)
    assert done.stdout == "182 fit\n210 did not\n"


def test_too_little_locked_memory_is_explained_with_the_limit_and_the_need(guest):
    limit = {"before": "ulimit -l 64", "check": False}
    explanation = "the locked-memory limit is 64 KiB, and verbs needs at least 4096 KiB"
    asked = srun(guest, "-n2", "--verbs-qps=2", "echo", "ran", **limit)
    assert (asked.returncode, asked.stdout) == (69, "")
    assert explanation in asked.stderr

    # A step that did not ask for verbs may not need it, so it is only warned.
    warned = srun(guest, "-n2", "--berth-pmi", "berth-hello", env=OVER_VERBS, **limit)
    assert explanation in warned.stderr
    assert "limit is 64 KiB, and each endpoint needs 4096 KiB" in warned.stderr
    assert warned.returncode not in (0, 69)


# On a busy host, the overruled MVAPICH may hang until UCX times out, and never name the cause.
@pytest.mark.parametrize(
    "told",
    [True, pytest.param(False, marks=pytest.mark.extra)],
    ids=["told its budget", "overruled"],
)
def test_an_mpirun_with_more_ranks_than_cores_keeps_to_its_queue_pairs(guest, told):
    # One core has 64 of them, and a mesh of 9 ranks takes 81. The rdma cgroup is what runs out.
    release, program = guest.new_path(), compile_with("mvapich", ALLREDUCE_SOURCE)
    wrapper = guest.folder / "program"
    wrapper.write_text(f"#!/bin/sh\nexec {program} {release}\n")
    wrapper.chmod(0o755)
    environment = {name: value for name, value in UCX_ON_SOFT_ROCE.items() if "UCX" in name}
    environment |= {"MPIR_CVAR_CH4_NETMOD": "ucx", "MPIR_CVAR_NOLOCAL": 1}
    environment |= {"MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM": "recursive_doubling"}
    environment |= {"PATH": f"{conda_prefix('mvapich')}/bin:{os.environ['PATH']}"}
    words = block_with("failures.md", "mpiexec -n 9").split()
    if told:
        environment["UCX_UD_TIMEOUT"] = "10m"  # An emulated CPU may take longer than UCX's 30 s.
        held, _ = queue_pairs_of_step(guest, words, release, "ok ranks=9", environment)
        assert held == [1] * 9
    else:
        release.touch()
        overruled = environment | {"UCX_RC_MAX_NUM_EPS": "inf"}
        done = guest.run(*words, user=True, env=overruled, check=False)
        assert "failed to create RC QP" in done.stdout + done.stderr


def test_the_failures_page_tells_the_limit_on_queue_pairs(guest):
    words = block_with("failures.md", "--ranks 400").split()
    plan = guest.run(*words, user=True, check=False).stdout
    assert f"At most {QPS} ranks fit here" in plan
    assert "A full mesh would need 159600 queue pairs" in plan


class TestInAnAllocationOfTheWholeNode:
    @pytest.fixture(scope="class")
    def job(self, guest):
        granted = guest.run("salloc", "--no-shell", "--exclusive", user=True).stderr
        number = re.search(r"Granted job allocation (\d+)", granted)[1]
        yield f"--jobid={number}"
        guest.run("scancel", number)

    def test_a_step_is_refused_while_another_holds_the_queue_pairs(self, guest, job):
        step = [job, "--overlap", "--verbs-qps=200", "--berth-wait=0"]
        with running_step(guest, 1, *step):
            refused = srun(guest, "-n1", *step, "true", check=False)
        assert refused.returncode == 75
        assert "needs 200 queue pairs for 1 rank, and the job has 56 free" in refused.stderr
        srun(guest, "-n1", *step, "true")

    @pytest.mark.parametrize("ranks", [16, pytest.param(64, marks=pytest.mark.soak)])
    def test_oversubscribed_ranks_finish_an_all_to_all_within_their_grant(self, guest, job, ranks):
        release = guest.new_path()
        step = ["srun", job, "-O", f"-n{ranks}", "--berth-pmi", f"--verbs-qps={2 * ranks}"]
        step += [TEST_BIN / "conformance", f"--hold={release}", "alltoall", "order"]
        whole_grant = OVER_VERBS | {"BERTH_ENDPOINT_QPS": 64}
        held, output = queue_pairs_of_step(guest, step, release, "holding", whole_grant)
        assert output.endswith(f"ok ranks={ranks} transports=verbs\n")
        assert len(held) == ranks
        assert max(held) == 2

    @pytest.mark.parametrize("told", [True, False], ids=["told its budget", "overruled"])
    def test_open_mpi_over_ucx_keeps_to_its_queue_pairs(self, guest, job, told):
        release = guest.new_path()
        step = ["srun", job, "-n4", "--berth-pmi", "--verbs-qps=8", MPI_ALLREDUCE, release]
        environment = UCX_ON_SOFT_ROCE | ({} if told else {"UCX_RC_MAX_NUM_EPS": "inf"})
        held, _ = queue_pairs_of_step(guest, step, release, "ok ranks=4 sum=10", environment)
        assert len(held) == 4
        assert (max(held) <= 2) == told

    # Slurm itself binds a step that has a task for each socket, core or thread.
    @pytest.mark.parametrize(
        ("words", "expected"),
        [
            (["-n3"], ["0-1", "2-3", "4-7"]),
            (["-n6"], list("012346")),
            (["-n10", "--overcommit"], list("0246135702")),
            (["-n2", "--cpu-bind=mask_cpu:0x80,0x6"], ["7", "1-2"]),
        ],
        ids=["cores", "threads", "wrapped", "chosen"],
    )
    def test_ranks_are_really_bound(self, guest, job, words, expected):
        assert masks(guest, job, "--verbs-qps=10", *words) == expected

    def test_no_rank_is_bound_to_a_progress_core(self, guest, job):
        done = srun(guest, job, "-n3", "--progress-cores=1", *report("BERTH_PROGRESS_CPUS"))
        assert rows_of(done.stdout) == [[cpus, "6-7"] for cpus in ("0-1", "2-3", "4-5")]

    def test_overlapping_steps_each_have_all_of_their_cores(self, guest, job):
        step = [job, "--overlap", "--verbs-qps=10"]
        with running_step(guest, 1, *step) as first:
            second = masks(guest, "-n3", *step)
        assert (first, second) == (["0-7"], ["0-1", "2-3", "4-7"])


def test_a_cancelled_job_leaves_no_queue_pair_behind(guest):
    words = ["-n2", "--berth-pmi", TEST_BIN / "conformance", f"--hold={guest.new_path()}", "tags"]
    started = guest.start("srun", *words, user=True, env=OVER_VERBS)
    started.wait_for_output("holding")
    assert guest.queue_pairs()
    guest.run("scancel", "--signal=KILL", "--user=lab")
    assert started.wait().returncode != 0
    wait_until(lambda: not guest.queue_pairs(), "the queue pairs to go")


def test_after_all_that_the_node_is_clean(guest):
    wait_until(lambda: not guest.run("squeue", "--noheader").stdout, "an empty queue")
    assert guest.run("sinfo", "--noheader", "--format=%t").stdout == "idle\n"
    assert json.loads(guest.run("berth", "status", "--json").stdout)["steps"] == []
    wait_until(
        lambda: not guest.run("find", "/sys/fs/cgroup", "-name", "job_*").stdout,
        "Slurm to remove the jobs' cgroups",
    )
    wait_until(lambda: not guest.run("pgrep", "-l", "berth", check=False).stdout, "helpers to end")
    log = guest.run("cat", "/run/slurm/slurmd.log").stdout
    errors = [line for line in log.splitlines() if "error:" in line]
    # Slurm logs its own notice of a cancelled step as an error.
    assert [line for line in errors if " CANCELLED AT " not in line] == []

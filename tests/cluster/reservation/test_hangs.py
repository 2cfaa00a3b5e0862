"""What hangs on a node costs a step a short time, drains nothing and leaves no process behind."""

import json

import pytest
from support.faults import Fault, replaced, silent_controller
from support.lab import MPI_ALLREDUCE, OPEN_ENDPOINTS, needs_root, wait_until
from support.steps import BUSY, allocate, decisions, said, status, until, wait_until_clean

SHORT = ["PrologEpilogTimeout=1", "UnkillableStepTimeout=8"]
DECLARED = ("srun", "-n2", "--hfi-contexts=2")
# Few machines let a test mount a file system.
HANGS = ["lock", "file", pytest.param("folder", marks=[pytest.mark.extra, needs_root])]


def wait_for_helpers_to_end(lab):
    wait_until(
        lambda: not lab.on("n0", "pgrep", "-a", "^berth-", check=False).stdout, "the helpers' end"
    )


@pytest.fixture(scope="module")
def site(start_module_lab):
    conf = [*SHORT, "PartitionName=watched Nodes=ALL"]
    started = start_module_lab(nodes=1, contexts=6, plugin="mode@watched=observe", conf=conf)
    started.run(*DECLARED, "true")
    return started


@pytest.fixture
def lab(site):
    yield site
    site.cancel_jobs()
    wait_until_clean(site)
    assert site.drained() == {}


@pytest.mark.parametrize("hang", HANGS)
@pytest.mark.parametrize("partition", ["debug", "watched"])
def test_a_job_with_a_promise_is_cancelled_while_the_ledger_hangs(lab, hang, partition):
    job = lab.start("srun", "-p", partition, "--exclusive", "--hfi-quota=2", *until("/never"))
    job.wait_for_output("up")
    with Fault(lab, "n0", hang):
        lab.cancel_jobs()
        wait_for_helpers_to_end(lab)


@pytest.mark.parametrize("hang", HANGS)
def test_steps_run_while_the_ledger_hangs(lab, hang):
    with Fault(lab, "n0", hang):
        steps = [
            lab.start(*DECLARED, "-p", "watched", "echo", "ran"),
            lab.start(*DECLARED, "echo", "ran"),
            lab.start("srun", "-n2", "--berth-pmi", MPI_ALLREDUCE),
            lab.start("srun", "-n2", "--mpi=pmix", "--berth=off", MPI_ALLREDUCE),
        ]
        observed, managed, with_pmi, off = (step.wait(check=True) for step in steps)
        wait_for_helpers_to_end(lab)
    assert (observed.stdout, said(observed), said(off)) == ("ran\nran\n", [], [])
    assert managed.stdout == "ran\nran\n"
    assert "ok ranks=2" in with_pmi.stdout
    for done in (managed, with_pmi):
        (warning,) = said(done)
        assert "runs unmanaged: on n0, /run/berth or its lock did not answer within 3 s" in warning
    assert lab.run(*DECLARED, "printenv", "BERTH_HFI_CONTEXTS").stdout == "2\n2\n"


def test_a_running_step_claims_again_once_the_lock_is_free(lab):
    first, second = lab.new_path(), lab.new_path()
    turns = "; ".join(
        f"echo up; until [ -e {turn} ]; do sleep 0.1; done; mpirun.openmpi -n 1 {MPI_ALLREDUCE}"
        for turn in (first, second)
    )
    job = lab.submit(turns, "--exclusive", env={"OMPI_MCA_pml": "cm", "OMPI_MCA_mtl": "psm2"})
    job.wait_for_output("up")
    with Fault(lab, "n0", "lock"):
        first.touch()
        job.wait_for_output("up", 2)
    second.touch()
    assert job.wait(check=True).stdout.count("ok ranks=1") == 2
    assert [d["outcome"] for d in decisions(lab) if d["job"] == int(job.id) and d["launch"]] == [
        "unmanaged", "claimed"
    ]  # fmt: skip


@pytest.mark.parametrize("waiter", [("--hfi-contexts=4",), ("--mpi=none",)], ids=["step", "launch"])
def test_a_waiter_that_meets_a_held_lock_gives_up_its_place(lab, waiter):
    job = (*allocate(lab, "--exclusive"), "--overlap", "-n1")
    release = lab.new_path()
    lab.start(*job, "--hfi-contexts=6", *until(release)).wait_for_output("up")
    program = (OPEN_ENDPOINTS, "--hold=/never")
    waiting = lab.start(*job, *waiter, *program, env={"PSM2_DEVICES": "self,shm,hfi"})
    wait_until(lambda: status(lab, "n0")["waiters"])
    with Fault(lab, "n0", "lock"):
        release.touch()
        waiting.wait_for_output("ok endpoints=1")
    wait_until(lambda: not status(lab, "n0")["waiters"], "its place to go")


def test_a_blocked_syslog_costs_a_step_only_its_lines(lab):
    with Fault(lab, "n0", "syslog"):
        done = lab.run(*DECLARED, "printenv", "BERTH_HFI_CONTEXTS")
        assert (done.stdout, said(done)) == ("2\n2\n", [])
        assert said(lab.run("srun", "-p", "watched", "true")) == []
        wait_for_helpers_to_end(lab)
        found = lab.on("n0", "berth", "doctor", "--only=log", check=False)
    assert (found.returncode, "syslog takes no messages" in found.stdout) == (1, True)


@pytest.mark.extra
@needs_root
def test_doctor_names_a_state_folder_that_hangs(lab):
    with Fault(lab, "n0", "folder"):
        found = lab.on("n0", "berth", "doctor", "--json", check=False)
    (check,) = json.loads(found.stdout)["checks"]
    assert (check["level"], check["check"]) == ("error", "ledger")
    assert "/run/berth did not answer" in check["message"]


def test_a_job_is_cancelled_while_its_keeper_and_agent_are_stopped(lab):
    job = lab.start("srun", "-n2", "--berth-pmi", *until("/never"))
    job.wait_for_output("up", 2)
    helpers = lab.on("n0", "pgrep", "^berth-(keeper|agent)").stdout.split()
    lab.on("n0", "kill", "-STOP", *helpers)
    lab.cancel_jobs()
    assert said(lab.run("srun", "--exclusive", "--hfi-contexts=6", "--berth-wait=0", "true")) == []
    lab.on("n0", "kill", "-CONT", *helpers, check=False)


def test_a_stalled_controller_is_asked_once(start_lab):
    lab = start_lab(nodes=1, plugin="gres=hfi on_fault@closed=closed",
                    conf="PartitionName=closed Nodes=ALL")  # fmt: skip
    jobs = [allocate(lab, "-n2", "--gres=hfi:2", "-p", name) for name in ("debug", "closed")]
    # The node is new, so its keepers have two questions each.
    counter = lab.write("count", '#!/bin/sh\necho "$1" >>/run/asked\nexec /run/berth-probe "$@"\n')
    with replaced(lab, "n0", "berth-probe", counter), silent_controller(lab, "n0"):
        step = lab.start(*jobs[0], "--hfi-rails=1", "echo", "ran")
        step.wait_for_output("ran\n")
        assert lab.on("n0", "cat", "/run/asked").stdout.split() == ["node", "cores"]
        refused = lab.start(*jobs[1], "--hfi-rails=1", "echo", "ran")
        refused.wait_for_output("refused (on_fault=closed)")
        wait_for_helpers_to_end(lab)
    assert "the controller did not answer within 5 s" in said(step.wait(check=True))[0]
    assert refused.wait().returncode == BUSY

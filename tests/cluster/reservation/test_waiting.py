"""Steps that must take turns."""

import signal

import pytest
from support.lab import OPEN_ENDPOINTS, wait_until
from support.steps import BUSY, Holder, allocate, granted, said, status, wait_until_clean

FOUR = ("--overlap", "-N1", "-w", "n0", "-n4", "--hfi-contexts=4")


@pytest.fixture
def job(lab):
    return allocate(lab, "-N2", "--exclusive")


def test_six_steps_that_each_want_four_of_six_take_turns(lab, job):
    first = Holder(lab, *job, *FOUR, ranks=4)
    others = [lab.start(*job, *FOUR, OPEN_ENDPOINTS) for _ in range(5)]
    wait_until(lambda: len(status(lab, "n0")["waiters"]) == 5)
    assert (granted(lab, "n0"), lab.contexts("n0")) == (4, 4)
    first.release()
    for step in others:
        done = step.wait(check=True)
        assert done.stdout.count("ok endpoints=1") == 4
        assert done.stderr.count("waits up to 300 s") == 1


def test_a_step_that_waits_holds_nothing_on_any_node(lab, job):
    holder = Holder(lab, *job, *FOUR, ranks=4)
    waiter = lab.start(*job, "--overlap", "-N2", "-n2", "--hfi-contexts=4", "hostname")
    wait_until(lambda: status(lab, "n1")["waiters"])
    assert granted(lab, "n1") == 0
    assert waiter.stdout == ""
    holder.release()
    assert sorted(waiter.wait(check=True).stdout.split()) == ["n0", "n1"]


@pytest.mark.parametrize("wait", [0, 1])
def test_a_wait_that_runs_out_names_the_holder_and_what_would_fit(lab, job, wait):
    holder = Holder(lab, *job, *FOUR, ranks=4)
    done = lab.run(*job, *FOUR, f"--berth-wait={wait}", "hostname", check=False)
    assert (done.returncode, done.stdout) == (BUSY, "")
    reason, advice = said(done)[-2:]
    assert (
        "n0 hfi1_0 needs 4 contexts for 4 ranks (--hfi-contexts), and the job has 2 free" in reason
    )
    assert f"Step {job[1].split('=')[1]}.0 holds 4." in reason
    assert advice.startswith("berth: try --hfi-contexts=2, or ")
    holder.release()


@pytest.mark.parametrize("how", ["scancel", "interrupt", "kill"])
def test_a_waiting_step_can_be_cancelled(lab, job, how):
    holder = Holder(lab, *job, *FOUR, ranks=4)
    waiter = lab.start(*job, "--overlap", "-N2", "-n2", "--hfi-contexts=4", "hostname")
    wait_until(lambda: status(lab, "n0")["waiters"] and status(lab, "n1")["waiters"])
    if how == "scancel":
        lab.run("scancel", f"{job[1].split('=')[1]}.1")
    else:
        waiter.signal(signal.SIGTERM if how == "interrupt" else signal.SIGKILL)
    done = waiter.wait()
    assert done.returncode != 0
    assert done.stdout == ""
    wait_until(lambda: not status(lab, "n0")["waiters"] and not status(lab, "n1")["waiters"])
    holder.release()
    lab.cancel_jobs()
    wait_until_clean(lab)


def test_the_next_step_never_meets_its_predecessors_grant(lab):
    step = f"srun -n6 --hfi-contexts=6 --berth-wait=0 {OPEN_ENDPOINTS}"
    done = lab.sbatch(f"set -e; for _ in 1 2 3 4 5; do {step}; done", "-w", "n0", "--exclusive")
    assert done.stdout.count("ok endpoints=1") == 30


def test_a_look_into_a_job_whose_contexts_are_all_in_use_does_not_wait(lab, job):
    holder = Holder(lab, *job, "-N1", "-w", "n0", "-n6", "--mpi=pmix", ranks=6)
    look = (*job, "--overlap", "-N1", "-w", "n0", "-n1")
    for mpi in ("none", "pmix"):
        done = lab.run(*look, f"--mpi={mpi}", "hostname")
        assert (done.stdout, said(done)) == ("n0\n", [])
    terminal = lab.write("terminal", "#!/usr/bin/python3\nimport pty, sys\npty.spawn(sys.argv[1:])")
    shell = ("--pty", "bash", "-c", 'echo "cap=$PSM2_MAX_CONTEXTS_PER_JOB grant=$BERTH_GRANT."')
    assert "cap=2 grant=." in lab.run(terminal, *look, "--hfi-contexts=2", *shell).stdout
    holder.release()


def test_one_node_ranks_that_do_not_fit_use_shared_memory(lab):
    others = Holder(lab, "srun", "-w", "n0", "-n6", "--hfi-contexts=6", ranks=6)
    holder = Holder(lab, "srun", "-w", "n0", "-n2", "--mpi=pmix", ranks=2)
    assert lab.contexts("n0") == 6
    assert "use shared memory" in holder.release().stderr
    others.release()


def test_contexts_that_are_open_outside_berth_are_not_granted(lab):
    outside = Holder(lab, "srun", "-w", "n0", "-n4", "--berth=off", ranks=4)
    step = ("srun", "-w", "n0", "-n12", "--hfi-contexts=3", "--berth-wait=0", "true")
    done = lab.run(*step, check=False)
    assert done.returncode == BUSY
    assert "Processes with no grant have 4 open" in done.stderr
    outside.release()
    lab.run(*step)


def test_the_parts_of_a_heterogeneous_step_have_one_key_and_one_vote(lab):
    parts = ("salloc", "-w", "n0", "-n8", ":", "-w", "n1", "-n8", "srun", "--mpi=pmi2")
    show = ("printenv", "BERTH_JOB_KEY")
    keys = lab.run(*parts, "-n2", *show, ":", "-n3", *show).stdout.split()
    assert len(keys) == 5
    assert len(set(keys)) == 1
    done = lab.run(*parts, "--hfi-contexts=7", "-n2", *show, ":", "-n3", *show, check=False)
    assert (done.returncode, done.stdout) == (69, "")
    assert done.stderr.count("refused: n0") == 1

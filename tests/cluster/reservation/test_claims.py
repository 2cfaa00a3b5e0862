"""Claims beside grants and promises, and what becomes of a program whose claim goes astray."""

import re
import shlex

import pytest
from support.lab import BIN, MPI_ALLREDUCE, OPEN_ENDPOINTS, needs_root, wait_until
from support.steps import (
    BUSY,
    NEVER,
    Holder,
    allocate,
    claimed,
    decisions,
    granted,
    promised,
    said,
    status,
    until,
    wait_until_clean,
)

HALF = ("-N2", "--ntasks-per-node=8")
MPIRUN = "mpirun.openmpi --bind-to none"
ROUND_THE_HOOK = ("env", "-u", "LD_LIBRARY_PATH")
AT_ONCE = {"SLURM_BERTH_WAIT": "0"}

# Sends its argument to each keeper's socket, and prints the first mark of any answer.
ASK = """#!/usr/bin/python3 -ES
import glob, socket, sys
for path in glob.glob(f"/run/berth/claims/{sys.argv[1]}.*"):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as keeper:
        try:
            keeper.connect(path)
            keeper.send(sys.argv[2].replace(" ", "\\0").encode() + b"\\0")
            print("answered" if keeper.recv(65536) else "shut out")
        except OSError:
            print("shut out")
"""


def opens_after(go, release):
    """A task that says "up", and opens its endpoint once `go` exists."""
    wait = f"echo up; until [ -e {go} ]; do sleep 0.1; done"
    return ("sh", "-c", f"{wait}; exec {OPEN_ENDPOINTS} --hold={release}")


def test_a_step_that_is_not_declared_holds_contexts_only_while_they_are_open(lab):
    go, release = lab.new_path(), lab.new_path()
    step = lab.start("srun", *HALF, *opens_after(go, release))
    step.wait_for_output("up", 16)
    assert (claimed(lab, "n0"), granted(lab, "n0"), promised(lab, "n0")) == ([], 0, 0)
    go.touch()
    step.wait_for_output("ok endpoints=1", 16)
    assert (claimed(lab, "n0"), lab.contexts("n0")) == ([3], 3)
    assert (claimed(lab, "n1"), lab.contexts("n1")) == ([8], 8)
    release.touch()
    assert said(step.wait(check=True)) == []
    wait_until_clean(lab)


def test_a_grant_that_nobody_opens_lapses_and_its_step_claims_later(lab):
    go, release = lab.new_path(), lab.new_path()
    job = allocate(lab, "-N2", "--exclusive")
    slow = lab.start(*job, "--overlap", *HALF, "--mpi=pmix", *opens_after(go, release))
    slow.wait_for_output("up", 16)
    assert granted(lab, "n0") == 6
    sized = lab.start(*job, "--overlap", "-N2", "-n2", "--hfi-contexts=4", *until(release))
    sized.wait_for_output("up\n", 2)
    assert "waits up to" in sized.stderr
    assert wait_until(
        lambda: [line["step"] for line in decisions(lab, "n0") if line["outcome"] == "lapsed"]
    ) == [0]
    go.touch()
    slow.wait_for_output("ok endpoints=1", 16)
    assert (granted(lab, "n0"), claimed(lab, "n0"), lab.contexts("n0")) == (4, [2], 2)
    release.touch()
    slow.wait(check=True)
    sized.wait(check=True)


def test_a_promise_that_is_not_open_is_kept_from_a_launch_that_needs_more(lab):
    go, release = lab.new_path(), lab.new_path()
    promise = ("-N2", "--ntasks-per-node=6", "--hfi-quota=2")
    owner = lab.start("salloc", "-Q", *promise, "srun", *opens_after(go, release))
    owner.wait_for_output("up", 12)
    assert (promised(lab, "n0"), lab.contexts("n0")) == (2, 0)
    private = {"PSM2_MULTI_EP": "1", **AT_ONCE}
    needy = ("srun", "-N2", "--ntasks-per-node=5", "--hfi-contexts=5", "true")
    refused = lab.run(*needy, env=AT_ONCE, check=False)
    assert refused.returncode == BUSY
    assert re.search("the job has 4 free. Job [0-9]+ holds 2", said(refused)[0])
    neighbour = Holder(lab, "srun", "-N2", "--ntasks-per-node=10", ranks=20, env=private)
    assert lab.contexts("n0") <= 4
    go.touch()
    owner.wait_for_output("ok endpoints=1", 12)
    release.touch()
    assert said(owner.wait(check=True)) == []
    neighbour.release()


def test_a_program_that_goes_round_the_hook_is_held_by_its_variables_and_counted(lab):
    hidden = Holder(lab, "srun", *HALF, *ROUND_THE_HOOK, ranks=16)
    assert (claimed(lab, "n0"), lab.contexts("n0")) == ([], 3)
    done = lab.run("srun", *HALF, "--hfi-contexts=4", "true", env=AT_ONCE, check=False)
    assert done.returncode == BUSY
    assert "have 3 open" in said(done)[0]
    neighbour = Holder(lab, "srun", *HALF, ranks=16, env=AT_ONCE)
    assert (claimed(lab, "n0"), lab.contexts("n0")) == ([3], 6)
    neighbour.release()
    hidden.release()


@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_a_program_whose_keeper_does_not_answer_goes_on_under_its_variables(lab, signal):
    wait_until_clean(lab)
    go, release = lab.new_path(), lab.new_path()
    step = lab.start("srun", *HALF, *opens_after(go, release))
    step.wait_for_output("up", 16)
    keepers = lab.on("n0", "pgrep", "-x", "berth-keeper").stdout.split()
    lab.on("n0", "kill", f"-{signal}", *keepers)
    go.touch()
    step.wait_for_output("ok endpoints=1", 16)
    assert lab.contexts("n0") == 3
    lab.on("n0", "kill", "-CONT", *keepers, check=False)
    release.touch()
    step.wait(check=True)
    wait_until_clean(lab)


def test_a_claim_stays_counted_when_its_keeper_is_killed(lab):
    wait_until_clean(lab)
    holder = Holder(lab, "srun", *HALF, ranks=16)
    lab.on("n0", "kill", "-KILL", *lab.on("n0", "pgrep", "-x", "berth-keeper").stdout.split())
    done = lab.run("srun", *HALF, "--hfi-contexts=4", "true", env=AT_ONCE, check=False)
    assert done.returncode == BUSY
    holder.release()
    wait_until_clean(lab)


@pytest.mark.parametrize("user", [1, pytest.param(2, marks=needs_root)])
def test_a_keeper_answers_only_its_own_steps_processes(lab, user):
    ask, release = lab.write("ask", ASK), lab.new_path()
    stay = shlex.join(map(str, until(release)))
    job = lab.submit(f"{ask} $SLURM_JOB_ID call=init; {stay}", "-w", "n0")
    job.wait_for_output("up")
    assert job.output.startswith("answered\n")
    other = lab.run("srun", "-w", "n0", ask, job.id, "call=open", user=user)
    assert other.stdout == "shut out\n"
    assert claimed(lab, "n0") == []
    release.touch()
    job.wait(check=True)


@pytest.mark.parametrize("request_", ["call=take", "nonsense", "call=open " + "A=b " * 5000])
def test_a_malformed_request_is_shut_out_and_the_step_goes_on(lab, request_):
    ask = lab.write("ask", ASK)
    done = lab.sbatch(f"{ask} $SLURM_JOB_ID '{request_}'; {OPEN_ENDPOINTS}", "-w", "n0", "-c8")
    assert done.stdout == "shut out\nok endpoints=1\n"


def test_a_false_count_of_ranks_takes_no_more_than_is_opened(lab):
    release = lab.new_path()
    forged = f"MPI_LOCALNRANKS=24 MPI_LOCALRANKID=0 {OPEN_ENDPOINTS} --hold={release}"
    job = lab.submit(forged, "-N2", "-n2", "-w", "n0,n1")
    job.wait_for_output("ok endpoints=1")
    assert claimed(lab, "n0") == [1]
    release.touch()
    job.wait(check=True)
    done = lab.sbatch(f"MPI_LOCALNRANKS=2000000000 {OPEN_ENDPOINTS}", "-N2", check=False)
    assert done.returncode == NEVER
    assert len(said(done)) == 2


def test_a_declared_step_runs_beside_an_mpirun_of_its_job(lab):
    release = lab.new_path()
    mpirun = f"{MPIRUN} --map-by ppr:8:node {MPI_ALLREDUCE} {release}"
    step = f"srun --overlap -N2 -n16 --ntasks-per-node=8 --mpi=pmix {MPI_ALLREDUCE} {release}"
    up = lab.new_path()
    script = f"{mpirun} & until [ -e {up} ]; do sleep 0.1; done; {step} && wait $!"
    job = lab.submit(script, "-N2", "--exclusive", "--ntasks-per-node=16", env=AT_ONCE)
    job.wait_for_output("ok ranks=16")
    up.touch()
    job.wait_for_output("ok ranks=16", 2)
    assert (claimed(lab, "n0"), granted(lab, "n0"), lab.contexts("n0")) == ([3], 3, 6)
    release.touch()
    job.wait(check=True)


def test_libberth_claims_contexts_and_queue_pairs_under_mpirun(start_lab):
    lab = start_lab(cpus=8, contexts=4, plugin="qps=64")
    script = f"{MPIRUN} {BIN / 'berth-hello'}"
    done = lab.sbatch(script, "-N2", "--ntasks-per-node=4")
    assert re.search("ok ranks=8 transports=.*psm2", done.stdout)
    for node in lab.nodes:
        claims = [line for line in decisions(lab, node) if line["outcome"] == "claimed"]
        assert sum(line["contexts"] for line in claims) == 2
        assert sum(sum(line["grant"]["qps"].values()) for line in claims) == 32
    wait_until_clean(lab)


def test_under_enforce_an_mpirun_opens_what_it_has_claimed_and_its_job_no_more(start_lab):
    lab = start_lab(cpus=16, contexts=6, plugin="mode=enforce")
    up, release = lab.new_path(), lab.new_path()
    greedy = " ".join((*ROUND_THE_HOOK, "PSM2_SHAREDCONTEXTS=0", str(OPEN_ENDPOINTS)))
    mpirun = f"{MPIRUN} {MPI_ALLREDUCE} {release}"
    job = lab.submit(f"{mpirun} & until [ -e {up} ]; do sleep 0.1; done; {greedy}; wait $!", *HALF)
    job.wait_for_output("ok ranks=16")
    up.touch()
    job.wait_for_output("failed endpoints=0")
    assert "refused a context" in job.output
    assert lab.contexts("n0") == 3
    release.touch()
    job.wait(check=True)


def test_an_mpirun_that_waits_can_be_cancelled(lab):
    holder = Holder(lab, "srun", "-w", "n0", "-n6", "--berth=off", ranks=6)
    waiter = lab.submit(f"{MPIRUN} {MPI_ALLREDUCE}", *HALF)
    wait_until(lambda: status(lab, "n0")["waiters"])
    lab.run("scancel", waiter.id)
    waiter.wait()
    holder.release()
    wait_until_clean(lab)

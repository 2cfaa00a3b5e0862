"""`berth status`, `explain` and `report`, on steps that really ran."""

import json
import re

import pytest
from support.lab import OPEN_ENDPOINTS, wait_until


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(
        contexts=[6, 20], plugin="mode@watched=observe", conf="PartitionName=watched Nodes=ALL"
    )


def status(lab):
    return json.loads(lab.on("n0", "berth", "status", "--json").stdout)


def from_syslog(lab, *words):
    return lab.run("berth", *words, "-", input=lab.log("syslog")).stdout


def test_status_shows_grants_waiters_and_contexts_used_outside_berth(lab):
    release = lab.new_path()
    outsider = lab.start(OPEN_ENDPOINTS, "--hold", release, node="n0")
    outsider.wait_for_output("ok endpoints=1")
    step = f"srun --overlap -n4 --hfi-contexts=4 {OPEN_ENDPOINTS} --hold {release}"
    job = lab.submit(f"{step} & {step}; wait", "--exclusive", "-w", "n0")
    job.wait_for_output("ok endpoints=1", 4)
    seen = wait_until(lambda: (now := status(lab))["waiters"] and now)

    device = seen["devices"][0]
    assert [device[key] for key in ("quotas", "granted", "open", "outside", "free")] == [
        6,
        4,
        5,
        1,
        1,
    ]
    assert [(step["job"], step["contexts"]) for step in seen["steps"]] == [(int(job.id), 4)]
    assert [process["command"] for process in seen["outside"]] == ["open_endpoints"]
    as_user = lab.run("srun", "--jobid", job.id, "--overlap", "-n1", "berth", "status").stdout
    for heading in ("Quotas:", "Grants:", "Waiting:"):
        assert heading in as_user

    release.touch()
    job.wait(check=True)
    outsider.wait(check=True)
    wait_until(lambda: status(lab)["devices"][0]["free"] == 6 and not status(lab)["quotas"])


def too_many_ranks(lab, partition):
    """Runs a job whose step cannot fit on n0, and waits until both nodes have logged that."""
    job = lab.submit("srun -O -n50 --mpi=pmi2 true", "-p", partition, "-N2", "--exclusive")
    done = job.wait()
    wait_until(lambda: lab.log("syslog").count(f'"name":"{job.id}.0"') == 2)
    return job.id, done


def test_explain_says_why_a_step_was_refused(lab):
    job, done = too_many_ranks(lab, "debug")
    assert done.returncode == 69
    text = from_syslog(lab, "explain", job)
    assert f"Step {job}.batch ran as a launcher" in text
    assert f"Step {job}.0 was refused, as it can never fit" in text
    assert re.search(r"n0 hfi1_0 needs \d+ contexts for \d+ ranks \(max_share=4\), and has 6", text)
    assert "would have fitted here: --ntasks-per-node=24" in text
    decisions = json.loads(from_syslog(lab, "explain", "--json", f"{job}.0"))["decisions"]
    assert [decision["node"] for decision in decisions] == ["n0", "n1"]


def test_the_report_says_what_observe_would_have_refused_or_shared(lab):
    job, done = too_many_ranks(lab, "watched")
    assert done.returncode == 0
    lab.sbatch("srun --ntasks-per-node=12 --mpi=pmi2 true", "-p", "watched", "-N2", "--exclusive")

    def observed():
        return json.loads(from_syslog(lab, "report", "--json"))["modes"]["observe"]

    def sharers_of_ranks():
        return [step["sharers"] for step in observed()["shared"] if step["step"] == 0]

    assert wait_until(sharers_of_ranks) == [2]
    assert [step["job"] for step in observed()["refused"]] == [int(job)]
    assert "would have been refused" in from_syslog(lab, "explain", job)
    rows = [line.split() for line in from_syslog(lab, "report", "--since=1h").splitlines()]
    assert ["n0", "hfi1_0", "6", "6", "6"] in [row[:5] for row in rows]


def test_the_report_weighs_the_jobs_that_use_mpirun(start_lab):
    lab = start_lab(contexts=[20, 1], plugin="mode=observe")
    mpirun = "mpirun.openmpi --bind-to none true"
    cramped = lab.submit(mpirun, "-N2", "-n32")
    cramped.wait(check=True)
    array = lab.submit("true", "--array=5", "-w", "n1", "-n3", "--exclusive")
    array.wait(check=True)
    wait_until(lambda: f'"name":"{array.id}.batch"' in lab.log("syslog"))

    observed = json.loads(from_syslog(lab, "report", "--json"))["modes"]["observe"]
    (step,) = observed["cramped"]
    assert step["job"] == int(cramped.id) and "16 tasks cannot fit on n1" in step["reason"]
    assert [(step["job"], step["sharers"]) for step in observed["shared"]] == [(int(array.id), 3)]
    assert "an mpirun there may fail" in from_syslog(lab, "report")
    assert f"of array task {array.id}_5" in from_syslog(lab, "explain", f"{array.id}_5")

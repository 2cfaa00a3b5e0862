"""`berth status`, `explain` and `report`, on steps that really ran."""

import json
import re

import pytest
from support.lab import MPI_ALLREDUCE, OPEN_ENDPOINTS, wait_until


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(
        contexts=[6, 20], plugin="mode@watched=observe", conf="PartitionName=watched Nodes=ALL"
    )


def status(lab):
    return json.loads(lab.on("n0", "berth", "status", "--json").stdout)


def counts(device, keys):
    return [device[key] for key in keys.split()]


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
    assert counts(device, "quotas promised granted claimed") == [4, 4, 4, 0]
    assert counts(device, "open outside free") == [5, 1, 1]
    assert [waiter["wants"]["contexts"] for waiter in seen["waiters"]] == [{"hfi1_0": 4}]
    assert [(step["job"], step["contexts"]) for step in seen["steps"]] == [(int(job.id), 4)]
    assert [process["command"] for process in seen["outside"]] == ["open_endpoints"]
    as_user = lab.run("srun", "--jobid", job.id, "--overlap", "-n1", "berth", "status").stdout
    for heading in ("Grants:", "Waiting:", "PROMISED"):
        assert heading in as_user

    release.touch()
    job.wait(check=True)
    outsider.wait(check=True)
    wait_until(lambda: status(lab)["devices"][0]["free"] == 6)


def test_status_shows_a_promise_that_is_not_open_and_nothing_for_a_share(lab):
    release = lab.new_path()
    script = f"echo started; until [ -e {release} ]; do sleep 0.1; done"
    jobs = [lab.submit(script, "-w", "n0", "-n8", *more) for more in (["--hfi-quota=2"], [])]
    for job in jobs:
        job.wait_for_output("started")
    seen = status(lab)
    assert [(job["job"], job["contexts"]) for job in seen["quotas"]] == [(int(jobs[0].id), 2)]
    assert counts(seen["devices"][0], "quotas promised granted claimed open") == [2, 2, 0, 0, 0]
    assert "Promises to jobs:" in lab.on("n0", "berth", "status").stdout

    release.touch()
    for job in jobs:
        job.wait(check=True)
    wait_until(lambda: not status(lab)["quotas"])


def test_each_mpirun_has_its_own_line_in_status_explain_and_report(lab):
    release = lab.new_path()
    mpirun = f"mpirun.openmpi --bind-to none -n $ranks {OPEN_ENDPOINTS} --hold {release}"
    job = lab.submit(f"for ranks in 2 3; do {mpirun} & done; wait", "-w", "n0", "-n16")
    job.wait_for_output("ok endpoints=1", 5)
    seen = status(lab)
    assert [claim["launch"] for claim in seen["claims"]] == [1, 2]
    assert sorted(claim["ranks"] for claim in seen["claims"]) == [2, 3]
    claimed = sum(claim["contexts"] for claim in seen["claims"])
    assert counts(seen["devices"][0], "quotas claimed open") == [claimed] * 3
    assert counts(seen["devices"][0], "promised granted outside") == [0] * 3
    assert seen["steps"] == seen["outside"] == []
    release.touch()
    job.wait(check=True)

    wait_until(lambda: lab.log("syslog").count(f'"name":"{job.id}.batch"') == 3)
    text = from_syslog(lab, "explain", job.id)
    assert re.findall(rf"Launch (\d) in step {job.id}.batch got a claim", text) == ["1", "2"]
    assert f"(0 promised, 0 granted, {claimed} claimed)" in text
    report = json.loads(from_syslog(lab, "report", "--json"))
    assert report["modes"]["manage"]["launches"]["outcomes"] == {"claimed": 2}
    assert report["modes"]["manage"]["cramped"] == []
    assert [peak["claimed"] for peak in report["peaks"] if peak["node"] == "n0"] == [claimed]


def test_explain_and_report_tell_of_a_launch_that_was_refused(lab):
    script = f"mpirun.mpich -ppn 49 -n 50 {OPEN_ENDPOINTS}"
    job = lab.submit(script, "-N2", "--exclusive")
    assert job.wait().returncode != 0

    def refused():
        launches = json.loads(from_syslog(lab, "report", "--json"))["modes"]["manage"]["launches"]
        return [(each["job"], each["outcome"]) for each in launches["refused"]]

    assert wait_until(refused) == [(int(job.id), "never")]
    text = from_syslog(lab, "explain", job.id)
    assert re.search(rf"Launch 1 in step {job.id}.\w+ was refused, as it can never fit", text)
    assert "started by hydra_pmi_proxy" in text and "Berth told the user:" in text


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
    assert f"Step {job}.batch started at once, as it was not declared" in text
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
    assert ["n0", "hfi1_0", "6", "6", "6"] in [row[:4] + row[5:6] for row in rows]


def test_the_report_weighs_the_jobs_that_use_mpirun(start_lab):
    lab = start_lab(contexts=[20, 1], plugin="mode=observe")
    # With ranks that exit at once, Open MPI 5.0.7's mpirun often hangs, without Berth too.
    over_tcp = "--mca pml ob1 --mca btl tcp,self"
    mpirun = f"mpirun.openmpi --bind-to none --map-by ppr:1:node {over_tcp} {MPI_ALLREDUCE}"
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

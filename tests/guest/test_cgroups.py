"""What runs as the user is in its job's cgroup, and Slurm's cgroups say how long an entry lives.

The two nodes have the same two CPUs and one state folder.
"""

import contextlib
import json
import re

import pytest
from support.guest import TIMEOUT, Guest
from support.lab import wait_until
from support.pmi import PMIX, all_ok
from support.steps import until

pytestmark = pytest.mark.guest

SITES = {
    "v2": (),
    "v2, contained": ("--conf=PrologFlags=Contain",),
    "v1, contained": ("--cgroup-v1", "--conf=PrologFlags=Contain"),
}


@pytest.fixture(
    scope="module",
    params=["v2", *(pytest.param(name, marks=pytest.mark.extra) for name in list(SITES)[1:])],
)
def site(request):
    return request.param


@pytest.fixture(scope="module")
def guest(site):
    with Guest(
        "--cores=2", "--nodes=2", "--plugin=qps=64 vote_timeout=120", *SITES[site]
    ) as booted:
        booted.warm_up()
        yield booted


def eventually(condition, what):
    return wait_until(condition, what, TIMEOUT)


def pids(guest, name):
    return guest.run("pgrep", "-x", name, check=False).stdout.split()


def entries(guest):
    """The ledger's, as any reader judges them with no help from the controller."""
    seen = json.loads(guest.run("env", "SLURM_CONF=/dev/null", "berth", "status", "--json").stdout)
    return {kind: len(seen[kind]) for kind in ("steps", "quotas")}


def wait_until_clean(guest):
    eventually(lambda: not guest.run("squeue", "--noheader").stdout, "an empty queue")
    eventually(lambda: not guest.run("pgrep", "^berth", check=False).stdout, "helpers to end")
    eventually(
        lambda: not guest.run("find", "/sys/fs/cgroup", "-name", "job_*").stdout,
        "the jobs' cgroups to go",
    )
    assert guest.run("sinfo", "--noheader", "--format=%t").stdout == "idle\n"


@contextlib.contextmanager
def allocation(guest):
    granted = guest.run("salloc", "--no-shell", "-N1", "-n1", user=True).stderr
    number = re.search(r"Granted job allocation (\d+)", granted)[1]
    yield number
    guest.run("scancel", number)


def test_the_agent_is_in_its_jobs_cgroup_and_its_data_outlives_the_nodes_last_task(guest, site):
    early, late = guest.new_path(), guest.new_path()
    actions = ["init", "put:k:1000000", "fence", f"await:{early}", "0@finish:0"]
    actions += [f"await:{late}", "check:k:1000000"]
    step = guest.start("srun", "--berth-pmi", "-N2", "-n2", PMIX, *actions, user=True)
    step.wait_for_output("fence ok", 2)

    agents = pids(guest, "berth-agent")
    assert len(agents) == 2
    for agent in agents:
        lines = guest.run("cat", f"/proc/{agent}/cgroup").stdout
        if site.startswith("v2"):
            job = "/sys/fs/cgroup" + re.search(r"(?m)^0::(.*/job_\d+)/berth_0$", lines)[1]
            assert int(guest.run("cat", f"{job}/berth_0/memory.current").stdout) > 1_000_000
        else:
            assert re.search(r"(?m):memory:.*/job_\d+$", lines)
        status = guest.run("cat", f"/proc/{agent}/status").stdout
        assert "Cpus_allowed_list:\t0\n" in status  # The job has one core of two.
    for keeper in pids(guest, "berth-keeper"):
        assert "/job_" not in guest.run("cat", f"/proc/{keeper}/cgroup").stdout

    early.touch()
    eventually(lambda: len(pids(guest, "berth-agent")) == 1, "the first node to end")
    late.touch()
    done = step.wait(check=True)
    all_ok(done, 2)
    assert "1 check ok" in done.stdout
    wait_until_clean(guest)


def test_the_agents_of_a_heterogeneous_step_are_in_the_jobs_cgroup(guest):
    go = guest.new_path()
    part = ("-N1", "-n1", *until(go))
    step = guest.start(
        "salloc", "-Q", "-N2", "-n2", "srun", "--berth-pmi", *part, ":", *part, user=True
    )
    step.wait_for_output("up", 2)
    agents = pids(guest, "berth-agent")
    cgroups = [guest.run("cat", f"/proc/{agent}/cgroup").stdout for agent in agents]
    assert [("/job_" in lines, "/step_" in lines) for lines in cgroups] == [(True, False)] * 2
    go.touch()
    step.wait(check=True)
    wait_until_clean(guest)


def test_a_grant_lasts_as_long_as_its_cgroup_has_a_process(guest):
    stay, go = guest.new_path(), guest.new_path()
    script = 'setsid -f "$@" >/dev/null; until [ -e "$0" ]; do sleep 1; done'
    step = guest.start(
        "srun", "--verbs-qps=8", "sh", "-c", f"echo up; {script}", go, *until(stay), user=True
    )
    step.wait_for_output("up")
    (stepd,) = guest.run("pgrep", "-f", r"^slurmstepd: \[[0-9]+\.0\]").stdout.split()
    (task,) = guest.run("pgrep", "-P", stepd, "-x", "sh").stdout.split()[:1]
    eventually(
        lambda: guest.run("pgrep", "-f", f"^sh -c echo up; until.*{stay}", check=False).stdout,
        "the daemon",
    )
    # With slurmstepd stopped, nobody kills the daemon, which is in no group of the task's.
    guest.run("kill", "-STOP", stepd)
    guest.run("kill", "-KILL", *pids(guest, "berth-keeper"), task)
    assert entries(guest)["steps"] == 1
    stay.touch()
    eventually(lambda: entries(guest)["steps"] == 0, "the grant's end")
    guest.run("kill", "-CONT", stepd)
    step.wait()

    # The next keeper to tidy removes the cgroup that this one has left.
    eventually(lambda: not guest.run("squeue", "--noheader").stdout, "an empty queue")
    guest.run("rm", "-f", "/run/berth/tidied")
    guest.run("srun", "true", user=True)
    wait_until_clean(guest)


def test_a_promise_ends_with_the_extern_step_where_there_is_one(guest, site):
    with allocation(guest) as job:
        guest.run("srun", f"--jobid={job}", "--hfi-quota=0", "true", user=True)
        assert entries(guest)["quotas"] == 1
    wait_until_clean(guest)
    assert entries(guest)["quotas"] == (0 if "contained" in site else 1)

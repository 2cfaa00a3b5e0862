"""Jobs that run on stock Slurm run with Berth, as soon and on the same cores."""

import itertools
import json
import os

import pytest
from support.lab import MPI_ALLREDUCE, OPEN_ENDPOINTS, wait_until
from support.steps import (
    BUSY,
    NEVER,
    Holder,
    allocate,
    environments,
    in_job,
    said,
    status,
    until,
)

WIDE = ("-N2", "--ntasks-per-node=8")
AT_ONCE = {"SLURM_BERTH_WAIT": "0"}  # A wait would be a refusal.
MPIRUN = ("mpirun.openmpi", "--bind-to", "none")
CPUS = sorted(os.sched_getaffinity(0))


@pytest.fixture(scope="module")
def large_lab(start_module_lab):
    return start_module_lab(cpus=32, contexts=[6, 20])


@pytest.fixture
def large(large_lab):
    yield large_lab
    large_lab.cancel_jobs()


def mpi_job(launcher, *shape):
    if launcher == "srun":
        return ("srun", *shape, "--mpi=pmix", MPI_ALLREDUCE)
    return ("salloc", "-Q", *shape, *MPIRUN, MPI_ALLREDUCE)


def test_a_wide_step_that_is_not_mpi_runs_and_hears_nothing(large):
    done = large.run("srun", *WIDE, "hostname")
    assert sorted(done.stdout.split()) == ["n0"] * 8 + ["n1"] * 8
    assert done.stderr == ""


def test_overlapping_steps_run_together(large):
    job, release = allocate(large, *WIDE), large.new_path()
    steps = [large.start(*job, "--overlap", *WIDE, *until(release)) for _ in range(3)]
    for step in steps:
        step.wait_for_output("up", 16)
    assert status(large, "n0")["steps"] == []
    release.touch()
    assert [step.wait(check=True).stderr for step in steps] == [""] * 3


@pytest.mark.parametrize("declared", [[], ["--mpi=pmix"]])
def test_a_monitor_holds_up_no_mpi_step_where_pmix_is_the_default(start_lab, declared):
    lab = start_lab(cpus=8, contexts=8, conf="MpiDefault=pmix")
    step, release = (*allocate(lab, *WIDE), "--overlap", *WIDE), lab.new_path()
    monitor = lab.start(*step, *until(release))
    monitor.wait_for_output("up", 16)
    mpi = lab.start(*step, *declared, MPI_ALLREDUCE, release, env=AT_ONCE)
    mpi.wait_for_output("ok ranks=16")
    assert lab.contexts("n0") == 8
    release.touch()
    assert said(mpi.wait(check=True)) == said(monitor.wait(check=True)) == []


@pytest.mark.skipif(len(CPUS) < 2, reason="masks can differ only with two CPUs")
def test_tasks_keep_the_cpus_that_slurm_gave_them(start_lab):
    masks = {}
    for plugin in ("", None):
        lab = start_lab(cpus=len(CPUS), plugin=plugin)
        job = allocate(lab, "-N2", "--exclusive")
        steps = [("-N2", "--ntasks-per-node=2"), ("-N1", "-n1", "--overlap", "--mpi=pmix")]
        masks[plugin] = [[task["mask"] for task in environments(lab, *job, *s)] for s in steps]
    assert masks[""] == masks[None]
    assert "," in masks[""][0][0]


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_small_jobs_that_open_nothing_keep_no_context_from_an_mpi_job(start_lab, launcher):
    lab = start_lab(cpus=16, contexts=6)
    release = lab.new_path()
    for sleeper in [lab.start("srun", "-N2", "-n2", *until(release)) for _ in range(6)]:
        sleeper.wait_for_output("up", 2)
    job = lab.start(*mpi_job(launcher, *WIDE), release, env=AT_ONCE)
    job.wait_for_output("ok ranks=16")
    assert (lab.contexts("n0"), lab.contexts("n1")) == (3, 3)
    release.touch()
    job.wait(check=True)


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_a_launch_that_cannot_run_on_its_share_takes_the_least_that_it_can(large, launcher):
    release = large.new_path()
    job = large.start(*mpi_job(launcher, "-N2", "--ntasks-per-node=10"), release, env=AT_ONCE)
    job.wait_for_output("ok ranks=20")
    assert (large.contexts("n0"), large.contexts("n1")) == (3, 6)
    release.touch()
    job.wait(check=True)


class TestPreemption:
    @pytest.fixture(scope="class")
    def site(self, start_module_lab):
        nodes = "Nodes=n[0-1] OverSubscribe=FORCE:1"
        conf = [
            "PreemptType=preempt/partition_prio",
            "PreemptMode=SUSPEND,GANG",
            f"PartitionName=debug {nodes} PriorityTier=1 Default=YES",
            f"PartitionName=urgent {nodes} PriorityTier=2",
        ]
        return start_module_lab(cpus=4, contexts=4, conf=conf, plugin="qps=16")

    WHOLE = ("-N2", "--ntasks-per-node=4")

    @pytest.mark.parametrize("launcher", ["srun", "mpirun"])
    def test_a_job_that_preempts_a_sleep_starts_at_once(self, site, launcher):
        release = site.new_path()
        victim = site.submit("srun sh -c 'echo up; exec sleep 600'", *self.WHOLE)
        victim.wait_for_output("up", 8)
        job = site.start(*mpi_job(launcher, "-p", "urgent", *self.WHOLE), release, env=AT_ONCE)
        job.wait_for_output("ok ranks=8")
        assert (victim.state(), site.contexts("n0")) == ("SUSPENDED", 4)
        release.touch()
        assert said(job.wait(check=True)) == []
        urgent = ("srun", "-p", "urgent", *self.WHOLE, "--verbs-qps=16", "--berth-wait=0")
        assert site.run(*urgent, "printenv", "BERTH_VERBS_QPS").stdout.split() == ["16"] * 8
        site.cancel_jobs()

    def test_a_refusal_says_that_the_holder_is_suspended(self, site):
        victim = site.submit(f"srun {OPEN_ENDPOINTS} --hold={site.new_path()}", *self.WHOLE)
        victim.wait_for_output("ok endpoints=1", 8)
        step = (*allocate(site, "-p", "urgent", *self.WHOLE), *self.WHOLE, "--mpi=pmix")
        stopped = ("pgrep", "--count", "--runstates=T", "--exact", OPEN_ENDPOINTS.name)
        for node in site.nodes:
            wait_until(lambda n=node: site.on(n, *stopped, check=False).stdout == "4\n")
        done = site.run(*step, "--berth-wait=5", "hostname", check=False)
        assert (done.returncode, done.stdout) == (BUSY, "")
        assert f"Job {victim.id} is suspended" in said(done)[-2]
        assert "--hfi-contexts=0 if the program does not use Omni-Path" in said(done)[-1]
        assert len(site.run(*step, "--hfi-contexts=0", "hostname").stdout.split()) == 8
        site.cancel_jobs()


def test_small_steps_that_keep_arriving_do_not_starve_a_large_one(start_lab):
    lab = start_lab(nodes=1, cpus=16, contexts=4)
    job = allocate(lab, "--exclusive")
    step = (*job, "--overlap", "-n1")
    first = Holder(lab, *step, "--hfi-contexts=1", ranks=1, env=in_job(job))
    release = lab.new_path()
    large = lab.start(*step, "--hfi-contexts=4", *until(release))
    wait_until(lambda: status(lab, "n0")["waiters"])
    # Three contexts are free, but whoever took one now would delay the large step.
    kinds = itertools.cycle([["--hfi-contexts=1"], ["--hfi-rails=1"]])
    small = [lab.start(*step, *next(kinds), *until(release)) for _ in range(3)]
    wait_until(lambda: len(status(lab, "n0")["waiters"]) == 4)
    first.release()
    large.wait_for_output("up\n")
    assert [each.stdout for each in small] == [""] * 3
    release.touch()
    for each in (large, *small):
        each.wait(check=True)


@pytest.mark.parametrize("command", ["sbatch", "salloc", "srun"])
def test_a_promise_that_no_node_can_keep_is_refused_at_submission(large, command):
    tail = ["--wrap=true", "--output=/dev/null"] if command == "sbatch" else ["true"]
    done = large.run(command, "--hfi-quota=99", *tail, check=False)
    assert done.returncode == NEVER
    assert "--hfi-quota=99 asks for 99 contexts on each node" in said(done)[0]
    assert said(done)[0].endswith("no node has more than 20.")
    assert not large.run("squeue", "-h").stdout
    large.run(command, "--hfi-quota=20", "--exclusive", "-w", "n1", *tail)


def test_the_nodes_own_inventories_tell_what_no_node_can_keep(start_lab):
    lab = start_lab(cpus=8, contexts=2, plugin="gres=none")
    lab.on("head", "scontrol", "update", "NodeName=n[0-1]", "Gres=hfi:0")
    submit = ("sbatch", "--hold", "--hfi-quota=99", "--wrap=true")
    lab.run(*submit)  # Nothing says what the nodes have.
    lines = "".join(lab.on(node, "berth", "inventory").stdout for node in lab.nodes)
    assert [json.loads(line)["node"] for line in lines.splitlines()] == lab.nodes
    lab.on("head", "tee", "/etc/slurm/berth-nodes.json", input=lines)
    done = lab.run(*submit, check=False)
    assert done.returncode == NEVER
    assert "no node has more than 2." in done.stderr
    lab.run(*submit, "--berth=off")

"""Random mixes of jobs on random sites, each run with and without the plugin.

Jobs start one at a time and keep what they open until all have started, so both runs meet the same
neighbours. A job that passes on stock Slurm must pass with Berth, without a wait and on as many
CPUs. The exceptions are checked here against the site and the mix, and not against Berth's word: a
declared step that cannot fit, and a wait for contexts that stock Slurm would have had free only
because it lost their job, or because their step was declared and then opened nothing.
"""

import itertools
import math
import os
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from support.lab import MPI_ALLREDUCE, OPEN_ENDPOINTS, wait_until
from support.steps import decisions

MAX_SHARE = 4
# A job that waits for a suspended one can only time out.
SHORT_WAIT = {"SLURM_BERTH_WAIT": "20"}
SCHEDULING = {
    "plain": [],
    "oversubscription": ["PartitionName=debug Nodes=ALL Default=YES OverSubscribe=FORCE:2"],
    "suspension": [
        "PreemptType=preempt/partition_prio",
        "PreemptMode=SUSPEND,GANG",
        "PartitionName=debug Nodes=ALL Default=YES OverSubscribe=FORCE:1 PriorityTier=1",
        "PartitionName=urgent Nodes=ALL OverSubscribe=FORCE:1 PriorityTier=2",
    ],
    "gang": [
        "PreemptMode=GANG",
        "SchedulerTimeSlice=8",
        "SlurmctldTimeout=10",
        "PartitionName=debug Nodes=ALL Default=YES OverSubscribe=FORCE:2",
    ],
}
# Every task says where it may run, and then becomes its program.
TASK = """#!/usr/bin/python3 -ES
import os, sys
print(f"cpus {os.uname().nodename} {','.join(map(str, os.sched_getaffinity(0)))}", flush=True)
os.execvp(sys.argv[1], sys.argv[1:])
"""
STAY = """#!/bin/sh
echo "ok here"
until [ -e "$1" ]; do sleep 0.2; done
"""


@dataclass
class Site:
    scheduling: str
    default_mpi: str
    cpus: int
    contexts: list
    hfis: int
    dead_port: str | None

    @classmethod
    def draw(cls, seed):
        dice = random.Random(seed)
        hfis = dice.choice([1, 1, 2])
        return cls(
            scheduling=list(SCHEDULING)[seed % len(SCHEDULING)],
            default_mpi=dice.choice(["none", "pmi2", "pmix", "pmix"]),
            # Slurm binds tasks only where a node has no more CPUs than the machine.
            cpus=dice.choice([max(2, min(4, len(os.sched_getaffinity(0)))), 6, 8, 8]),
            contexts=[dice.choice([1, 2, 3, 4, 6]), dice.choice([2, 4, 8, 20])],
            hfis=hfis,
            dead_port=dice.choice(["n0", "n1"]) if hfis == 2 and dice.random() < 0.7 else None,
        )

    def start(self, start_lab, plugin):
        conf = [f"MpiDefault={self.default_mpi}", *SCHEDULING[self.scheduling]]
        lab = start_lab(
            cpus=self.cpus, contexts=self.contexts, hfis=self.hfis, conf=conf, plugin=plugin
        )
        if self.dead_port:
            lab.command("port", self.dead_port, "hfi1_1", "down")
        lab.write("task", TASK)
        lab.write("stay", STAY)
        return lab

    def fewest_contexts(self):
        return min(
            each * (self.hfis - (self.dead_port == f"n{node}"))
            for node, each in enumerate(self.contexts)
        )


@dataclass
class Job:
    kind: str
    options: list
    commands: list  # They run at once. Each ends with the name of a file to wait for.
    lines: int  # That start with "ok", once all is up.
    declared_ranks: int = 0  # On each node, in a declared step of several nodes.

    @classmethod
    def draw(cls, dice, site):
        each = dice.choice([1, 2, site.cpus // 2, site.cpus // 2, dice.randint(1, site.cpus)])
        wide = ["-N2", f"--ntasks-per-node={each}"]
        declares = site.default_mpi != "pmix" or dice.random() < 0.5
        srun = f"srun -K {'--mpi=pmix' if declares else ''}"
        declared = each if declares else 0
        mpi, stay = f"./task {MPI_ALLREDUCE}", "./task ./stay"
        threads = max(1, min(dice.choice([2, 3]), site.cpus // 2))
        teams = max(1, each // threads)
        farm = min(each, 3)
        jobs = [
            cls("serial", ["-n1"], [dice.choice([stay, f"srun {stay}"])], 1),
            cls("wide", wide, [f"srun {stay}"], 2 * each),
            cls("srun", wide, [f"{srun} {mpi}"], 1, declared),
            cls("one node", ["-N1", f"-n{each}"], [f"{srun} {mpi}"], 1),
            cls("mpirun", wide, [f"mpirun.openmpi --bind-to none {mpi}"], 1),
            cls("hydra", wide, [f"mpiexec.hydra ./task {OPEN_ENDPOINTS} --hold"], 2 * each),
            cls(
                "helper",
                wide,
                [f"srun --overlap {stay}", f"{srun} --overlap {mpi}"],
                2 * each + 1,
                declared,
            ),
            cls(
                "farm",
                ["-N2", f"--ntasks-per-node={farm}"],
                [f"{srun} --exact -N2 -n2 --ntasks-per-node=1 {dice.choice([mpi, stay])}"] * farm,
                0,
            ),
            cls(
                "hybrid",
                ["-N2", f"--ntasks-per-node={teams}", f"-c{threads}"],
                [f"{srun} -c{threads} {mpi}"],
                1,
                teams if declares else 0,
            ),
        ]
        job = dice.choice(jobs)
        job.lines = job.lines or sum(1 if mpi in command else 2 for command in job.commands)
        if site.scheduling == "suspension" and dice.random() < 0.4:
            job.options = [*job.options, "--partition=urgent"]
        return job

    @property
    def declares_in_vain(self):
        return any("--mpi=" in command and "./stay" in command for command in self.commands)

    def script(self, go, release):
        # A job that has failed stays too, so that Slurm places the next alike in both runs.
        started = [f"({command} {release} || echo 'job failed') &" for command in self.commands]
        return "\n".join(
            [f"./stay {go} >/dev/null", *started, "wait", f"./stay {release} >/dev/null"]
        )


@dataclass
class Result:
    output: str
    neighbours: list  # The jobs that were there when it started, by index.

    @property
    def passed(self):
        return not re.search("job failed|failed endpoints", self.output)

    @property
    def waited(self):
        return "waits up to" in self.output

    def cpus(self):
        """For each node, how many the job's tasks may use between them."""
        found = {}
        for node, mask in re.findall(r"^cpus (\S+) ([0-9,]+)$", self.output, re.MULTILINE):
            found.setdefault(node, set()).update(mask.split(","))
        return sorted(map(len, found.values()))


def start(lab, job, release):
    """Returns once the job is up, has failed or waits for Berth. None, if it waits for Slurm."""
    go = lab.new_path()
    batch = lab.submit(job.script(go, release), *job.options, env=SHORT_WAIT)

    def is_placed():
        state, reason = lab.run("squeue", "-h", "-j", batch.id, "-o", "%T %r").stdout.split()[:2]
        return state if state != "PENDING" or reason != "None" else None

    if wait_until(is_placed) == "PENDING":
        lab.run("scancel", batch.id)
        return None
    # An srun that finds its job suspended sleeps for a minute, or for SlurmctldTimeout if longer.
    wait_until(lambda: batch.state() == "RUNNING")
    go.touch()

    def has_settled():
        result = Result(batch.output, [])
        up = len(re.findall("^ok ", result.output, re.MULTILINE)) >= job.lines
        return up or result.waited or not result.passed

    wait_until(has_settled, lambda: f"{job} to start:\n{batch.output}")
    return batch


def run_mix(lab, jobs):
    results = {}
    while len(results) < len(jobs):
        release, running = lab.new_path(), {}
        for index, job in enumerate(jobs):
            if index not in results and (batch := start(lab, job, release)):
                running[index] = batch
        assert running, f"Slurm starts none of {jobs}"
        release.touch()
        for index, batch in running.items():
            # The ranks that are left of a failed launch may never end.
            if not Result(batch.output, []).passed:
                lab.run("scancel", batch.id, check=False)
            results[index] = Result(batch.wait().stdout, [i for i in running if i < index])
    return [results[index] for index in range(len(jobs))]


def judge(site, jobs, stock, berth, index):
    """What became of one job. `stock` and `berth` have the results of the whole mix."""
    job, before, after = jobs[index], stock[index], berth[index]
    if not before.passed:
        return "saved" if after.passed else "fails either way"
    story = f"{site}\n{job}\nwithout Berth:\n{before.output}\nwith Berth:\n{after.output}"
    if math.ceil(job.declared_ranks / MAX_SHARE) > site.fewest_contexts():
        assert "refused: " in after.output, story
        assert "--ntasks-per-node" in after.output, story
        return "declared, and above max_share"
    cause = None
    if any(not stock[other].passed for other in after.neighbours):
        cause = "waited for a job that stock Slurm lost"
    elif any(jobs[other].declares_in_vain for other in [*after.neighbours, index]):
        cause = "waited, as a declared step opened nothing"
    if after.waited and cause:
        # Where jobs are suspended, the short wait can run out.
        may_time_out = site.scheduling in ("suspension", "gang") and "refused after" in after.output
        assert after.passed or may_time_out, story
        return cause
    assert after.passed, story
    assert after.cpus() == before.cpus() != [], story
    assert not after.waited, story
    return "unharmed"


def compare(start_lab, seed, mixes, berths_pmi=False):
    site, dice, verdicts = Site.draw(seed), random.Random(-seed), Counter()
    if berths_pmi:
        site.default_mpi = "pmix"
    labs = [site.start(start_lab, plugin) for plugin in (None, "pmi=berth" if berths_pmi else "")]
    for _ in range(mixes):
        jobs = [Job.draw(dice, site) for _ in range(dice.randint(2, 4))]
        with ThreadPoolExecutor() as pool:
            stock, berth = pool.map(run_mix, labs, itertools.repeat(jobs))
        verdicts.update(judge(site, jobs, stock, berth, index) for index in range(len(jobs)))
    assert verdicts["unharmed"] > 0
    # Berth says when a launch waits for others. The only silent delays are those of its faults.
    assert not {"unmanaged", "fault"} & {line["outcome"] for line in decisions(labs[1])}
    return verdicts


@pytest.fixture(scope="module")
def totals():
    counts = Counter()
    yield counts
    print(f"\nJobs of all scenarios: {dict(counts)}")


@pytest.mark.parametrize("seed", range(4))
def test_a_job_that_runs_on_stock_slurm_runs_with_berth(start_lab, totals, seed):
    totals.update(compare(start_lab, seed, mixes=2))


@pytest.mark.soak
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", range(100, 140))
def test_that_holds_in_200_scenarios(start_lab, totals, seed):
    verdicts = compare(start_lab, seed, mixes=5)
    print(dict(verdicts))
    totals.update(verdicts)


@pytest.mark.soak
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", range(200, 208))
def test_that_holds_with_berths_pmi_as_the_default(start_lab, seed):
    print(dict(compare(start_lab, seed, mixes=3, berths_pmi=True)))

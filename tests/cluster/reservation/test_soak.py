"""Mixed steps and launches, while all that they depend on is killed, stopped, damaged or hung."""

import math
import os
import random
import shlex
import shutil
import signal
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from support.faults import Fault
from support.lab import OPEN_ENDPOINTS, UNBOUND, wait_until
from support.steps import allocate, decisions, in_job, said, status, wait_until_clean

QUOTA = 3  # Each job has a third of nine contexts.
HUNG_SECONDS = 150  # Well beyond the steps' wait and the vote's deadline.
HELPERS = ("berth-keeper step", "berth-agent")
TIMEOUTS = ["PrologEpilogTimeout", "UnkillableStepTimeout", "KillWait", "MessageTimeout"]


# Runs each script whose name it reads. Entering the lab anew would take longer than a step does.
STARTER = """exec <>"$0"; while read -r stem; do
    { (source $stem.sh) </dev/null &>$stem.out; echo $? >$stem.status; } 2>/dev/null &
done"""


class Soak:
    def __init__(self, lab, seed, hangs):
        self.lab = lab
        self.dice = random.Random(seed)
        self.slots = lab.folder / "slots"
        self.slots.mkdir()
        self.slots.chmod(0o777)
        self.task = shutil.copy(Path(__file__).with_name("soak_task.py"), lab.folder)
        self.running = {}
        self.queue = lab.new_path()
        os.mkfifo(self.queue)
        self.queue.chmod(0o666)
        lab.start("bash", "-c", STARTER, self.queue)
        self.ends = Counter()
        self.hangs = hangs
        self.cures = {}  # What ends the fault that lasts on a node or in a job, and when.
        for node in lab.nodes:
            lab.on(node, "mkdir", "-p", "/run/berth")
            lab.on(node, "mount", "-t", "tmpfs", "-o", "size=1m,mode=755", "ledger", "/run/berth")
        # An srun that finds its job suspended would sleep for minutes before it tried again.
        shape = ("-N3", "--ntasks-per-node=6")
        self.jobs = [(*allocate(lab, *shape), "--immediate=5") for _ in range(2)]

    def task_for(self, seconds):
        return ["/usr/bin/python3", "-IS", self.task, self.slots, seconds, QUOTA]

    def start_step(self):
        dice = self.dice
        nodes = dice.sample(self.lab.nodes, dice.randint(1, 3))
        job = dice.choice(self.jobs)
        srun, env = (*job, "--overlap"), in_job(job)
        if dice.random() < 0.1:
            srun, env = ("srun", "-c3"), {}
        kind = dice.choice(["--mpi=none", "--mpi=pmi2", "--berth-pmi", "--hfi-contexts=2",
                            "--hfi-contexts=3", "--hfi-contexts=4"])  # fmt: skip
        shape = (
            f"-N{len(nodes)}",
            "-w",
            ",".join(nodes),
            f"--ntasks-per-node={dice.randint(1, 2)}",
        )
        task = self.task_for(dice.uniform(0, 0.2))
        # Where a step is not declared, that is a claim.
        task += [OPEN_ENDPOINTS] if dice.random() < (0.4 if kind == "--mpi=none" else 0.02) else []
        wait = f"--berth-wait={dice.choice([0, 2, 20])}"
        words = (*srun, *shape, kind, wait, *task)
        if dice.random() < 0.02:
            words, env = (
                ("salloc", "-Q", "-c3", *shape, wait, "mpirun.openmpi", *task[:6], OPEN_ENDPOINTS),
                UNBOUND,
            )
        stem = self.lab.new_path()
        variables = [f"{name}={value}" for name, value in env.items()]
        stem.with_suffix(".sh").write_text(f"exec env {shlex.join(map(str, [*variables, *words]))}")
        self.queue.write_text(f"{stem}\n")
        self.running[stem] = time.monotonic()

    def collect(self):
        self.cure(time.monotonic())
        for stem, began in list(self.running.items()):
            script, output, end = (stem.with_suffix(part) for part in (".sh", ".out", ".status"))
            if not (end.exists() and (code := end.read_text().strip())):
                assert time.monotonic() - began < HUNG_SECONDS, (
                    f"{script.read_text()}\n{output.read_text()}"
                )
                continue
            del self.running[stem]
            self.ends["granted" if code == "0" and b"granted" in output.read_bytes() else code] += 1

    def processes(self, node, pattern):
        """Each as its id and its parent's."""
        lines = self.lab.on(node, "ps", "-eo", "pid=,ppid=,args=").stdout.splitlines()
        return [line.split()[:2] for line in lines if pattern in line]

    def kill(self, node, pattern):
        if victims := self.processes(node, pattern):
            self.lab.on(node, "kill", "-KILL", self.dice.choice(victims)[0], check=False)

    def kill_task(self, node):
        self.kill(node, "soak_task.py")

    def kill_agent(self, node):
        self.kill(node, "berth-agent")

    def kill_keeper(self, node):
        self.kill(node, "berth-keeper step")

    def kill_slurmstepd(self, node):
        """Of a step that lasts long enough to be hit. Its task lives on, and keeps its grant."""
        job = self.dice.choice(self.jobs)
        words = (*job, "--overlap", "-N1", "-n1", "-w", node, "--hfi-contexts=1", "--berth-wait=20")
        step = self.lab.start(*words, *self.task_for(2), env=in_job(job))
        wait_until(
            lambda: self.collect() or step.stdout or not step.running(), timeout=HUNG_SECONDS
        )
        for _, parent in self.processes(node, f"{self.slots} 2 "):
            if (
                parent != "1"
                and self.lab.on(node, "kill", "-9", parent, check=False).returncode == 0
            ):
                self.ends["lost its slurmstepd"] += 1
        # With or without a plugin, srun would wait for that slurmstepd for ever.
        step.signal(signal.SIGKILL)

    def kill_srun(self, _node):
        self.kill("head", "srun --jobid")

    def cancel_waiting_step(self, node):
        for waiter in status(self.lab, node)["waiters"][:1]:
            self.lab.run("scancel", f"{waiter['job']}.{waiter['step']}", check=False)

    def restart_slurmd(self, node):
        self.lab.command("restart", node)

    def lasts(self, place, cure):
        """Often past Berth's timeouts and Slurm's."""
        self.cures[place] = (cure, time.monotonic() + self.dice.choice([0.5, 1, 4, 7]))

    def cure(self, now):
        for place in [place for place, (_, due) in self.cures.items() if due <= now]:
            self.cures.pop(place)[0]()

    def fill_disk(self, node):
        self.lab.on(node, "dd", "if=/dev/zero", "of=/run/berth/filler", check=False)
        self.lasts(node, lambda: self.lab.on(node, "rm", "-f", "/run/berth/filler"))

    def hang(self, kind, node):
        self.lasts(node, Fault(self.lab, node, kind).end)

    def stop_helpers(self, node):
        helpers = [pid for name in HELPERS for pid, _ in self.processes(node, name)]
        if victims := self.dice.sample(helpers, min(len(helpers), 2)):
            self.lab.on(node, "kill", "-STOP", *victims, check=False)
            self.lasts(node, lambda: self.lab.on(node, "kill", "-CONT", *victims, check=False))

    def suspend_job(self, _node):
        if "head" in self.cures:
            return
        job = self.jobs.pop(self.dice.randrange(2))
        number = in_job(job)["SLURM_JOB_ID"]
        self.lab.on("head", "scontrol", "suspend", number)

        def resume():
            self.lab.on("head", "scontrol", "resume", number)
            self.jobs.append(job)

        self.lasts("head", resume)

    def corrupt_ledger(self, node):
        shred = ("-type", "f", "!", "-name", "filler", "-exec", "shred", "-n1", "{}", "+")
        self.lab.on(node, "find", "/run/berth", *shred, check=False)

    def run(self, steps, at_once, steps_per_harm):
        harms = [self.kill_task, self.kill_agent, self.kill_keeper, self.kill_slurmstepd,
                 self.kill_srun, self.cancel_waiting_step, self.restart_slurmd, self.fill_disk,
                 self.corrupt_ledger, self.stop_helpers, self.suspend_job,
                 *(partial(self.hang, kind) for kind in self.hangs)]  # fmt: skip
        for number in range(1, steps + 1):
            self.wait_for_fewer_than(at_once)
            self.start_step()
            if number % steps_per_harm == 0:
                node = self.dice.choice(self.lab.nodes)
                if node in self.cures:
                    self.cures.pop(node)[0]()
                harms[number // steps_per_harm % len(harms)](node)
        self.cure(math.inf)
        self.wait_for_fewer_than(1)

    def wait_for_fewer_than(self, count):
        wait_until(lambda: self.collect() or len(self.running) < count, timeout=2 * HUNG_SECONDS)


@pytest.mark.parametrize(
    "steps", [45, pytest.param(10_000, marks=[pytest.mark.soak, pytest.mark.timeout(3 * 3600)])]
)
def test_nothing_is_granted_twice_leaked_drained_or_hung(start_lab, steps):
    is_long = steps > 1000
    # Beside other tests, Slurm itself can miss the rest of these.
    conf = [f"{name}=5" for name in (TIMEOUTS if is_long else TIMEOUTS[:1])]
    lab = start_lab(nodes=3, cpus=18, contexts=9, plugin="vote_timeout=5 borrow=no", conf=conf)
    soak = Soak(lab, steps, ["lock", "file", "syslog", *(["folder"] if is_long else [])])
    soak.run(steps, *((20, 25) if is_long else (6, 3)))
    print(dict(soak.ends))
    report = soak.slots / "over-granted"
    assert not report.exists(), report.read_text()
    logged = decisions(lab)
    outcomes = Counter(entry["outcome"] for entry in logged)
    print(dict(outcomes))
    for entry in logged:
        if entry["outcome"] in ("granted", "claimed"):
            assert all(use["quotas"] <= use["usable"] for use in entry["devices"]), entry
    assert soak.ends["granted"] >= steps // 25
    assert outcomes["claimed"] >= steps // 100
    assert soak.ends["lost its slurmstepd"] >= steps // 1000

    # With their steps over, both jobs must find their whole quota free on every node.
    for job in soak.jobs:
        done = lab.run(*job, "--overlap", "-N3", "-n3", f"--hfi-contexts={QUOTA}", "true")
        assert not [line for line in said(done) if "unmanaged" in line]
    lab.cancel_jobs()
    wait_until_clean(lab)

"""Mixed steps, while tasks, agents, keepers, srun, slurmstepd, slurmd and the ledger are hurt."""

import random
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from support.lab import OPEN_ENDPOINTS, wait_until
from support.steps import allocate, in_job, said, status, wait_until_clean

QUOTA = 3  # Each job has a third of nine contexts.
AT_ONCE = 6
HUNG_SECONDS = 150  # Well beyond the steps' wait and the vote's deadline.


class Soak:
    def __init__(self, lab, seed):
        self.lab = lab
        self.dice = random.Random(seed)
        self.slots = lab.folder / "slots"
        self.slots.mkdir()
        self.slots.chmod(0o777)
        self.task = shutil.copy(Path(__file__).with_name("soak_task.py"), lab.folder)
        self.running = {}
        self.ends = Counter()
        self.full = set()
        for node in lab.nodes:
            lab.on(node, "mkdir", "-p", "/run/berth")
            lab.on(node, "mount", "-t", "tmpfs", "-o", "size=1m,mode=755", "ledger", "/run/berth")
        self.jobs = [allocate(lab, "-N3", "--ntasks-per-node=6") for _ in range(2)]

    def task_for(self, seconds):
        return ["/usr/bin/python3", "-ES", self.task, self.slots, seconds, QUOTA]

    def start_step(self):
        dice = self.dice
        nodes = dice.sample(self.lab.nodes, dice.randint(1, 3))
        job = dice.choice(self.jobs)
        srun, env = (*job, "--overlap"), in_job(job)
        if dice.random() < 0.2:
            srun, env = ("srun", "-c3"), {}
        kind = dice.choice(["--mpi=none", "--mpi=pmi2", "--berth-pmi", "--hfi-contexts=2",
                            "--hfi-contexts=3", "--hfi-contexts=4"])  # fmt: skip
        shape = (
            f"-N{len(nodes)}",
            "-w",
            ",".join(nodes),
            f"--ntasks-per-node={dice.randint(1, 2)}",
        )
        task = self.task_for(dice.uniform(0, 0.4))
        task += [OPEN_ENDPOINTS] if dice.random() < 0.1 else []
        wait = f"--berth-wait={dice.choice([0, 2, 20])}"
        self.running[self.lab.start(*srun, *shape, kind, wait, *task, env=env)] = time.monotonic()

    def collect(self):
        for step, began in list(self.running.items()):
            if step.running():
                assert time.monotonic() - began < HUNG_SECONDS, (
                    f"{step.process.args}\n{step.stdout}{step.stderr}"
                )
                continue
            del self.running[step]
            code = step.wait().returncode
            self.ends["granted" if code == 0 and "granted" in step.stdout else code] += 1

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
        wait_until(lambda: step.stdout or not step.running(), timeout=HUNG_SECONDS)
        for _, parent in self.processes(node, f"{self.slots} 2 "):
            if (
                parent != "1"
                and self.lab.on(node, "kill", "-9", parent, check=False).returncode == 0
            ):
                self.ends["lost its slurmstepd"] += 1
        # With or without a plugin, srun would wait for that slurmstepd for ever.
        step.signal(signal.SIGKILL)

    def kill_srun(self, _node):
        self.dice.choice(list(self.running)).signal(signal.SIGKILL)

    def cancel_waiting_step(self, node):
        for waiter in status(self.lab, node)["waiters"][:1]:
            self.lab.run("scancel", f"{waiter['job']}.{waiter['step']}", check=False)

    def restart_slurmd(self, node):
        self.lab.command("restart", node)

    def fill_disk(self, node):
        self.lab.on(node, "dd", "if=/dev/zero", "of=/run/berth/filler", check=False)
        self.full.add(node)

    def corrupt_ledger(self, node):
        shred = ("-type", "f", "!", "-name", "filler", "-exec", "shred", "-n1", "{}", "+")
        self.lab.on(node, "find", "/run/berth", *shred, check=False)

    def free_disks(self):
        while self.full:
            self.lab.on(self.full.pop(), "rm", "-f", "/run/berth/filler")

    def run(self, steps):
        harms = [self.kill_task, self.kill_agent, self.kill_keeper, self.kill_slurmstepd,
                 self.kill_srun, self.cancel_waiting_step, self.restart_slurmd, self.fill_disk,
                 self.corrupt_ledger]  # fmt: skip
        for number in range(steps):
            self.wait_for_fewer_than(AT_ONCE)
            self.start_step()
            if number % 3 == 2:
                self.free_disks()
                harms[number // 3 % len(harms)](self.dice.choice(self.lab.nodes))
        self.free_disks()
        self.wait_for_fewer_than(1)

    def wait_for_fewer_than(self, count):
        wait_until(lambda: self.collect() or len(self.running) < count, timeout=2 * HUNG_SECONDS)


@pytest.mark.parametrize(
    "steps", [54, pytest.param(1000, marks=[pytest.mark.soak, pytest.mark.timeout(3600)])]
)
def test_nothing_is_granted_twice_leaked_drained_or_hung(start_lab, steps):
    lab = start_lab(nodes=3, cpus=18, contexts=9, plugin="vote_timeout=5 borrow=no")
    soak = Soak(lab, seed=steps)
    soak.run(steps)
    print(dict(soak.ends))
    report = soak.slots / "over-granted"
    assert not report.exists(), report.read_text()
    assert soak.ends["granted"] >= steps // 10
    assert soak.ends["lost its slurmstepd"] >= steps // 100

    # With their steps over, both jobs must find their whole quota free on every node.
    for job in soak.jobs:
        done = lab.run(*job, "--overlap", "-N3", "-n3", f"--hfi-contexts={QUOTA}", "true")
        assert not [line for line in said(done) if "unmanaged" in line]
    lab.cancel_jobs()
    wait_until_clean(lab)

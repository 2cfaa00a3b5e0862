"""What Berth costs a busy node: CPU time, root's memory, and waits for the ledger's lock."""

import json
import os
import time
from functools import partial
from pathlib import Path

from harness import BUILD, Bench, BenchError, Lab, lab

ARRAY_JOBS = 200
CROWD = 3000
LIVE_STEPS, WAITERS, CONTEXTS = 1000, 100, 16
PYTHON = ("/usr/bin/python3", "-ES")
HERE = Path(__file__).parent


def busy_seconds() -> float:
    """Of the whole machine, which should be doing nothing else."""
    user, nice, system, _, _, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")


def array_cpu_seconds(cluster: Lab) -> float:
    script = f"""sbatch -Q --array=1-{ARRAY_JOBS} -o /dev/null --wrap=true
        while [ "$(squeue -h)" ]; do sleep 0.5; done"""
    before = busy_seconds()
    cluster.run("sh", "-ec", script)
    return busy_seconds() - before


def array(bench: Bench) -> None:
    with lab("--nodes=4") as berth, lab("--nodes=4", "--no-plugin") as stock:
        for cluster in (berth, stock):
            cluster.run("srun", "-N4", "true")
        ours, theirs = (partial(array_cpu_seconds, cluster) for cluster in (berth, stock))
        work = f"CPU time for an array of {ARRAY_JOBS} one-core jobs"
        bench.compare(work, "s", ours, {"no plugin": (theirs, 1.10)}, 7)


def allocate(cluster: Lab) -> tuple[str, ...]:
    """The words that start a step beside others in a new job."""
    job = cluster.run("sh", "-c", "salloc -Q --no-shell --exclusive && squeue -h -o %A").strip()
    return ("srun", f"--jobid={job}", "--overlap", "-n1")


def in_background(cluster: Lab, count: int, *words: str | Path) -> None:
    repeat = 'for _ in $(seq "$0"); do setsid -f "$@" </dev/null >/dev/null 2>&1; done'
    cluster.run("sh", "-c", repeat, str(count), *words)


def status(cluster: Lab) -> dict[str, list[object]]:
    return dict(json.loads(cluster.command("on", "n0", "berth", "status", "--json")))


def await_count(cluster: Lab, kind: str, count: int) -> None:
    """Until `berth status` has that many of `kind`."""
    for _ in range(600):
        if len(status(cluster)[kind]) >= count:
            return
        time.sleep(0.2)
    raise BenchError(f"the node never had {count} {kind}")


def memory(bench: Bench) -> None:
    large = "for i in $(seq 15); do export LARGE$i=$(printf %0100000d 0); done"
    crowd = f"{large}; for _ in $(seq {CROWD}); do /bin/sleep 900 & done; touch crowded; wait"
    with lab("--nodes=1") as cluster:
        srun = (*allocate(cluster), f"--chdir={cluster.folder}")
        in_background(cluster, 1, *srun, "--hfi-contexts=2", "bash", "-c", crowd)
        # A context that nobody has claimed makes each keeper look at that user's processes.
        opener = (BUILD / "tests/bin/open_endpoints", "--hold=/never")
        in_background(cluster, 1, *srun, "--berth=off", *opener)
        await_count(cluster, "outside", 1)
        while not (cluster.folder / "crowded").exists():
            time.sleep(0.2)

        def peak_mib() -> float:
            own_keeper = 'pgrep -f "berth-keeper step $SLURM_JOB_ID.$SLURM_STEP_ID$"'
            peak = f"grep VmHWM /proc/$({own_keeper})/status"
            return int(cluster.run(*srun, "--hfi-contexts=1", "sh", "-c", peak).split()[1]) / 1024

        work = f"A keeper's peak memory beside {CROWD} processes with 1.5 MB of environment each"
        bench.bound(work, "MiB", peak_mib, 10, 5)


def ledger(bench: Bench) -> None:
    with lab("--nodes=1", f"--contexts={CONTEXTS}") as cluster:
        srun = allocate(cluster)
        for started in range(0, LIVE_STEPS - CONTEXTS, 41):
            in_background(cluster, 41, *srun, "--hfi-contexts=0", "sleep", "3000")
            await_count(cluster, "steps", started + 41)
        holder = (*srun, "--hfi-contexts=1", "--berth-wait=400", "sleep", "2999")
        in_background(cluster, CONTEXTS, *holder)
        await_count(cluster, "steps", LIVE_STEPS)

        def longest_wait() -> float:
            in_background(cluster, WAITERS - len(status(cluster)["waiters"]), *holder)
            await_count(cluster, "waiters", WAITERS)
            return float(cluster.command("on", "n0", *PYTHON, HERE / "lock_waits.py", "sleep 2999"))

        work = f"The longest wait for the lock, with {LIVE_STEPS} live steps and {WAITERS} waiters"
        bench.bound(work, "ms", longest_wait, 100, 5)


GROUPS = {group.__name__: group for group in (array, memory, ledger)}

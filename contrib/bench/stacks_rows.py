"""How long `berth stacks` takes on a job that hangs, while its waiting ranks poll."""

import time

from harness import BUILD, Bench, BenchError, lab

NODES, RANKS, LATE = 9, 65, 2
START_SECONDS = 300


def stacks(bench: Bench) -> None:
    with lab(f"--nodes={NODES}", "--cpus=8", "--contexts=8") as cluster:
        output = cluster.folder / "output"
        launch = ("srun", "--mpi=pmix", BUILD / "tests/bin/late_rank", str(LATE))
        script = cluster.folder / "script"
        script.write_text('#!/bin/sh\nexec "$@"\n')
        shape = (f"-N{NODES}", f"-n{RANKS}", f"--output={output}")
        job = cluster.run("sbatch", "--parsable", *shape, script, *launch).strip()
        deadline = time.monotonic() + START_SECONDS
        while not output.exists() or output.read_text().count("ready ") < RANKS:
            if time.monotonic() > deadline:
                raise BenchError(f"{RANKS} ranks did not start within {START_SECONDS} s")
            time.sleep(0.5)

        def seconds() -> float:
            # This includes entering the lab, since the stopwatch would wait for an idle cluster.
            began = time.perf_counter()
            lines = cluster.run("berth", "stacks", job).splitlines()
            taken = time.perf_counter() - began
            if len(lines) != 2 or not lines[0].startswith(f"rank {LATE} on "):
                raise BenchError("berth stacks did not name the late rank:\n" + "\n".join(lines))
            return taken

        bench.bound(f"berth stacks: {RANKS} ranks on {NODES} nodes", "s", seconds, 5, 7)


GROUPS = {"stacks": stacks}

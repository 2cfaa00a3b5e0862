"""A small message over Soft-RoCE, in the guest. The ratio means something; the times do not."""

import json
import subprocess
import tempfile

from harness import ROOT, Bench, BenchError

# Below 200, berth-bench times each round trip by itself, as ib_send_lat does.
ITERATIONS = 199

# Runs each side whose name it reads, and prints one line for it. Both spin, a core for each end.
SIDES = f"""
berth() {{
    BERTH_TRANSPORTS=verbs BERTH_IDLE=spin mpirun.openmpi -n 2 --bind-to core \\
        berth-bench latency --size 8 --iterations {ITERATIONS} --json
}}
perftest() {{
    local words=(ib_send_lat --ib-dev=rxe0 --gid-index=1 --size=8 --iters={ITERATIONS} --CPU-freq)
    taskset -c 0 "${{words[@]}}" >&2 &
    until [[ $(ss -Hltn) ]]; do kill -0 $! || return; done
    taskset -c 1 "${{words[@]}}" 127.0.0.1 | awk '$1 == 8 {{print "{{\\"median_us\\":" $5 "}}"}}'
    wait
}}
while read -r side; do echo $("$side" </dev/null 2>log || cat log); done
"""


def verbs(bench: Bench) -> None:
    words = [str(ROOT / "contrib/lab/guest"), "--user", "--cores=2", "bash", "-c", "cd; " + SIDES]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(words, cwd=folder, stdin=pipe, stdout=pipe, text=True) as guest,
    ):

        def latency(side: str) -> float:
            assert guest.stdin and guest.stdout
            print(side, file=guest.stdin, flush=True)
            line = guest.stdout.readline()
            try:
                return float(json.loads(line)["median_us"])
            except ValueError:
                raise BenchError(f"{side} gave no latency in the guest: {line}") from None

        bench.compare(
            "8-byte latency over verbs, in the guest",
            "us",
            lambda: latency("berth"),
            {"ib_send_lat": (lambda: latency("perftest"), 1.15)},
            rounds=15,
        )


GROUPS = {"verbs": verbs}

"""stopwatch.py COMMAND...: prints the command's wall time in milliseconds, and after that its
output. Slurm is idle before it starts, and again before the next side takes its turn."""

import subprocess
import sys
import time


def await_idle() -> None:
    while subprocess.run(["squeue", "--noheader"], capture_output=True, check=True).stdout:
        time.sleep(0.02)


await_idle()
began = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True)
print(f"{1000 * (time.perf_counter() - began)}\n{done.stdout}")
await_idle()
sys.exit(done.returncode)

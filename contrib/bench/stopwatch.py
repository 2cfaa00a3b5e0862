"""stopwatch.py COMMAND...: waits until Slurm is idle, then prints the command's wall time in
milliseconds, and after that its output."""

import subprocess
import sys
import time

while subprocess.run(["squeue", "--noheader"], capture_output=True, check=True).stdout:
    time.sleep(0.02)
began = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True)
print(f"{1000 * (time.perf_counter() - began)}\n{done.stdout}")
sys.exit(done.returncode)

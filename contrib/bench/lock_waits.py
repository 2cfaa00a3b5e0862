"""lock_waits.py COMMAND: as root on a node, ends the processes with that command line, one every
half second. Meanwhile it takes the ledger's lock every 5 ms, and prints the longest that it had to
wait, in milliseconds."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
import time

holders = subprocess.check_output(["pgrep", "--full", f"^\\S*{sys.argv[1]}$"]).split()


def end_holders() -> None:
    for holder in holders:
        os.kill(int(holder), signal.SIGKILL)
        time.sleep(0.5)


ender = threading.Thread(target=end_holders)
ender.start()
longest = 0.0
with open("/run/berth/lock") as lock:
    while ender.is_alive():
        began = time.perf_counter()
        fcntl.flock(lock, fcntl.LOCK_EX)
        longest = max(longest, time.perf_counter() - began)
        fcntl.flock(lock, fcntl.LOCK_UN)
        time.sleep(0.005)
print(1000 * longest)

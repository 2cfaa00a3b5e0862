"""soak_task.py FOLDER SECONDS QUOTA [PROGRAM]: a task of the soak, which checks its grant.

The first task on a node locks one file for each context of the step's grant, out of as many as the
job's quota has. The kernel drops those locks when the task dies, however it dies. So if there are
too few to be had, Berth has granted something twice, and the task leaves a file that says so.
"""

import fcntl
import os
import sys
import time

folder, seconds, quota, *program = sys.argv[1:]
node, job = os.environ["SLURMD_NODENAME"], os.environ["SLURM_JOB_ID"]
wanted = int(os.environ.get("BERTH_HFI_CONTEXTS", 0)) if os.environ["SLURM_LOCALID"] == "0" else 0

held = {}
with open(f"{folder}/{node}-{job}-turn", "w") as turn:
    fcntl.flock(turn, fcntl.LOCK_EX)
    for slot in range(int(quota)):
        if len(held) < wanted:
            file = open(f"{folder}/{node}-{job}-{slot}", "w")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held[slot] = file
            except BlockingIOError:
                file.close()
if len(held) < wanted:
    with open(f"{folder}/over-granted", "a") as report:
        print(f"step {job}.{os.environ['SLURM_STEP_ID']} on {node}: {wanted}", file=report)

print("granted" if "BERTH_GRANT" in os.environ else "capped", flush=True)
if program:
    os.spawnv(os.P_WAIT, program[0], program)
time.sleep(float(seconds))

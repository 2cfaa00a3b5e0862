"""Sends each argument on PMI_FD as a PMI-1 line, and prints "RANK REPLY".

An argument that starts with "N@" is for rank N alone. In it, {rank} is the rank and {x*N} is N
letters. "await FILE" and "exit CODE" are done instead of sent.
"""

import os
import re
import socket
import sys
import time

rank = os.environ["PMI_RANK"]
server = socket.socket(fileno=int(os.environ["PMI_FD"])).makefile("rw")
for argument in sys.argv[1:]:
    only, line = re.fullmatch(r"(?:(\d+)@)?(.*)", argument, re.DOTALL).groups()
    if only not in (None, rank):
        continue
    line = re.sub(r"{x\*(\d+)}", lambda count: "x" * int(count[1]), line).replace("{rank}", rank)
    verb, _, word = line.partition(" ")
    if verb == "exit":
        os._exit(int(word))
    if verb == "await":
        while not os.path.exists(word):
            time.sleep(0.02)
        continue
    print(line, file=server, flush=True)
    # srun may split a long line, and mix another rank's into it.
    reply = re.sub("x{10,}", lambda run: f"{{x*{len(run[0])}}}", server.readline().strip())
    os.write(1, f"{rank} {reply}\n".encode())

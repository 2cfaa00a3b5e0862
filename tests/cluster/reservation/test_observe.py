"""Under `observe` Berth holds no task, takes no port and asks the controller nothing."""

import pytest
from support.faults import questions, replaced
from support.lab import wait_until
from support.steps import decisions, said, until

FIRST_PORT, PORTS = 61000, 16
DECLARED = ("srun", "-N2", "--ntasks-per-node=2", "--hfi-quota=2", "--hfi-rails=1")

# A keeper that never answers. It notes, for each message, whether a socket for an answer came.
DEAF_KEEPER = """#!/usr/bin/python3 -IS
import socket
stepd = socket.socket(fileno=3)
while (message := socket.recv_fds(stepd, 1 << 16, 2))[0]:
    with open("/run/heard", "a") as heard:
        print(message[0][0], len(message[1]) - message[0][2], file=heard)
"""
HELLO, STEP_ENDED = "4", "6"

TAKE_PORTS = """
import signal, socket, sys
taken = [socket.create_server(("", port)) for port in range(*map(int, sys.argv[1:]))]
print("up", flush=True)
signal.pause()
"""


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(
        plugin="mode=observe mode@trial=manage",
        conf=["PartitionName=trial Nodes=ALL"],
    )


def test_no_task_waits_for_the_keeper(lab):
    with replaced(lab, "n0", "berth-keeper", lab.write("deaf", DEAF_KEEPER)):
        assert said(lab.run("srun", "-wn0", "-n3", "--hfi-rails=1", "true")) == []

        def heard():
            lines = lab.on("n0", "cat", "/run/heard", check=False).stdout.splitlines()
            return [line.split() for line in lines] if f"{STEP_ENDED} 0" in lines else None

        messages = wait_until(heard)
    assert [sockets for kind, sockets in messages if kind == HELLO] == ["0"] * 3


def test_the_controller_is_asked_nothing_while_one_partition_is_managed(lab):
    def run_jobs(partition):
        before = len(decisions(lab))
        lab.run(*DECLARED, "-p", partition, "true")
        lab.run("salloc", "-N2", "-p", partition, "srun", "true")
        wait_until(lambda: len(decisions(lab)) == before + 4)
        return {(entry["partition"], entry["mode"]) for entry in decisions(lab)[before:]}

    assert run_jobs("debug") == {("debug", "observe")}
    assert questions(lab) == 0
    # A managed step asks for its node's cores, once an hour.
    for _ in range(2):
        assert run_jobs("trial") == {("trial", "manage")}
        assert questions(lab) == len(lab.nodes)


def test_a_step_runs_with_just_the_ports_that_stock_slurm_needs(start_lab):
    conf = [f"SrunPortRange={FIRST_PORT}-{FIRST_PORT + PORTS - 1}", "PartitionName=trial Nodes=ALL"]
    stock = start_lab(plugin=None, conf=conf)
    stock.start("srun", "-N2", *until("/never")).wait_for_output("up", 2)
    needed = stock.on("head", "ss", "-Htlp").stdout.count('"srun"')
    assert 0 < needed < PORTS
    stock.down()

    lab = start_lab(plugin="mode=observe mode@trial=manage", conf=conf)
    spare = (FIRST_PORT + needed, FIRST_PORT + PORTS)
    lab.start("/usr/bin/python3", "-IS", "-c", TAKE_PORTS, *spare).wait_for_output("up")
    done = lab.run(*DECLARED, "echo", "ran")
    assert (done.stdout.split(), done.stderr) == (["ran"] * 4, "")

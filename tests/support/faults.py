"""Faults of a lab's node. tests/programs/node_fault.py lists them."""

import contextlib
import re

from support.lab import BIN, ROOT

PROGRAM = ("/usr/bin/python3", "-IS", ROOT / "tests/programs/node_fault.py")


class Fault:
    def __init__(self, lab, node, kind):
        self._release = lab.new_path()
        self._holder = lab.start(*PROGRAM, kind, self._release, node=node)
        self._holder.wait_for_output("up\n")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end()

    def end(self):
        self._release.touch()
        self._holder.wait(check=True)


@contextlib.contextmanager
def silent_controller(lab, node):
    """The controller takes the node's connections, and hears nothing on them."""
    rule = "tcp dport 6817 tcp flags & psh == psh drop"
    chain = f"chain out {{ type filter hook output priority 0; {rule}; }}"
    lab.on(node, "nft", "-f", "-", input=f"table ip stall {{\n{chain}\n}}")
    try:
        yield
    finally:
        lab.on(node, "nft", "delete", "table", "ip", "stall")


@contextlib.contextmanager
def replaced(lab, node, helper, stand_in):
    """On that node, `stand_in` runs in place of a helper, which is at /run/HELPER meanwhile."""
    lab.on(node, "cp", BIN / helper, f"/run/{helper}")
    lab.on(node, "mount", "--bind", stand_in, BIN / helper)
    try:
        yield
    finally:
        lab.on(node, "umount", "--lazy", BIN / helper)


def questions(lab):
    """How often the controller has been asked about one job or one node."""
    calls = re.findall(r"REQUEST_(?:JOB|NODE)_INFO_SINGLE.*?count:(\d+)", lab.run("sdiag").stdout)
    return sum(map(int, calls))

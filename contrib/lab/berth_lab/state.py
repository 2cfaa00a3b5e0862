"""What a lab keeps outside its namespaces: LAB_DIR/berth-lab.json.

The head holds a lock on it for as long as it lives, so a file that a crash left behind is never
mistaken for a lab, nor its process id for the head's.
"""

import contextlib
import fcntl
import functools
import json
import os
import select
import signal
from pathlib import Path
from typing import NamedTuple

from . import LabError
from .spec import Node, Spec, User

_VERSION = 1
_MADE_BY_LAB = ".made-by-lab"


class Running(NamedTuple):
    pid: int
    nodes: list[Node]
    users: list[User]
    programs: str

    def path(self, inside: Path) -> Path:
        """How to reach one of the head's files from outside."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def process(self, node: Node | None) -> Path:
        """The /proc folder of a node's first process, or of the head's."""
        pid = self.path(node.folder / "pid").read_text() if node else "1"
        return self.path(Path("/proc", pid))

    def node(self, name: str) -> Node:
        for node in self.nodes:
            if node.name == name:
                return node
        raise LabError(f"there is no node {name!r}: the last is {self.nodes[-1].name}")


@functools.cache  # The head leaves the caller's directory.
def folder() -> Path:
    return Path(os.environ.get("LAB_DIR") or f"/tmp/berth-lab-{os.geteuid()}").absolute()


def _file() -> Path:
    return folder() / "berth-lab.json"


def _open(flags: int) -> int:
    fd = os.open(_file(), flags | os.O_NOFOLLOW, 0o644)
    if os.fstat(fd).st_uid != os.geteuid():
        raise LabError(f"{_file()} belongs to another user: set LAB_DIR to a folder of your own")
    return fd


def _try_lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def claim() -> int:
    """Returns the locked, empty state file."""
    if not folder().is_dir():
        folder().mkdir(parents=True)
        (folder() / _MADE_BY_LAB).touch()
    fd = _open(os.O_RDWR | os.O_CREAT)
    if not _try_lock(fd, fcntl.LOCK_EX):
        raise LabError(f"a lab is already up in {folder()}: run `lab down`, or set another LAB_DIR")
    os.ftruncate(fd, 0)
    return fd


def record(fd: int, pid: int, spec: Spec) -> None:
    running = Running(pid, spec.nodes, spec.users, spec.programs)
    os.write(fd, json.dumps({"version": _VERSION, **running._asdict()}).encode())


def find() -> Running | None:
    try:
        fd = _open(os.O_RDONLY)
    except FileNotFoundError:
        return None
    with open(fd) as file:
        if _try_lock(fd, fcntl.LOCK_SH):
            return None
        text = file.read()
    if not text:
        raise LabError(f"the lab in {folder()} is still starting")
    saved = json.loads(text)
    if saved["version"] != _VERSION:
        raise LabError(f"another release started the lab in {folder()}: use its `lab`")
    nodes, users = [Node(*n) for n in saved["nodes"]], [User(*u) for u in saved["users"]]
    return Running(saved["pid"], nodes, users, saved["programs"])


def running() -> Running:
    if lab := find():
        return lab
    raise LabError(f"no lab is up in {folder()}: run `lab up`, or set LAB_DIR")


def end(lab: Running) -> None:
    """Returns when every process of the lab has gone."""
    with contextlib.suppress(ProcessLookupError):
        head = os.pidfd_open(lab.pid)
        signal.pidfd_send_signal(head, signal.SIGKILL)
        select.select([head], [], [])


def remove() -> None:
    """The folder stays if the user made it, or keeps files in it."""
    _file().unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        (folder() / _MADE_BY_LAB).unlink()
        folder().rmdir()

"""Running a command inside a lab, with the caller's directory, environment and streams."""

import contextlib
import fcntl
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from . import LabError, linux, mounts
from .spec import CONF, SHARED, SYSTEM_PATH, Node, User
from .state import Running

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGCONT,
}
_CANNOT_RUN, _NOT_FOUND = 126, 127  # As a shell has them.


def _environment(lab: Running, user: User | None) -> dict[bytes, bytes]:
    path = [lab.programs, os.environ.get("PATH") or SYSTEM_PATH, *([] if user else [SYSTEM_PATH])]
    ours = {
        "PATH": ":".join(path),
        "SLURM_CONF": str(CONF / "slurm.conf"),
    }
    if user and user.uid != os.geteuid():
        ours |= {"HOME": user.home, "USER": user.name, "LOGNAME": user.name}
    return os.environb | {os.fsencode(name): os.fsencode(value) for name, value in ours.items()}


def _reveal_everywhere(lab: Running, folder: Path) -> None:
    """Tasks start in srun's directory, so the nodes need a way to it too."""
    views = [linux.open_namespaces(lab.process(node), "mnt") for node in [None, *lab.nodes]]
    own = linux.open_namespaces(Path("/proc/self"), "mnt")
    with lab.path(SHARED / "mounts.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for view in views:
            linux.join(view)
            if not mounts.reveal(folder, lab.users):
                break
    linux.join(own)


def _wait(child: int) -> int:
    """Passes signals on until `child` ends, and returns its status as a shell would."""
    while True:
        received = signal.sigwaitinfo({*_FORWARDED, signal.SIGCHLD})
        if received.si_signo != signal.SIGCHLD:
            if received.si_code <= 0:  # The terminal's signals reach the child by themselves.
                os.kill(child, received.si_signo)
            continue
        pid, status = os.waitpid(child, os.WNOHANG)
        if pid:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def call(lab: Running, node: Node | None, body: Callable[[], int]) -> int:
    """Runs `body` in a child process on `node`, or on the head, and returns its exit status."""
    kinds = [kind for kind in linux.NAMESPACES if kind != "user" or os.geteuid() != 0]
    linux.join(linux.open_namespaces(lab.process(node), *kinds))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})
    if child := os.fork():
        return _wait(child)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return body()


def run(lab: Running, node: Node | None, user: User | None, command: list[str]) -> int:
    """With no `user`, the command runs with the powers that the daemons have."""
    folder, environment = Path.cwd(), _environment(lab, user)
    is_root = os.geteuid() == 0
    if is_root:
        with contextlib.suppress(FileNotFoundError):  # Reported below.
            _reveal_everywhere(lab, folder)

    def execute() -> int:
        try:
            os.chdir(folder)
        except OSError as error:
            raise LabError(f"cannot work in {folder} in the lab: {error.strerror}") from error
        if is_root and user:
            os.initgroups(user.name, user.gid)
            os.setgid(user.gid)
            os.setuid(user.uid)
        elif not is_root and not user:
            linux.keep_capabilities()
        linux.signal_when_parent_dies(signal.SIGKILL)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        try:
            os.execvpe(command[0], command, environment)
        except OSError as error:
            # A closed folder on PATH makes the search for a missing program end in EACCES.
            places = [""] if "/" in command[0] else os.fsdecode(environment[b"PATH"]).split(":")
            found = any(os.path.exists(os.path.join(place, command[0])) for place in places)
            print(f"lab: {command[0]}: {error.strerror if found else 'not found'}", file=sys.stderr)
            return _CANNOT_RUN if found else _NOT_FOUND

    return call(lab, node, execute)

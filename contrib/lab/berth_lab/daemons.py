"""Starting the lab's daemons and waiting for them. All of it runs inside the lab."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from . import LabError, config, hfi
from .spec import CONF, LOGS, SHARED, SYSTEM_PATH, Node

_ENVIRONMENT = {"PATH": SYSTEM_PATH, "SLURM_CONF": str(CONF / "slurm.conf")}
_DEADLINE_SECONDS = 120  # For a machine that is busy with much else.
_POLL_SECONDS = 0.01


def use_programs(folders: str) -> None:
    """Puts `folders` first on the PATH of all that is started from here on."""
    _ENVIRONMENT["PATH"] = f"{folders}:{SYSTEM_PATH}"


def output_file(name: str) -> Path:
    return LOGS / f"{name}.out"


def last_words(name: str) -> str:
    lines = output_file(name).read_text(errors="replace").splitlines()[-10:]
    return "".join(f"\n  {line}" for line in lines)


def _start(name: str, *command: str | Path) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, str(output_file(name)), flags, 0o644),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    os.environ["PATH"] = _ENVIRONMENT["PATH"]
    return os.posix_spawnp(
        command[0],
        command,
        _ENVIRONMENT,
        file_actions=streams,
        setsid=True,
        setsigmask=(),
        setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
    )


def run(*command: str, lines: list[str] | None = None) -> str:
    done = subprocess.run(
        command, input="\n".join(lines or []), env=_ENVIRONMENT, capture_output=True, text=True
    )
    if done.returncode:
        raise LabError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def wait_for(what: str, ready: Callable[[], bool], children: dict[str, int]) -> None:
    """Fails at once, in the child's own words, if one of `children` ends first."""
    deadline = time.monotonic() + _DEADLINE_SECONDS
    while not ready():
        for name, pid in children.items():
            if os.waitpid(pid, os.WNOHANG)[0]:
                raise LabError(f"{name} did not start:{last_words(name)}")
        if time.monotonic() > deadline:
            raise LabError(f"gave up on {what} after {_DEADLINE_SECONDS} s")
        time.sleep(_POLL_SECONDS)


def _is_listening(port: int) -> bool:
    # A test connection would leave an error in the daemon's log.
    return f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()


def start_driver(nodes: list[Node]) -> int:
    hfis = [hfi.create(node, unit) for node in nodes for unit in range(node.hfis)]
    return _start("driver", SHARED / hfi.DRIVER, *(word for words in hfis for word in words))


def start_munge(name: str) -> int:
    """Each machine has its own. A shared one takes a second node's credential for a replay."""
    files = [f"--{kind}-file={config.MUNGE / kind}" for kind in ("pid", "seed")]
    files.append(f"--key-file={config.MUNGE_KEY}")
    # --force: without root, the folders above its files belong to nobody that it trusts.
    return _start(name, "munged", "--foreground", "--force", *files)


def munge_is_ready() -> bool:
    return (config.MUNGE / "pid").exists() and (config.MUNGE / "munge.socket.2").exists()


def start_controller() -> int:
    return _start("slurmctld", "slurmctld", "-D")


def controller_is_ready() -> bool:
    return _is_listening(config.CONTROLLER_PORT)


def check_that_the_plugin_loads() -> None:
    """Slurm runs on without an optional plugin that was built for another release."""
    done = subprocess.run(["srun", "--help"], env=_ENVIRONMENT, capture_output=True, text=True)
    if "Incompatible Slurm plugin" in done.stderr:
        raise LabError(
            f"this Berth was not built for {run('srun', '--version').strip()}: configure a new"
            " build with that Slurm's prefix in CMAKE_PREFIX_PATH, and name it in BERTH_BUILD"
        )


def start_slurmd(node: Node) -> int:
    return _start(node.name, "slurmd", "-D", "-N", node.name)


def nodes_have_registered() -> bool:
    states = run("sinfo", "--noheader", "--all", "--Node", "--format=%T").split()
    return not any(state.startswith("unknown") or state.endswith("*") for state in states)


def restart_slurmd(node: Node) -> None:
    """Runs on the node. Its steps carry on, as they do when an admin restarts slurmd."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        old = os.pidfd_open(int(Path(config.SLURMD_PID_FILE).read_text()))
        signal.pidfd_send_signal(old, signal.SIGTERM)
        if not select.select([old], [], [], _DEADLINE_SECONDS)[0]:
            raise LabError(f"slurmd on {node.name} did not stop in {_DEADLINE_SECONDS} s")
    children = {node.name: start_slurmd(node)}
    wait_for(node.name, lambda: _is_listening(config.SLURMD_PORT), children)

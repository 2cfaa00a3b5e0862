"""The first process of the head and of each node.

Each is process 1 of a PID namespace, and the nodes' namespaces lie inside the head's. So when
the head's process ends, the kernel ends every other, and drops all mounts and interfaces.
"""

import contextlib
import os
import select
import signal
import socket
from collections.abc import Callable
from pathlib import Path

from . import LabError, config, daemons, hfi, linux, mounts, state
from .spec import HEAD, LOGS, Node, Spec

_READY = "ready"
_PIDS_APART = 100  # Between nodes' first ids, since programs name files in /tmp after them.
_MAX_SYSLOG_BYTES = 65536


def _fork(body: Callable[[], None], keep: list[int], complaints: int) -> int:
    """Runs `body` in a child with no other descriptors. Its failure is written to `complaints`."""
    if pid := os.fork():
        return pid
    try:
        null = os.open(os.devnull, os.O_RDWR)
        for fd in map(int, os.listdir("/proc/self/fd")):
            if fd not in (*keep, complaints, null):
                with contextlib.suppress(OSError):
                    if fd <= 2:
                        os.dup2(null, fd)
                    else:
                        os.close(fd)
        body()
    except Exception as error:
        os.write(complaints, f"{error}\n".encode(errors="replace"))
    finally:
        os._exit(1)


class _Syslog:
    """This machine's /dev/log. Messages go to one file for the whole lab."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind("/dev/log")
        os.chmod("/dev/log", 0o666)
        self._file = (LOGS / "syslog.log").open("ab", buffering=0)

    def relay_until(self, fds: list[int]) -> list[int]:
        """Returns those of `fds` that have become readable."""
        host = socket.gethostname().encode()
        while True:
            readable = select.select([self._socket.fileno(), *fds], [], [])[0]
            if self._socket.fileno() not in readable:
                return readable
            message = self._socket.recv(_MAX_SYSLOG_BYTES).rstrip(b"\0\n")
            self._file.write(b"%s %s\n" % (host, message.replace(b"\n", b"#012")))


def _become_init(name: str) -> None:
    linux.unshare("mnt", "uts", "ipc")
    linux.name_process(f"lab-{name}")
    socket.sethostname(name)


def _reap_orphans() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)


def _run_node(spec: Spec, node: Node, controller_up: int, lab_up: int) -> None:
    _become_init(node.name)
    mounts.set_up_node(node)
    with contextlib.suppress(OSError):  # A kernel without checkpoint support lacks the file.
        Path("/proc/sys/kernel/ns_last_pid").write_text(str((node.number + 10) * _PIDS_APART))
    syslog = _Syslog()
    munged = f"munged-{node.name}"
    daemons.wait_for(munged, daemons.munge_is_ready, {munged: daemons.start_munge(munged)})
    os.read(controller_up, 1)
    daemons.run("ip", "-batch", "-", lines=config.node_network(node, spec.nodes))
    slurmd = os.pidfd_open(daemons.start_slurmd(node))
    _reap_orphans()
    if lab_up in syslog.relay_until([slurmd, lab_up]):
        syslog.relay_until([])


def _fork_node(spec: Spec, node: Node, gates: list[int]) -> int:
    # Made here rather than in the child, so that the cable can be laid without waiting for it.
    own = linux.open_namespaces(Path("/proc/self"), "pid", "net")
    linux.unshare("pid", "net")
    with daemons.output_file(node.name).open("ab") as output:
        pid = _fork(lambda: _run_node(spec, node, *gates), gates, output.fileno())
    linux.join(own)
    for fd in own:
        os.close(fd)
    (node.folder / "pid").write_text(str(pid))
    return pid


def _run_head(spec: Spec, report: int, owner: list[int]) -> None:
    os.setsid()
    os.umask(0o022)
    os.chdir("/")
    # With no handler, process 1 is deaf to a stray `pkill` inside the lab.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    _become_init(HEAD)
    mounts.set_up_head(spec)
    daemons.use_programs(spec.programs)
    if spec.slurm and spec.berth.plugin:
        daemons.check_that_the_plugin_loads()

    children = {"munged": daemons.start_munge("munged")}
    if spec.berth.emulator:
        children["driver"] = daemons.start_driver(spec.nodes)
    # Nodes wait at these pipes until the head closes them.
    controller_up, lab_up = os.pipe(), os.pipe()
    pids = [_fork_node(spec, node, [controller_up[0], lab_up[0]]) for node in spec.nodes]
    children |= {node.name: pid for node, pid in zip(spec.nodes, pids, strict=True)}
    try:
        daemons.run("ip", "-batch", "-", lines=config.head_network(spec.nodes, pids))
    except LabError as error:
        raise LabError(f"the network needs the kernel modules bridge and veth: {error}") from error

    daemons.wait_for("munged", daemons.munge_is_ready, children)
    children["slurmctld"] = daemons.start_controller()
    daemons.wait_for("slurmctld", daemons.controller_is_ready, children)
    if spec.berth.emulator:
        daemons.wait_for("the hfi1 driver", hfi.SOCKET.exists, children)
    os.close(controller_up[1])
    daemons.wait_for("the nodes", daemons.nodes_have_registered, children)
    os.close(lab_up[1])

    syslog = _Syslog()
    _reap_orphans()
    os.write(report, _READY.encode())
    os.close(report)
    syslog.relay_until(owner)
    state.remove()


def _unshare() -> None:
    uid, gid = os.geteuid(), os.getegid()
    try:
        if uid != 0:
            linux.unshare("user")
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
            Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
            linux.keep_capabilities()
        linux.unshare("pid", "net")
    except OSError as error:
        raise LabError(
            f"cannot make namespaces ({error.strerror}). The lab needs root with CAP_SYS_ADMIN,"
            " or a kernel that lets ordinary users make user namespaces"
        ) from error


def boot(spec: Spec, owner: int | None) -> None:
    """Returns once every node has registered, or leaves nothing behind.

    The lab ends by itself when the process behind the pidfd `owner` does.
    """
    lock = state.claim()
    with contextlib.ExitStack() as undo:
        undo.callback(state.remove)
        _unshare()
        reader, report = os.pipe()
        owners = [] if owner is None else [owner]
        pid = _fork(lambda: _run_head(spec, report, owners), [lock, *owners], report)
        undo.callback(os.waitpid, pid, 0)
        undo.callback(os.kill, pid, signal.SIGKILL)
        os.close(report)
        state.record(lock, pid, spec)
        with open(reader, errors="replace") as pipe:
            answer = pipe.read().strip()
        if answer != _READY:
            raise LabError(answer or "the lab was ended while it started")
        undo.pop_all()

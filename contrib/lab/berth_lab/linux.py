"""The system calls for namespaces and mounts that Python 3.11 lacks. Failures raise OSError."""

import ctypes
import os
from pathlib import Path

# The user namespace comes first, since it gives the right to join the others.
NAMESPACES = {
    "user": 0x10000000,
    "pid": 0x20000000,
    "net": 0x40000000,
    "uts": 0x04000000,
    "ipc": 0x08000000,
    "mnt": 0x00020000,
}
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_MOVE = 0x1, 0x20, 0x1000, 0x2000
MS_NOSUID_NODEV_NOEXEC, MS_REC, MS_PRIVATE = 0xE, 0x4000, 0x40000

_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 1, 15, 47, 2
_CAPABILITY_VERSION_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, what: str) -> None:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), what)


def _prctl(option: int, *arguments: int) -> None:
    padded = (*arguments, 0, 0, 0)[:4]
    _check(_libc.prctl(option, *map(ctypes.c_ulong, padded)), "prctl")


def unshare(*kinds: str) -> None:
    _check(_libc.unshare(sum(NAMESPACES[kind] for kind in kinds)), f"unshare {' '.join(kinds)}")


def open_namespaces(process: Path, *kinds: str) -> list[int]:
    """`process` is a folder of /proc."""
    return [os.open(process / "ns" / kind, os.O_RDONLY) for kind in kinds]


def join(namespaces: list[int]) -> None:
    for namespace in namespaces:
        _check(_libc.setns(namespace, 0), "setns")


def mount(source: str | Path, target: Path, kind: str = "", flags: int = 0, data: str = "") -> None:
    names = (os.fsencode(source), os.fsencode(target), kind.encode())
    _check(_libc.mount(*names, ctypes.c_ulong(flags), data.encode()), f"mount {target}")


def mount_tmpfs(target: Path, mode: int = 0o755) -> None:
    target.mkdir(exist_ok=True)
    mount("lab", target, "tmpfs", data=f"mode={mode:o}")


def bind(source: Path, target: Path) -> None:
    """Shows `source`, with the mounts below it, at `target`, which is made if it is missing."""
    if not target.exists():
        if source.is_dir():
            target.mkdir()
        else:
            target.touch()
    mount(source, target, flags=MS_BIND | MS_REC)


def name_process(name: str) -> None:
    _check(_libc.prctl(_PR_SET_NAME, name.encode(), 0, 0, 0), "prctl")


def signal_when_parent_dies(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


def keep_capabilities() -> None:
    """Lets programs started from here keep this process's capabilities, whatever its uid."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    sets = (ctypes.c_uint32 * 6)()  # Effective, permitted and inheritable: low words, then high.
    _check(_libc.capget(header, sets), "capget")
    sets[2], sets[5] = sets[1], sets[4]
    _check(_libc.capset(header, sets), "capset")
    permitted = sets[4] << 32 | sets[1]
    for capability in range(permitted.bit_length()):
        if permitted >> capability & 1:
            _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, capability)

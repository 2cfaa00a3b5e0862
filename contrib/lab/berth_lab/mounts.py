"""The lab's view of the file system. Every change is a mount in a private namespace."""

import os
import shutil
from pathlib import Path

from . import config, hfi, linux
from .spec import CONF, LOGS, NODE_TMP, SHARED, SYSTEM_PATH, Node, Spec, User

_STAGE = Path("/run/stage")
_ORIGINAL = ".lab-original"
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "fd/0",
    "stdout": "fd/1",
    "stderr": "fd/2",
    "ptmx": "pts/ptmx",
}


def _cover_with_stage(folder: Path) -> None:
    linux.mount(_STAGE, folder, flags=linux.MS_MOVE)


def _shadow(folder: Path, mode: int) -> None:
    """Covers `folder` with a tmpfs of links to its entries, so that single ones can be replaced."""
    linux.mount_tmpfs(_STAGE, mode)
    linux.bind(folder, _STAGE / _ORIGINAL)
    for entry in os.scandir(folder):
        target = os.readlink(entry) if entry.is_symlink() else f"{_ORIGINAL}/{entry.name}"
        (_STAGE / entry.name).symlink_to(target)
    _cover_with_stage(folder)


def _can_traverse(user: User, folder: Path) -> bool:
    status = folder.stat()
    bit = 0o100 if status.st_uid == user.uid else 0o010 if status.st_gid == user.gid else 0o001
    return bool(status.st_mode & bit)


def _is_shadow(folder: Path) -> bool:
    return (folder / _ORIGINAL).exists()


def reveal(path: Path, users: list[User]) -> bool:
    """Lets `users` reach the folder `path`, and says whether that took a change.

    A closed folder above it, such as /root, is covered by an open one in which only the way
    to `path` is open. The cover is read-only, since a file made in it would be lost.
    """
    changed = False
    for step in [*reversed(path.parents), path][1:]:
        parent = step.parent
        if not all(_can_traverse(user, parent) for user in users):
            _shadow(parent, 0o711)
        if not _is_shadow(parent) or parent == Path("/etc"):
            continue
        original = parent / _ORIGINAL / step.name
        if step.exists() and not step.is_symlink():
            if original.samefile(step / _ORIGINAL if _is_shadow(step) else step):
                continue
        linux.mount("lab", parent, flags=linux.MS_REMOUNT)
        if step.is_symlink():
            step.unlink()
        linux.bind(original, step)
        linux.mount("lab", parent, flags=linux.MS_REMOUNT | linux.MS_RDONLY)
        changed = True
    return changed


def _replace(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)
    path.write_text(text, errors="surrogateescape")


def _add_users(users: list[User]) -> None:
    entries = {
        "passwd": [f"{u.name}:*:{u.uid}:{u.gid}::{u.home}:/bin/bash" for u in users],
        "group": [f"{u.name}:*:{u.gid}:" for u in users],
    }
    for name, wanted in entries.items():
        path = Path("/etc", name)
        lines = path.read_text(errors="surrogateescape").splitlines()
        ids = {tuple(line.split(":")[2:3]) for line in lines}
        lines += [line for line in wanted if tuple(line.split(":")[2:3]) not in ids]
        _replace(path, "\n".join(lines) + "\n")
    for user in users:
        if Path(user.home).is_relative_to(SHARED):
            os.makedirs(user.home)
            os.chown(user.home, user.uid, user.gid)


def _plugin_path(spec: Spec) -> str | None:
    root, plugin = spec.berth.root, spec.berth.plugin
    if plugin is None:
        return None
    if any(char.isspace() or char == "#" for char in str(root)):  # plugstack.conf has no quoting.
        linux.bind(root, SHARED / "berth")
        return str(SHARED / "berth" / plugin.relative_to(root))
    return str(plugin)


def _set_up_etc(spec: Spec) -> None:
    etc = Path("/etc")
    _shadow(etc, 0o755)
    _replace(etc / "hosts", config.hosts(spec.nodes))
    _replace(etc / "nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
    _add_users(spec.users)

    # Unlike LD_PRELOAD, this reaches programs with a clean environment. Each node has its own /run.
    (etc / "ld.so.preload").unlink(missing_ok=True)
    (etc / "ld.so.preload").symlink_to("/run/ld.so.preload")

    CONF.unlink(missing_ok=True)
    CONF.mkdir()
    for name, contents in config.slurm_files(spec, _plugin_path(spec)).items():
        (CONF / name).write_bytes(contents)
        if contents.startswith(b"#!"):
            (CONF / name).chmod(0o755)

    if (etc / "openmpi").is_dir():
        (etc / "openmpi").unlink()
        shutil.copytree(etc / _ORIGINAL / "openmpi", etc / "openmpi")
        for name, lines in config.OPEN_MPI_DEFAULTS.items():
            with (etc / "openmpi" / name).open("a") as file:
                file.write(lines)


def _replace_slurm(folders: list[Path]) -> None:
    """Covers the machine's own Slurm programs, which a job with a PATH of its own would find."""
    system = {Path(folder).resolve() for folder in SYSTEM_PATH.split(":")}
    for program in (program for folder in folders for program in folder.glob("s*")):
        for own in (folder / program.name for folder in system):
            if own.is_file() and not own.samefile(program):
                linux.bind(program, own)


def _set_up_machine() -> None:
    """What the head and each node have for themselves, once they have a /run."""
    linux.mount("proc", Path("/proc"), "proc", linux.MS_NOSUID_NODEV_NOEXEC)
    NODE_TMP.mkdir()
    NODE_TMP.chmod(0o1777)
    config.MUNGE.mkdir()

    linux.mount_tmpfs(_STAGE)
    for name in _DEVICES:
        linux.bind(Path("/dev", name), _STAGE / name)
    for name, target in _DEVICE_LINKS.items():
        (_STAGE / name).symlink_to(target)
    linux.mount_tmpfs(_STAGE / "shm", 0o1777)
    (_STAGE / "pts").mkdir()
    linux.mount("devpts", _STAGE / "pts", "devpts", data="ptmxmode=666")
    _cover_with_stage(Path("/dev"))

    # A fresh sysfs lists this machine's network interfaces. Real fabric devices stay out.
    classes = Path("/sys/class")
    linux.mount_tmpfs(classes)
    (classes / ".sysfs").mkdir()
    linux.mount("sysfs", classes / ".sysfs", "sysfs", linux.MS_NOSUID_NODEV_NOEXEC)
    for name in os.listdir(classes / ".sysfs/class"):
        if not name.startswith("infiniband"):
            (classes / name).symlink_to(f".sysfs/class/{name}")


def _list_on_pci_bus(cards: list[Path]) -> None:
    """Open MPI 5's mpirun makes a job's PSM2 key only if hwloc finds an Omni-Path card there."""
    bus = Path("/sys/bus/pci/devices")
    if not bus.is_dir():
        return
    real = [link.resolve() for link in bus.iterdir() if not link.readlink().is_relative_to(SHARED)]
    linux.mount_tmpfs(bus)
    for name, folder in {folder.name: folder for folder in (*real, *cards)}.items():
        (bus / name).symlink_to(folder)


def set_up_head(spec: Spec) -> None:
    linux.mount("none", Path("/"), flags=linux.MS_REC | linux.MS_PRIVATE)
    linux.mount_tmpfs(Path("/run"))
    linux.mount_tmpfs(SHARED)
    for folder in (LOGS, *(node.folder for node in spec.nodes)):
        folder.mkdir(parents=True)
    config.MUNGE_KEY.touch(0o600)
    config.MUNGE_KEY.write_bytes(os.urandom(128))
    if spec.berth.emulator:  # Copies, so that a rebuild does not disturb a running lab.
        for name in (hfi.DRIVER, hfi.PRELOAD):
            shutil.copyfile(spec.berth.emulator / name, SHARED / name)
            (SHARED / name).chmod(0o755)
    _set_up_machine()
    # Under salloc, mpirun runs here. So the head lists a card too, though it cannot open it.
    _list_on_pci_bus([card for node in spec.nodes for card in hfi.pci_folders(node)][:1])
    _set_up_etc(spec)
    _replace_slurm(spec.slurm)
    if os.geteuid() == 0:
        for folder in spec.visible:
            reveal(folder, spec.users)


def set_up_node(node: Node) -> None:
    """Starts from a copy of the head's view."""
    linux.mount_tmpfs(_STAGE)
    linux.bind(SHARED, _STAGE / SHARED.name)
    _cover_with_stage(Path("/run"))
    _set_up_machine()
    _list_on_pci_bus(hfi.pci_folders(node))
    Path("/run/slurmd").mkdir()
    if not node.has_plugin:
        (node.folder / "plugstack.conf").touch()
        linux.bind(node.folder / "plugstack.conf", CONF / "plugstack.conf")
    if node.hfis:
        linux.bind(hfi.class_folder(node), Path("/sys/class/infiniband"))
        for unit in range(node.hfis):
            linux.bind(hfi.device_file(node, unit), Path(f"/dev/hfi1_{unit}"))
        Path("/run/ld.so.preload").write_text(f"{SHARED / hfi.PRELOAD}\n")

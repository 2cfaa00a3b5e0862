"""What the lab needs from this machine: packages, a Berth, and users to run as."""

import os
import pwd
import shutil
from pathlib import Path

from . import LabError, hfi
from .spec import SHARED, SYSTEM_PATH, Berth, User

_HERE = Path(__file__).resolve().parents[1]
_INSTALLED = Path("libexec/berth/lab")
_IS_INSTALLED = _HERE.match(str(_INSTALLED))
# The checkout, or the prefix of an installed lab.
HOME = _HERE.parents[2 if _IS_INSTALLED else 1]

_PACKAGES = {"ip": "iproute2", "munged": "munge"}
_SLURM_PACKAGES = {"sinfo": "slurm-client", "slurmctld": "slurmctld", "slurmd": "slurmd"}
_FIRST_UID = 61001  # In a range that Debian's adduser never hands out.


def check_packages(with_slurm: bool) -> None:
    packages = _PACKAGES | (_SLURM_PACKAGES if with_slurm else {})
    missing = [p for program, p in packages.items() if not shutil.which(program, path=SYSTEM_PATH)]
    if missing:
        raise LabError(f"packages are missing: run `apt-get install {' '.join(missing)}`")


def find_slurm(prefix: Path) -> list[Path]:
    """The program folders of the Slurm that is installed in `prefix`."""
    folders = [prefix.resolve() / name for name in ("bin", "sbin")]
    if ":" in str(folders[0]):
        raise LabError(f"--slurm: {prefix.resolve()} has a colon, so it cannot be put on PATH")
    path = ":".join(map(str, folders))
    if missing := [program for program in _SLURM_PACKAGES if not shutil.which(program, path=path)]:
        raise LabError(f"--slurm: {prefix} has no {', '.join(missing)} in bin/ or sbin/")
    return folders


def _find_plugin(root: Path) -> Path:
    for depth in ("", "*/", "*/*/"):
        for plugin in sorted(root.glob(f"lib*/{depth}spank_berth.so")):
            return plugin
    raise LabError(f"there is no spank_berth.so under {root}/lib: build Berth, or use --no-plugin")


def _find_emulator(places: list[Path]) -> Path:
    for place in places:
        if (place / hfi.DRIVER).exists() and (place / hfi.PRELOAD).exists():
            return place
    raise LabError(
        f"the emulated hfi1 driver is not in {' or '.join(map(str, places))}: build Berth, or"
        " install it with `cmake --install build --component lab`, or use --hfis 0"
    )


def find_berth(prefix: Path | None, with_plugin: bool, with_hfis: bool) -> Berth:
    if prefix and not prefix.is_dir():
        raise LabError(f"--prefix: {prefix} is not a folder")
    build = Path(os.environ.get("BERTH_BUILD") or (HOME if _IS_INSTALLED else HOME / "build"))
    root = (prefix or build).resolve()
    places = [root / _INSTALLED] if prefix else []
    places.append(_HERE if _IS_INSTALLED else build.resolve() / "lab")
    plugin = _find_plugin(root) if with_plugin else None
    return Berth(root, plugin, _find_emulator(places) if with_hfis else None)


def _account(uid: int, gid: int, fallback: str) -> User:
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        return User(fallback, uid, gid, str(SHARED / "home" / fallback))
    return User(entry.pw_name, uid, gid, entry.pw_dir)


def admin() -> User:
    return _account(os.geteuid(), os.getegid(), "user1")


def users() -> list[User]:
    """Root has two users of the lab's own. Anyone else can only be themselves."""
    if os.geteuid() != 0:
        return [admin()]
    return [_account(_FIRST_UID + n, _FIRST_UID + n, f"user{n + 1}") for n in range(2)]

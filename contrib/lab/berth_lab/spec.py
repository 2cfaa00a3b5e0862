"""What a lab is made of, and where its parts are as seen from inside. No I/O."""

from pathlib import Path
from typing import NamedTuple

# One tmpfs that the head and all nodes share. It vanishes with the lab's last process.
SHARED = Path("/run/lab")
LOGS = SHARED / "log"
CONF = Path("/etc/slurm")
NODE_TMP = Path("/run/tmp")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

HEAD = "head"
HEAD_ADDRESS = "10.168.0.254"
MAX_NODES = 250  # They share one /24 with the head.


class Node(NamedTuple):
    number: int
    cpus: int
    hfis: int
    contexts: int  # On each HFI.
    has_plugin: bool

    @property
    def name(self) -> str:
        return f"n{self.number}"

    @property
    def address(self) -> str:
        return f"10.168.0.{self.number + 1}"

    @property
    def folder(self) -> Path:
        return SHARED / "nodes" / self.name


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str


class Berth(NamedTuple):
    """A build or an installation. `plugin` and `emulator` are None if the lab needs none."""

    root: Path
    plugin: Path | None
    emulator: Path | None


class Spec(NamedTuple):
    nodes: list[Node]
    users: list[User]  # `lab exec` runs as the first.
    admin: str  # The user of the daemons.
    berth: Berth
    slurm: list[Path]  # The program folders of a Slurm that replaces the machine's.
    plugin_words: list[str]
    slurm_lines: list[str]
    conf_files: dict[str, bytes]
    visible: list[Path]  # Folders that the users must be able to reach.

    @property
    def programs(self) -> str:
        """What comes first on every PATH in the lab."""
        return ":".join(map(str, [self.berth.root / "bin", *self.slurm]))

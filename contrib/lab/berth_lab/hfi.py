"""An emulated HFI's files: its device, and what the hfi1 driver would show in sysfs.

The driver itself is the C++ in ../hfi. It sizes the device file and keeps `nfreectxts` current.
"""

import fcntl
import os
import struct
from pathlib import Path

from .spec import SHARED, Node

DRIVER, PRELOAD = "berth-hfi-driver", "libberth-hfi.so"
SOCKET = SHARED / "hfi.socket"  # Also in ../hfi/protocol.hpp.
MAX_HFIS = 4
MAX_CONTEXTS = 160  # The chip's.

PORT_STATES = {
    "up": {"state": "4: ACTIVE", "phys_state": "5: LinkUp"},
    "down": {"state": "1: DOWN", "phys_state": "3: Disabled"},
}
_PCI_IDS = {"vendor": 0x8086, "device": 0x24F0, "class": 0x020800}  # Intel's HFI 100, a fabric.
_PCI_CONFIG = struct.Struct("<HH4xI244x")  # Vendor, device, and the class above the revision.
_SUBCONTEXTS = 8
_FLOCK = struct.Struct("hhqqi4x")


def class_folder(node: Node) -> Path:
    """The node's /sys/class/infiniband. As in sysfs, its entries are symbolic links."""
    return node.folder / "infiniband"


def device_file(node: Node, unit: int) -> Path:
    return node.folder / f"hfi1_{unit}"


def pci_folders(node: Node) -> list[Path]:
    return [node.folder / f"0000:{0x18 + unit:02x}:00.0" for unit in range(node.hfis)]


def sysfs_folder(node: Node, unit: int) -> Path:
    return pci_folders(node)[unit] / f"infiniband/hfi1_{unit}"


def _lid(node: Node, unit: int) -> int:
    return 1 + node.number * MAX_HFIS + unit


def _write(folder: Path, attributes: dict[str, str]) -> None:
    for parent in {os.path.dirname(name) for name in attributes}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for name, value in attributes.items():
        with open(f"{folder}/{name}", "wb", buffering=0) as file:
            file.write(f"{value}\n".encode())


def create(node: Node, unit: int) -> list[str]:
    """Makes one HFI's files, and returns the driver's arguments for it."""
    folder, lid = sysfs_folder(node, unit), _lid(node, unit)
    guid = f"0011:7501:0100:{lid:04x}"
    port = {
        **PORT_STATES["up"],
        "lid": hex(lid),
        "lid_mask_count": "0",
        "link_layer": "InfiniBand",
        "rate": "100 Gb/sec (4X EDR)",
        "gids/0": f"fe80:0000:0000:0000:{guid}",
        **{f"pkeys/{index}": "0x0000" if index else "0x8001" for index in range(16)},
        **{f"vl2mtu/{lane}": "8192" for lane in range(16)},
        **{f"{table}/{level}": "0" for table in ("sl2sc", "sc2vl") for level in range(32)},
    }
    _write(folder / "ports/1", port)
    _write(folder, {"nctxts": str(node.contexts), "node_guid": guid, "node_type": "1: CA"})

    pci = folder.parents[1]
    online = Path("/sys/devices/system/cpu/online").read_text().strip()
    _write(pci, {"numa_node": "0", "local_cpulist": online})
    _write(pci, {name: hex(number) for name, number in _PCI_IDS.items()})
    vendor, model, kind = _PCI_IDS.values()
    (pci / "config").write_bytes(_PCI_CONFIG.pack(vendor, model, kind << 8))
    (SHARED / "drivers/hfi1").mkdir(parents=True, exist_ok=True)
    (pci / "driver").symlink_to(SHARED / "drivers/hfi1")
    (folder / "device").symlink_to(f"../../../{pci.name}")
    class_folder(node).mkdir(exist_ok=True)
    (class_folder(node) / folder.name).symlink_to(folder)

    device = device_file(node, unit)
    device.touch()
    device.chmod(0o666)
    return [*map(str, (unit, lid, node.contexts, device, folder / "nfreectxts"))]


def set_port(folder: Path, state: str) -> None:
    for name, value in PORT_STATES[state].items():
        fresh = folder / "ports/1" / f".{name}"
        fresh.write_text(f"{value}\n")
        fresh.chmod(0o644)
        fresh.rename(fresh.with_name(name))


def contexts_in_use(device: Path, contexts: int) -> int:
    """Asks the kernel: each holder of a subcontext has a lock on one byte of the device."""

    def held(fd: int, context: int) -> bool:
        probe = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, context * _SUBCONTEXTS, _SUBCONTEXTS, 0)
        return bool(_FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_OFD_GETLK, probe))[0] != fcntl.F_UNLCK)

    with device.open("rb") as file:
        return sum(held(file.fileno(), context) for context in range(contexts))

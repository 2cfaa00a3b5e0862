"""Made-up machines with GPUs and NICs, as hwloc's XML, and `berth` on a machine without Slurm."""

import itertools
import subprocess
from dataclasses import dataclass

from support.lab import BIN

CORES_EACH = 4


@dataclass
class Gpu:
    bus: int


@dataclass
class Nic:
    name: str
    # For each port: "ib", "ethernet", "down", or the GID prefix of another InfiniBand subnet.
    ports: tuple = ("ib",)


def _sets(cpus, numa):
    cpuset, nodeset = (hex(sum(1 << n for n in numbers)) for numbers in (cpus, numa))
    return (
        f'cpuset="{cpuset}" complete_cpuset="{cpuset}" '
        f'nodeset="{nodeset}" complete_nodeset="{nodeset}"'
    )


def _object(kind, attributes, children=()):
    return [f'<object type="{kind}" {attributes}>', *children, "</object>"]


def _port(number, kind):
    state, lid = {"down": (1, "0xffff"), "ethernet": (4, "0x0")}.get(kind, (4, "0x2f"))
    prefix = kind if ":" in kind else "fe80:0000:0000:0000"
    facts = {"State": state, "LID": lid, "GID0": f"{prefix}:0002:c903:0000:000{number}"}
    return [f'<info name="Port{number}{key}" value="{value}"/>' for key, value in facts.items()]


def machine_xml(packages, version="2.0"):
    """Each package is a list of what is in its slots: a Gpu, a Nic, or a list for a PCIe switch."""
    buses = itertools.count(1)

    def pci(bus, kind):
        return f'pci_busid="0000:{bus:02x}:00.0" pci_type="{kind} [0000:0000] 00"'

    def bridge(children):
        bus = next(buses)
        span = f'bridge_type="1-1" bridge_pci="0000:[{bus:02x}-ff]"'
        return _object("Bridge", f"{span} {pci(bus, '0604 [10b5:8796]')}", children)

    def slot(item):
        if isinstance(item, list):
            return bridge(bridge([line for each in item for line in slot(each)]))
        if isinstance(item, Gpu):
            return bridge(_object("PCIDev", pci(item.bus, "0302 [10de:20b0]")))
        ports = [line for port in enumerate(item.ports, 1) for line in _port(*port)]
        kind = 48 if version == "3.0" else 3
        device = _object("OSDev", f'name="{item.name}" osdev_type="{kind}"', ports)
        return bridge(_object("PCIDev", pci(next(buses), "0207 [15b3:101b]"), device))

    lines = []
    for number, slots in enumerate(packages):
        cpus = range(number * CORES_EACH, (number + 1) * CORES_EACH)
        whole = f'os_index="{number}" {_sets(cpus, [number])}'
        children = _object("NUMANode", whole)
        for cpu in cpus:
            own = f'os_index="{cpu}" {_sets([cpu], [number])}'
            children += _object("Core", own, _object("PU", own))
        host = f'bridge_type="0-1" bridge_pci="000{number}:[00-ff]"'
        children += _object("Bridge", host, [line for item in slots for line in slot(item)])
        lines += _object("Package", whole, children)
    everything = _sets(range(len(packages) * CORES_EACH), range(len(packages)))
    head = ['<?xml version="1.0" encoding="UTF-8"?>', f'<topology version="{version}">']
    # Format 3 has the machine's own facts after its objects.
    tail = ['<info name="OSName" value="Linux"/>'] if version == "3.0" else []
    machine = _object("Machine", f'os_index="0" {everything}', lines)
    return "\n".join([*head, *machine, *tail, "</topology>", ""])


def without_slurm(command, *words, **options):
    """Runs `berth COMMAND WORDS`, and returns a CompletedProcess."""
    own = ["--no-slurm"] if command == "plan" else []
    argv = [BIN / "berth", command, *own, "--plugstack=/dev/null", *map(str, words)]
    environment = {"SLURM_CONF": "/dev/null"}
    return subprocess.run(argv, capture_output=True, text=True, env=environment, **options)

"""Starting each MPI under --berth-fabric, and seeing which transports its ranks use.

traffic() is described at the top of its source, in tests/programs/fabric/.
"""

import functools
import itertools
import re
import shlex
from pathlib import Path

import pytest

from support import intel
from support.lab import BUILD, ROOT, UNBOUND
from support.pmi import compile_with, mpirun_of, system_release

PROVIDER_FOLDER = BUILD / "lib/berth/fabric"
TRAFFIC_SOURCE = ROOT / "tests/programs/fabric/traffic/traffic.c"
SECTION_SOURCES = sorted(set(TRAFFIC_SOURCE.parent.glob("*.c")) - {TRAFFIC_SOURCE})
SECTIONS = re.findall(r'^ +\{"([a-z-]+)", \w+, [01]\},$', TRAFFIC_SOURCE.read_text(), re.MULTILINE)
# Whether Debian's Open MPI is one whose one-sided calls fail some sections over any network.
HAS_FAULTS = system_release("ompi-c") < (4, 1, 5)
# Debian's MPICH has no libfabric.
MPICHS = ["mpich5", "mvapich"]
MPIS = ["openmpi4", "openmpi5", *MPICHS, "intel"]
LAUNCHERS = ["srun", "mpirun"]

# {transport: (where four ranks go, their variables)}. The lab has no verbs device.
ROUTES = {
    "shm": (("-N1", "-n4"), {}),
    "psm2": (("-N2", "--ntasks-per-node=2"), {}),
    "tcp": (("-N2", "--ntasks-per-node=2"), {"BERTH_TRANSPORTS": "shm,tcp"}),
}

# A launcher's own messages to a rank stay far below this.
TRAFFIC_BYTES = 1 << 20

MPI4PY_TRAFFIC = [
    "/usr/bin/python3",
    "-m",
    "mpi4py",
    ROOT / "tests/programs/fabric/mpi4py_traffic.py",
]
CALL_MAIN = """import ctypes, sys
words = [word.encode() for word in sys.argv[1:]]
sys.exit(ctypes.CDLL(sys.argv[1]).main(len(words), (ctypes.c_char_p * (len(words) + 1))(*words)))"""


@functools.cache
def traffic(mpi):
    return compile_with(mpi, TRAFFIC_SOURCE, "-O2", "-pthread", *SECTION_SOURCES)


def loaded_late(mpi):
    """A command in which Python loads traffic() and its MPI, as it does mpi4py's."""
    flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic", *SECTION_SOURCES]
    return [
        "/usr/bin/python3",
        "-c",
        CALL_MAIN,
        compile_with(mpi, TRAFFIC_SOURCE, *flags, suffix=".so"),
    ]


def netpipe(place, largest):
    """The command for NetPIPE's integrity check. `place` is a lab or a guest."""
    return ["NPopenmpi", "-i", "-n", 3, "-u", largest, "-o", place.new_path()]


def intact_sizes(done):
    """How many sizes that command has checked. None may have failed."""
    output = done.stdout + done.stderr
    assert "failed" not in output
    return output.count("Integrity check passed")


def cases(*axes, in_every_run):
    """Parameters for each combination. Those that are not in the set are extra."""
    return [
        pytest.param(*case, marks=() if case in in_every_run else pytest.mark.extra)
        for case in itertools.product(*axes)
    ]


def submit(lab, mpi, launcher, shape, *program, env=None):
    """A batch job in which "srun", or the MPI's own "mpirun", starts a rank in each task."""
    if launcher == "srun":
        start, option = ["srun", "--berth-fabric"], []
    else:
        start, option = [mpirun_of(mpi)], ["--berth-fabric"]
    variables = dict(UNBOUND)
    if mpi == "intel":
        own = intel.environment()
        variables |= {name: own[name] for name in ("PATH", "I_MPI_ROOT", "I_MPI_PIN")}
    script = shlex.join(map(str, [*start, *program]))
    return lab.submit(script, *option, *shape, env=variables | (env or {}))


def transports_in_use(lab, program):
    """What the kernel and the HFI driver show of a running program's ranks."""
    name = Path(program).name[:15]
    found = set()
    for node in lab.nodes:
        if lab.contexts(node) > 0:
            found.add("psm2")
        for pid in lab.on(node, "pgrep", "-x", name, check=False).stdout.split():
            maps = lab.on(node, "cat", f"/proc/{pid}/maps").stdout
            assert "libberth-fi.so" in maps
            # A rank has a segment of its own, and attaches that of each peer that it writes to.
            if len(set(re.findall(r"(\d+) +/SYSV", maps))) > 1:
                found.add("shm")
        sockets = lab.on(node, "ss", "--tcp", "--info", "--processes", "--oneline").stdout
        received = re.findall(rf'"{name}".* bytes_received:(\d+)', sockets)
        if sum(map(int, received)) > TRAFFIC_BYTES:
            found.add("tcp")
    return found

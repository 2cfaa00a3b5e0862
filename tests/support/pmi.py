"""The clients of the PMI tests, and a way to read what they print."""

import functools
import os
import re
import subprocess
from pathlib import Path

import pytest

from support.lab import BIN, ROOT, TEST_BIN

SOURCES = ROOT / "tests/programs/pmi"
PMIX = TEST_BIN / "pmix_client"
PMI2 = TEST_BIN / "pmi2_client"
WIRE = ["/usr/bin/python3", "-IS", SOURCES / "wire_client.py"]
SRUN = ["srun", "--berth-pmi"]

CONDA = Path(os.environ.get("BERTH_CLIENTS", "/var/tmp/berth-clients"))
# These are named for Debian 12. On Debian 13 they are Open MPI 5.0 and MPICH 4.2.
DEBIAN_MPIS = {"openmpi4": "mpicc.openmpi", "mpich4": "mpicc.mpich"}
CONDA_MPIS = ["openmpi5", "mpich5", "mvapich"]
MPIS = [*DEBIAN_MPIS, *CONDA_MPIS]

# Three nodes that differ in both CPUs and contexts.
UNEVEN = {"nodes": 3, "cpus": [4, 8, 6], "contexts": [6, 20, 12]}


def conda_prefix(name):
    """Where tests/install-conda-clients has put `name`. The test is skipped if it has not."""
    if not (CONDA / name / "installed").exists():
        pytest.skip(f"{name} is missing: tests/install-conda-clients installs it with micromamba")
    return CONDA / name


def mpirun_of(mpi):
    """The own launcher of one of MPIS, or of "intel"."""
    debian = {"openmpi4": "mpirun.openmpi", "mpich4": "mpiexec.hydra"}
    return debian.get(mpi) or conda_prefix(mpi) / "bin/mpiexec"


def conda_mpi_flags(mpi):
    """What a C compiler needs for a program of one of conda-forge's MPI libraries."""
    prefix = conda_prefix(mpi)
    # Intel's package has no header, and its library has MPICH's ABI.
    headers = "/usr/include/x86_64-linux-gnu/mpich" if mpi == "intel" else prefix / "include"
    return [f"-I{headers}", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]


def compile_with(mpi, source, *flags, suffix=""):
    """Compiles a C file for one of MPIS or for "intel", and returns the program."""
    program = TEST_BIN / f"{source.stem}_{mpi}{suffix}"
    # Another worker may be starting the same program.
    draft = program.with_name(f"{program.name}.{os.getpid()}")
    words = [*flags, source, "-o", draft]
    if mpi in DEBIAN_MPIS:
        subprocess.run([DEBIAN_MPIS[mpi], *words], check=True)
    else:
        subprocess.run(["cc", *words, *conda_mpi_flags(mpi)], check=True)
    return draft.replace(program)


@functools.cache
def mpi_client(mpi):
    return compile_with(mpi, SOURCES / "mpi_client.c")


@functools.cache
def system_release(package):
    """The system's release of a library that pkg-config knows, such as (4, 2, 2) for "pmix"."""
    version = subprocess.check_output(["pkg-config", "--modversion", package], text=True)
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def server_release():
    """The release of the OpenPMIx that the agent loads. tests/cluster/pmi/with-openpmix-6 puts
    another in the system's place."""
    for record in (BIN / "openpmix").resolve().parent.glob("conda-meta/libpmix-*.json"):
        return tuple(map(int, record.name.split("-")[1].split(".")))
    return system_release("pmix")


def agent_on(lab, node):
    """The process id of the node's newest agent."""
    return lab.on(node, "pgrep", "-n", "berth-agent").stdout.strip()


def results(output, action):
    """{rank: result} from pmix_client's lines for `action`. A repeated action gives its last."""
    rows = (line.split(" ", 2) for line in output.splitlines())
    return {int(row[0]): row[2] for row in rows if len(row) == 3 and row[1] == action}


def all_ok(done, size):
    """Asserts that `size` pmix_clients ran as one job, and that no action failed."""
    assert results(done.stdout, "init") == dict.fromkeys(range(size), f"size={size}")
    assert "failed" not in done.stdout, done.stdout + done.stderr


def replies(output, rank):
    """What wire_client.py printed for one rank, in order."""
    return [line.partition(" ")[2] for line in output.splitlines() if line.startswith(f"{rank} ")]


def answers(output, rank, action):
    """The result of each of one rank's `action`s, in order."""
    lines = (line.partition(" ") for line in replies(output, rank))
    return [result for name, _, result in lines if name == action]

"""Intel MPI, from conda-forge, on the lab's emulated HFIs.

lab.run("srun", "--berth-pmi", "-N2", "-n4", "IMB-MPI1", "Barrier", env=intel.environment())
"""

import functools
import os

from support.lab import ALLREDUCE_SOURCE
from support.pmi import compile_with, conda_prefix

# What it needs under each of Slurm's own PMI servers.
SLURMS_PMI = {
    "--mpi=pmi2": {"I_MPI_PMI_LIBRARY": "/usr/lib/x86_64-linux-gnu/libpmi2.so.0"},
    "--mpi=pmix": {"I_MPI_PMI_LIBRARY": "/usr/lib/x86_64-linux-gnu/libpmix.so.2"},
}


@functools.cache
def allreduce():
    """MPI_ALLREDUCE, for this MPI."""
    return compile_with("intel", ALLREDUCE_SOURCE)


def environment():
    """What Intel's own script would set, with its mpirun and IMB first on PATH."""
    root = conda_prefix("intel")
    return {
        "PATH": f"{root}/bin:{os.environ['PATH']}",
        "I_MPI_ROOT": str(root),
        "FI_PROVIDER_PATH": f"{root}/lib",
        "FI_PROVIDER": "psm2",
        # Ranks outnumber real cores, so they neither spin nor are pinned.
        "I_MPI_WAIT_MODE": "1",
        "I_MPI_PIN": "0",
    }

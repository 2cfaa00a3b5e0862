"""Intel MPI, from conda-forge, on the lab's emulated HFIs.

lab.run("srun", "--berth-pmi", "-N2", "-n4", "IMB-MPI1", "Barrier", env=intel.environment())
"""

import os

from support.pmi import conda_prefix

# Under Slurm's own PMI-2 server, with --mpi=pmi2.
SLURMS_PMI2 = {"I_MPI_PMI_LIBRARY": "/usr/lib/x86_64-linux-gnu/libpmi2.so.0"}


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

"""libfabric's OPX provider, on the lab's emulated HFIs.

tests/build-opx builds Debian 13's. BERTH_OPX names the prefix of another libfabric to test.
"""

import functools
import os
import re
import subprocess
from pathlib import Path

from support.lab import ROOT, TEST_BIN, UNBOUND
from support.pmi import CONDA

FABRIC_ENDPOINTS = TEST_BIN / "fabric_endpoints"


@functools.cache
def prefix():
    if "BERTH_OPX" in os.environ:
        return Path(os.environ["BERTH_OPX"])
    subprocess.run([ROOT / "tests/build-opx"], check=True)
    return CONDA / "opx"


def can_share():
    return b"endpoints_per_hfi_context" in (prefix() / "lib/libfabric.so.1").read_bytes()


def environment(**more):
    """With this, Open MPI runs over OPX or not at all."""
    return {
        **UNBOUND,
        "LD_LIBRARY_PATH": prefix() / "lib",
        "FI_PROVIDER": "opx",
        "FI_OPX_SDMA_DISABLE": "1",  # The emulator has none.
        "OMPI_MCA_pml": "cm",
        "OMPI_MCA_mtl": "ofi",
        "OMPI_MCA_btl": "self",
        **more,
    }


def files(lab, node):
    """OPX's in /dev/shm, one for each endpoint."""
    return {name for name in lab.on(node, "ls", "/dev/shm").stdout.split() if "opx" in name}


def keys(lab, node):
    """The keys that OPX has accepted, by the names that it gives its files."""
    return {re.match(r"opx\.shm\.(\w+)-", name)[1] for name in files(lab, node)}

"""Each variable in the manual's table is one that its library reads, and has its effect."""

import re
import subprocess
from pathlib import Path

import pytest
from support import intel, opx
from support.lab import ALLREDUCE_SOURCE, MPI_ALLREDUCE, ROOT
from support.manual import page
from support.pmi import compile_with, conda_prefix, mpirun_of
from support.steps import claimed

SYSTEM = Path("/usr/lib/x86_64-linux-gnu")
# No package of Debian or conda-forge has these readers: libfabric's OPX, and MVAPICH 2 and 3.
# test_opx.py builds the first.
NO_BINARY = ("FI_OPX_", "MV2_", "MVP_")


def variables():
    source = (ROOT / "reservation/environment/exports.cpp").read_text()
    return re.findall(r'\{"(\w+)", (?:firm|advice),', source)


def test_the_manual_lists_every_variable():
    assert len(variables()) > 20
    assert [name for name in variables() if f"`{name}`" not in page("libraries.md")] == []


def test_each_variable_is_known_to_its_library():
    def output_of(*words):
        return subprocess.run(words, capture_output=True, check=True).stdout

    intel_lib = conda_prefix("intel") / "lib"
    open_mpi = output_of("ompi_info", "--all", "--parsable")
    open_mpi += (SYSTEM / "libmpi.so.40").read_bytes()
    open_mpi += b"".join(file.read_bytes() for file in SYSTEM.glob("openmpi/lib/*/mca_mtl_*.so"))
    readers = {
        "OMPI_MCA_": open_mpi,
        "UCX_": output_of(conda_prefix("mvapich") / "bin/ucx_info", "-c"),
        "I_MPI_": (intel_lib / "libmpi.so.12").read_bytes(),
        "FI_PSM2_": (intel_lib / "libpsmx2-fi.so").read_bytes(),
        "FI_PROVIDER": (SYSTEM / "libfabric.so.1").read_bytes(),
        "": (SYSTEM / "libpsm2.so.2").read_bytes(),
    }
    unknown = []
    for name in (name for name in variables() if not name.startswith(NO_BINARY)):
        prefix = next(prefix for prefix in readers if name.startswith(prefix))
        word = {
            "OMPI_MCA_": name.removeprefix(prefix),
            "FI_PSM2_": name.removeprefix(prefix).lower(),
            "FI_PROVIDER": "Only use specified provider",  # Its name is put together.
            "UCX_": name.replace("RC_", "RC_VERBS_"),
        }.get(prefix, name)
        if not any(each.encode() in readers[prefix] for each in (name, word)):
            unknown.append(name)
    assert unknown == []


@pytest.mark.parametrize("mpi", ["openmpi", "intel"])
def test_ranks_on_several_nodes_that_ask_for_no_contexts_take_another_transport(lab, mpi):
    program, env = MPI_ALLREDUCE, {}
    if mpi == "intel":
        program, env = intel.allreduce(), intel.environment() | {"FI_PROVIDER": None}
    release = lab.new_path()
    step = ("srun", "-N2", "-n2", "--berth-pmi", "--hfi-contexts=0", program, release)
    job = lab.start(*step, env=env)
    job.wait_for_output("ok ranks=2")
    assert (lab.contexts("n0"), lab.contexts("n1")) == (0, 0)
    release.touch()
    job.wait(check=True)


@pytest.mark.parametrize("own_providers", [None, "/nowhere"])
def test_libfabric_finds_the_hook_for_opx_and_its_other_providers_claim_nothing(lab, own_providers):
    release = lab.new_path()
    env = {"FI_PROVIDER": "tcp", "FI_PROVIDER_PATH": own_providers, "FI_LOG_LEVEL": "info"}
    step = lab.start("srun", "-w", "n0", opx.FABRIC_ENDPOINTS, release, env=env)
    step.wait_for_output("open=1")
    assert "registering provider: ofi_hook_berth" in step.stderr
    assert claimed(lab, "n0") == []
    release.touch()
    step.wait(check=True)


def test_intel_mpi_shares_contexts_under_its_mpirun(lab):
    release = lab.new_path()
    script = f"mpirun {intel.allreduce()} {release}"
    job = lab.submit(script, "-N2", "--ntasks-per-node=8", env=intel.environment())
    job.wait_for_output("ok ranks=16")
    assert (lab.contexts("n0"), lab.contexts("n1")) == (3, 8)
    release.touch()
    job.wait(check=True)


def test_open_mpi_5_runs_over_psm2_under_its_mpirun(lab):
    """It has no key of its own here. Its conda-forge build reaches PSM2 through libfabric."""
    prefix, release = conda_prefix("openmpi5"), lab.new_path()
    program = compile_with("openmpi5", ALLREDUCE_SOURCE)
    env = {"FI_PROVIDER_PATH": conda_prefix("intel") / "lib", "FI_PROVIDER": "psm2"}
    mpirun = f"{prefix}/bin/mpiexec --bind-to none --mca pml cm --mca mtl ofi"
    job = lab.submit(f"{mpirun} {program} {release}", "-N2", "--ntasks-per-node=8", env=env)
    job.wait_for_output("ok ranks=16")
    assert (lab.contexts("n0"), lab.contexts("n1")) == (3, 8)
    release.touch()
    job.wait(check=True)


def test_mvapich_runs_over_psm2_under_its_mpirun(lab):
    """MPICH 5 cannot: it asks for a newer interface than any packaged psm2 provider has."""
    release, program = lab.new_path(), compile_with("mvapich", ALLREDUCE_SOURCE)
    env = {"FI_PROVIDER_PATH": conda_prefix("intel") / "lib", "FI_PROVIDER": "psm2"}
    script = f"MPIR_CVAR_CH4_NETMOD=ofi {mpirun_of('mvapich')} {program} {release}"
    job = lab.submit(script, "-N2", "--ntasks-per-node=8", env=env)
    job.wait_for_output("ok ranks=16")
    assert (lab.contexts("n0"), lab.contexts("n1")) == (3, 8)
    release.touch()
    job.wait(check=True)

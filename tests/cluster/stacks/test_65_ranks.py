"""65 ranks on 9 nodes get through their first barrier, or the rank that is missing is named."""

import re
import subprocess

import pytest
from support import intel
from support.hpcc import assert_hpcc_passes
from support.lab import ROOT
from support.pmi import conda_mpi_flags, conda_prefix
from support.stacks import (
    LATE_RANK_SOURCE,
    assert_late_rank_is_first,
    await_ranks,
    groups,
    late_rank,
    signal,
)

JOB = ("-N9", "-n65")
TIMEOUT = 280


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(nodes=9, cpus=8, contexts=8)


def test_imb_passes_under_intels_mpirun(lab):
    command = "mpirun -n 65 IMB-MPI1 -npmin 65 -iter 5 -msglog 3:3 Barrier Allreduce"
    output = lab.sbatch(command, *JOB, env=intel.environment(), timeout=TIMEOUT).stdout
    assert re.findall(r"# Benchmarking (\w+) *\n# #processes = 65", output) == [
        "Barrier",
        "Allreduce",
    ]
    assert "All processes entering MPI_Finalize" in output


@pytest.mark.soak  # Its rings pass 2 MB messages between all ranks, whatever its input says.
@pytest.mark.timeout(3700)
def test_hpcc_passes_under_open_mpis_mpirun(lab):
    mpirun = ["salloc", "-Q", *JOB, "mpirun.openmpi", "--bind-to", "none"]
    # Its 65 ranks poll for minutes, and would starve the tests that run beside it.
    assert_hpcc_passes(lab, [*mpirun, "nice", "-n15"], rows=5, columns=13, timeout=3600)


def hold_a_rank_and_let_it_go(lab, program):
    job = lab.submit(f"mpirun -n 65 {program} 2", *JOB, env=intel.environment())
    places = await_ranks(job, 65, timeout=TIMEOUT)
    assert {place.node for place in places.values()} == set(lab.nodes)
    assert_late_rank_is_first(groups(lab, job.id), places, 2)
    assert all(lab.contexts(node) > 0 for node in lab.nodes)
    signal(lab, places[2])
    assert "ok ranks=65" in job.wait(check=True).stdout


def test_the_rank_that_is_kept_from_the_first_barrier_comes_first(lab):
    hold_a_rank_and_let_it_go(lab, late_rank("intel"))


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_an_optimized_program_from_intels_compiler_passes_and_is_read(lab):
    subprocess.run([ROOT / "tests/install-conda-clients", "icx"], check=True)
    program = lab.new_path()
    words = [
        "-O3",
        "-march=native",
        "-ipo",
        LATE_RANK_SOURCE,
        "-o",
        program,
        *conda_mpi_flags("intel"),
    ]
    subprocess.run([conda_prefix("icx") / "bin/icx", *words], check=True)
    assert b"Intel(R) oneAPI" in program.read_bytes()
    hold_a_rank_and_let_it_go(lab, program)

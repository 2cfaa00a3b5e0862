"""Unmodified MPI programs over Berth's provider, on Soft-RoCE."""

import contextlib
import functools
import os
import re

import pytest
from support import intel
from support.fabric import (
    HAS_FAULTS,
    MPI4PY_TRAFFIC,
    MPIS,
    SECTIONS,
    cases,
    intact_sizes,
    netpipe,
    traffic,
)
from support.guest import Guest
from support.hpcc import checked_hpcc_folder
from support.lab import ROOT, wait_until
from support.pmi import compile_with, conda_prefix
from support.stacks import late_rank

TIMEOUT = 1500  # Seconds. On a busy host, 32 ranks can take ten minutes to start.
pytestmark = [pytest.mark.guest, pytest.mark.timeout(TIMEOUT + 300)]

ON_ANY_CPU = [mpi for mpi in MPIS if mpi != "intel"]
# What a small device has for each rank.
QPS, OBJECTS = 2, 12
# The guest is one machine, so its ranks would otherwise meet in shared memory.
# A slow start there is no stall.
OVER_VERBS = {"BERTH_TRANSPORTS": "verbs", "BERTH_STALL_SECONDS": "0"}
MVAPICH_OVER_VERBS = OVER_VERBS | {
    "MPIR_CVAR_NOLOCAL": 1,
    "UCX_TLS": "rc_verbs,ud_verbs,self",
    "UCX_UD_VERBS_ETH_DGID_CHECK": "n",
}


@functools.cache
def all_to_all():
    return compile_with("mvapich", ROOT / "tests/programs/verbs/mpi_alltoall.c")


@contextlib.contextmanager
def small_device_for(ranks, *options, objects=OBJECTS, **settings):
    """A guest whose Slurm jobs, with Berth or without, have room for that many ranks."""
    all_to_all()  # The guest may not see what is built after its boot.
    limits = f"--plugin=qps={ranks * QPS} verbs_objects={ranks * objects}"
    with Guest(limits, *options, **settings) as guest:
        guest.warm_up()
        # Each process that loads libfabric would search the kernel's symbols, for a second or two.
        guest.shell(f"""mount --bind /dev/null /proc/kallsyms
            echo +rdma >/sys/fs/cgroup/cgroup.subtree_control
            echo 'rxe0 hca_object={ranks * objects}' >/sys/fs/cgroup/system.slice/rdma.max""")
        yield guest


@pytest.fixture(scope="module")
def guest():
    for mpi in ON_ANY_CPU:
        traffic(mpi)
    late_rank("mvapich")
    with small_device_for(32, "--nodes=2", timeout=TIMEOUT) as booted:
        yield booted


def pass_traffic(guest, mpi, environment):
    # tests/cluster/fabric/test_traffic.py expects this deadlock of Open MPI's.
    broken = ["dynamic-window"] if mpi == "openmpi4" and HAS_FAULTS else []
    sections = [name for name in SECTIONS if name not in broken]
    release, received = guest.new_path(), guest.counter("rdma_recvs")
    words = ["srun", "--berth-fabric", "-N2", traffic(mpi), "--small", f"--hold={release}"]
    step = guest.start(*words, *sections, user=True, env=OVER_VERBS | environment)
    try:
        step.wait_for_output("holding")
        held = guest.queue_pairs()
    finally:
        release.touch()
    done = step.wait(check=True)
    assert re.findall(r"^ok (\S+)$", done.stdout, re.MULTILINE) == [*sections, "ranks=2"]
    # Berth would say so if the MPI had passed over the provider.
    assert "berth:" not in done.stderr
    assert list(held.values()) == [2, 2], "one for datagrams, and a connection"
    assert guest.counter("rdma_recvs") - received > 1000


@pytest.mark.parametrize(("mpi",), cases(ON_ANY_CPU, in_every_run={("mvapich",)}))
def test_every_byte_arrives(guest, mpi):
    pass_traffic(guest, mpi, {})


@pytest.mark.extra
def test_every_byte_of_intel_mpi_arrives():
    traffic("intel")
    own = intel.environment()
    with small_device_for(32, "--nodes=2", "--avx") as modern:
        pass_traffic(modern, "intel", {name: own[name] for name in ("I_MPI_ROOT", "I_MPI_PIN")})


def run_on_two_ranks(guest, *program):
    received = guest.counter("rdma_recvs")
    done = guest.run("srun", "--berth-fabric", "-N2", *program, user=True, env=OVER_VERBS)
    assert "berth:" not in done.stderr
    assert guest.counter("rdma_recvs") - received > 20
    return done


@pytest.mark.extra
def test_hpcc_passes(guest):
    with checked_hpcc_folder(guest, rows=1, columns=2) as folder:
        run_on_two_ranks(guest, f"--chdir={folder}", "hpcc")


@pytest.mark.extra
def test_netpipe_finds_every_byte_intact(guest):
    assert intact_sizes(run_on_two_ranks(guest, *netpipe(guest, 1 << 20))) >= 30


@pytest.mark.extra
def test_mpi4py_passes_objects_between_threads_and_accumulates(guest):
    assert run_on_two_ranks(guest, *MPI4PY_TRAFFIC).stdout == "[3, 3]\n"


def test_a_rank_that_is_held_back_is_named_though_packets_to_it_are_sent_again(guest):
    words = ["srun", "--berth-fabric", "-N2", late_rank("mvapich"), 1]
    step = guest.start(*words, user=True, env=OVER_VERBS | {"BERTH_STALL_SECONDS": 5})
    step.wait_for_output("ready", 2)
    # A slow start is a stall too.
    before = len(step.stderr)
    wait_until(lambda: "Not communicating: rank 1 " in step.stderr[before:], lambda: step.stderr)
    guest.run("pkill", "-USR1", "^late_rank")
    assert "ok ranks=2" in step.wait(check=True).stdout


def start_all_to_all(guest, option, ranks, *arguments):
    path = f"{conda_prefix('mvapich')}/bin:{os.environ['PATH']}"
    words = ["salloc", "-N1", option, "mpirun", "-n", ranks, all_to_all(), 1, *arguments]
    return guest.start(*words, user=True, env=MVAPICH_OVER_VERBS | {"PATH": path})


def finish_over_the_provider(guest, ranks):
    release = guest.new_path()
    job = start_all_to_all(guest, "--berth-fabric", ranks, release)
    try:
        job.wait_for_output(f"ok ranks={ranks}\n")
        held = guest.queue_pairs()
    finally:
        release.touch()
    job.wait(check=True)
    assert len(held) == ranks
    assert max(held.values()) <= QPS


def fail_over_the_usual_transport(guest, ranks):
    usual = start_all_to_all(guest, "--berth=off", ranks).wait()
    assert usual.returncode != 0
    assert "ok ranks" not in usual.stdout
    # That is how the rdma cgroup refuses.
    assert "Resource temporarily unavailable" in usual.stdout + usual.stderr


def test_32_ranks_finish_an_all_to_all_on_a_small_device(guest):
    finish_over_the_provider(guest, 32)


# UCX takes twice as long to fail there as the provider takes to finish.
@pytest.mark.extra
def test_without_the_provider_they_fail_there(guest):
    fail_over_the_usual_transport(guest, 32)


@pytest.mark.soak
@pytest.mark.timeout(7200)
class Test400Ranks:
    # Past 256 ranks UCX keeps to datagrams, and so needs fewer objects for each than with 32.
    @pytest.fixture(scope="class")
    def guest(self):
        with small_device_for(400, "--memory=12000", objects=8, timeout=7000) as large:
            yield large

    def test_finish_an_all_to_all_on_a_small_device(self, guest):
        finish_over_the_provider(guest, 400)

    def test_fail_there_without_the_provider(self, guest):
        fail_over_the_usual_transport(guest, 400)

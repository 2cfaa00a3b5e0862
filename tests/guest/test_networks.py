"""Which of two Soft-RoCE devices unmodified libraries use, as the kernel counts queue pairs."""

import functools
from collections import defaultdict

import pytest
from support.guest import Guest
from support.lab import ALLREDUCE_SOURCE, MPI_ALLREDUCE
from support.pmi import compile_with, mpirun_of

pytestmark = pytest.mark.guest

# None of these names a device.
SETTINGS = {
    "ucx": {
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_pml_ucx_devices": "any",
        "OMPI_MCA_btl": "self",
        "OMPI_MCA_mpi_yield_when_idle": 1,
        "UCX_TLS": "rc_verbs,ud_verbs,self",
        "UCX_UD_VERBS_ETH_DGID_CHECK": "n",
        "UCX_UD_TIMEOUT": "10m",  # An emulated CPU may take longer than UCX's 30 s.
    },
    "libfabric": {
        "MPIR_CVAR_CH4_NETMOD": "ofi",
        "MPIR_CVAR_NOLOCAL": 1,
        "FI_PROVIDER": "verbs;ofi_rxm",
        "FI_UNIVERSE_SIZE": 16,
    },
}
# A line for each queue pair of a process. The kernel names the thread that made it.
# A listing goes by index, and so can skip one when libfabric destroys a duplicate connection.
DEVICES_AND_PROCESSES = r"""{ rdma resource show qp; rdma resource show qp; } |
    sed -nE 's|^link (\w+)/.* pid ([0-9]+) .*|\1 \2|p' |
    while read -r device thread; do
        while read -r field value; do [[ $field != Tgid: ]] || echo $device $value
        done </proc/$thread/status
    done"""
both_libraries = pytest.mark.parametrize("library", list(SETTINGS))


@functools.cache
def program(library):
    return MPI_ALLREDUCE if library == "ucx" else compile_with("mpich5", ALLREDUCE_SOURCE)


@pytest.fixture(scope="module")
def guest():
    program("libfabric")  # The guest may not see what is built after its boot.
    with Guest("--cores=2", "--loss=0", "--plugin=") as booted:
        booted.warm_up()
        yield booted


def devices_of_ranks(guest, library, *launcher):
    """Each rank's devices, sorted, while the ranks of an MPI program have their queue pairs."""
    release = guest.new_path()
    step = guest.start(*launcher, program(library), release, user=True, env=SETTINGS[library])
    try:
        step.wait_for_output("ok ranks=2 sum=3")
        listing = guest.shell(DEVICES_AND_PROCESSES).stdout
    finally:
        release.touch()
    done = step.wait(check=True)
    assert "WARN" not in done.stdout + done.stderr
    devices = defaultdict(set)
    for device, pid in map(str.split, listing.splitlines()):
        devices[pid].add(device)
    return sorted(",".join(sorted(names)) for names in devices.values())


SRUN = ("srun", "-n2", "--berth-pmi")


@both_libraries
def test_each_rank_uses_its_own_rail_and_no_other(guest, library):
    assert devices_of_ranks(guest, library, *SRUN, "--verbs-rails=1") == ["rxe0", "rxe1"]


@pytest.mark.extra
def test_ucx_uses_both_devices_where_they_are_equally_good(guest):
    assert devices_of_ranks(guest, "ucx", *SRUN) == 2 * ["rxe0,rxe1"]


def test_a_one_node_batch_job_is_warned_of_too_little_locked_memory(guest):
    output = guest.new_path()
    words = ("sbatch", "--wait", f"--output={output}", "--wrap=true")
    guest.run(*words, user=True, before="ulimit -l 64")
    assert "limit is 64 KiB, and verbs needs at least 4096 KiB" in output.read_text()


class TestTheFirstDeviceIsBad:
    """The libraries would take rxe0 first. It moves to a link of its own, and sysfs is made to
    call that slow. The libraries ask the device, so to them it is as good as rxe1."""

    @pytest.fixture(scope="class", autouse=True)
    def _move(self, guest):
        guest.shell(
            """rdma link delete rxe0
            rdma link delete rxe1
            ip link add slow mtu 9000 type veth peer name far mtu 9000
            ip address add 198.51.100.1/24 dev slow
            ip link set slow up
            ip link set far up
            rdma link add rxe0 type rxe netdev slow
            rdma link add rxe1 type rxe netdev veth1
            chmod 666 /dev/infiniband/*
            echo '2.5 Gb/sec (1X SDR)' >/run/rate
            mount --bind /run/rate /sys/class/infiniband/rxe0/ports/1/rate"""
        )

    @pytest.mark.extra
    @both_libraries
    def test_a_slow_device_is_not_used(self, guest, library):
        assert guest.shell("rdma link").stdout.count("state ACTIVE") == 2
        assert devices_of_ranks(guest, library, *SRUN) == ["rxe1", "rxe1"]

    @pytest.mark.extra
    @both_libraries
    def test_without_berth_it_is(self, guest, library):
        used = devices_of_ranks(guest, library, *SRUN, "--berth=off")
        assert any("rxe0" in devices for devices in used)

    @pytest.mark.extra
    @both_libraries
    def test_nor_is_it_under_mpirun(self, guest, library):
        launcher = {
            "ucx": ("srun", "-n1", "-c2", "mpirun.openmpi", "--oversubscribe", "-n", 2),
            "libfabric": ("salloc", "-n2", mpirun_of("mpich5")),
        }[library]
        assert devices_of_ranks(guest, library, *launcher) == ["rxe1", "rxe1"]

    @both_libraries
    def test_with_a_dead_device_they_run(self, guest, library):
        guest.shell("ip link set slow down; grep DOWN /sys/class/infiniband/rxe0/ports/1/state")
        assert devices_of_ranks(guest, library, *SRUN) == ["rxe1", "rxe1"]

"""The verbs transport on Soft-RoCE. verbs_job is described in tests/programs/verbs/."""

import contextlib
import itertools
import json

import pytest
from support.guest import Guest
from support.lab import TEST_BIN, wait_until

pytestmark = pytest.mark.guest

VERBS_JOB = TEST_BIN / "verbs_job"
# Empty, inline, one packet, several, fetched as packets, and fetched by RDMA.
EVERY_SIZE = "0,8,2000,9000,20000,140000"
LOSSY = "rxe0,rxe1"
BUFFER_BYTES = 320 * (4096 + 64)

cgroup_numbers = itertools.count()


@pytest.fixture(scope="module")
def guest():
    with Guest("--loss=5") as booted:
        yield booted


def words_of(scenario, **settings):
    return [VERBS_JOB, scenario, *(f"{name}={value}" for name, value in settings.items())]


def ranks_of(done, count):
    assert done.returncode == 0, done.stderr
    ranks = sorted(map(json.loads, done.stdout.splitlines()), key=lambda rank: rank["rank"])
    assert [rank["rank"] for rank in ranks] == list(range(count))
    return ranks


def job(guest, scenario, ranks=2, before=":", **settings):
    words = words_of(scenario, ranks=ranks, **settings)
    return ranks_of(guest.run(*words, user=True, before=before), ranks)


def small_device(objects):
    """Shell text that makes rxe0 a device with room for that many objects."""
    cgroup = f"/sys/fs/cgroup/small-{next(cgroup_numbers)}"
    return f"""echo +rdma >/sys/fs/cgroup/cgroup.subtree_control
        mkdir {cgroup}
        echo 'rxe0 hca_object={objects}' >{cgroup}/rdma.max
        echo $BASHPID >{cgroup}/cgroup.procs"""


def dropped(guest):
    queues = json.loads(guest.run("tc", "-j", "-s", "qdisc").stdout)
    return sum(queue["drops"] for queue in queues if queue["kind"] == "netem")


@contextlib.contextmanager
def all_from_rxe1_lost(guest):
    netem = "tc qdisc change dev veth1 root netem limit 100000 loss"
    guest.shell(f"{netem} 100%")
    try:
        yield
    finally:
        guest.shell(f"{netem} 5%")


@contextlib.contextmanager
def link_down(guest):
    """rxe0 loses its carrier, as when a cable is pulled. rxe1's interface is switched off."""
    gid = "/sys/class/infiniband/rxe1/ports/1/gids/1"
    address = guest.run("cat", gid).stdout
    guest.run("ip", "link", "set", "veth1", "down")
    try:
        yield
    finally:
        guest.shell("""ip link set veth1 up
            ip neighbour replace 192.0.2.1 dev veth1 nud permanent \\
                lladdr $(</sys/class/net/veth0/address)""")
        wait_until(lambda: guest.run("cat", gid).stdout == address, "rxe1's GID", guest.timeout)


@pytest.mark.parametrize(
    ("qps", "devices"), [(1, 1), (4, 1), (4, 2)], ids=["datagrams", "connections", "lossy"]
)
def test_the_conformance_suite_passes(guest, qps, devices):
    # With no plugin here, each rank makes up its own grant, and takes the devices in turn.
    grant = f"""export BERTH_RANK=$PMIX_RANK BERTH_RANK_QPS={qps} BERTH_ENDPOINT_QPS={qps}
        BERTH_RANK_VERBS_DEVICE=rxe$((PMIX_RANK % {devices})) exec "$@" """
    launch = ["mpirun.openmpi", "--oversubscribe", "-n", 3, "bash", "-c", grant, "-"]
    environment = {"BERTH_TRANSPORTS": "verbs", "BERTH_OVERSUBSCRIBED": 1}
    done = guest.run(*launch, TEST_BIN / "conformance", user=True, env=environment)
    assert done.stdout.endswith("ok ranks=3 transports=verbs\n")


def test_one_queue_pair_and_seven_objects_carry_every_size(guest):
    ranks = job(guest, "all-to-all", 3, small_device(21), qps=1, objects=7, sizes=EVERY_SIZE)
    assert {rank["connections"] for rank in ranks} == {0}
    assert {rank["registered_bytes"] for rank in ranks} == {BUFFER_BYTES}


def test_a_large_message_goes_by_rdma_in_bounded_registered_memory(guest):
    size = 3 << 20
    received_before = guest.counter("rdma_recvs")
    ranks = job(guest, "all-to-all", qps=2, sizes=size)
    # As packets, the two messages would take 1,500 receive buffers.
    assert 0 < guest.counter("rdma_recvs") - received_before < 200
    for rank in ranks:
        assert BUFFER_BYTES < rank["registered_bytes"] <= BUFFER_BYTES + (4 << 20)


def test_a_large_message_arrives_when_no_more_memory_can_be_locked(guest):
    ranks = job(guest, "all-to-all", before="ulimit -l 1536", qps=2, sizes=1 << 20)
    assert {rank["connections"] for rank in ranks} == {1}
    assert max(rank["registered_bytes"] for rank in ranks) <= 1536 << 10


def test_datagrams_deliver_once_and_in_order_at_five_percent_loss(guest):
    before = dropped(guest)
    ranks = job(guest, "all-to-all", 4, qps=1, objects=7, devices=LOSSY, sizes=EVERY_SIZE, rounds=2)
    assert dropped(guest) - before > 10
    assert sum(rank["retransmissions"] for rank in ranks) > 10
    # One handle took turns between the two devices.
    assert {rank["address_handles"] for rank in ranks} == {1}


def test_connections_come_and_go_at_five_percent_loss_with_no_message_lost(guest):
    before = dropped(guest)
    ranks = job(guest, "partners", 4, qps=2, devices=LOSSY, sizes="8," * 20 + "140000", rounds=4)
    assert dropped(guest) - before > 10
    assert {rank["connections"] for rank in ranks} == {1}
    assert sum(rank["evictions"] for rank in ranks) > 0


def test_ranks_carry_on_when_the_device_refuses_a_queue_pair(guest):
    # Each rank's grant would let it connect to all three others, but only 4 more objects exist.
    ranks = job(guest, "all-to-all", 4, small_device(4 * 7 + 4), qps=4, sizes=EVERY_SIZE, rounds=2)
    assert 0 < sum(rank["connections"] for rank in ranks) < 12


def all_to_all_on_a_small_device(guest, ranks):
    qps, objects = 2, 10
    mesh = words_of("mesh", ranks=ranks, qps=ranks)
    failed = guest.run(*mesh, user=True, before=small_device(ranks * objects), check=False)
    assert failed.returncode == 1
    assert "the rdma cgroup's limit" in failed.stderr or "cannot create a" in failed.stderr

    release = guest.new_path()
    words = words_of("partners", ranks=ranks, qps=qps, objects=objects, rounds=10, hold=release)
    started = guest.start(*words, user=True, before=small_device(ranks * objects))
    held = guest.most_queue_pairs_until(
        lambda: "holding" in started.stderr or not started.running()
    )
    release.touch()
    assert {rank["registered_bytes"] for rank in ranks_of(started.wait(), ranks)} == {BUFFER_BYTES}
    assert len(held) == ranks
    assert max(held.values()) == qps
    assert not guest.queue_pairs()


def test_64_ranks_finish_an_all_to_all_where_a_queue_pair_for_each_peer_fails(guest):
    all_to_all_on_a_small_device(guest, 64)


@pytest.mark.soak
@pytest.mark.timeout(7200)
def test_400_ranks_finish_an_all_to_all_where_a_queue_pair_for_each_peer_fails():
    with Guest("--cores=2", "--memory=4096", timeout=7000) as large:
        all_to_all_on_a_small_device(large, 400)


@pytest.mark.parametrize("qps", [1, 2])
def test_small_messages_allocate_nothing(guest, qps):
    ranks = job(guest, "allocations", qps=qps, rounds=300)
    assert [rank["allocations"] for rank in ranks] == [0, 0]


def test_a_rank_sleeps_while_its_peer_computes(guest):
    waiting, _ = job(guest, "late-peer", qps=2, rounds=2)
    assert 0 < waiting["sleeps"] < 50


def test_dropped_datagrams_are_sent_again_while_their_senders_wait_in_another_library(guest):
    # The narrowest window holds four messages, so no sender has to wait in the transport.
    senders, rounds = 4, 4
    words = words_of("gather", ranks=1 + senders, rounds=rounds, devices="rxe0" + ",rxe1" * senders)
    with all_from_rxe1_lost(guest):
        enough = guest.counter("sent_pkts", "rxe1") + senders * rounds
        started = guest.start(*words, user=True)
        wait_until(
            lambda: guest.counter("sent_pkts", "rxe1") >= enough or not started.running(),
            "the loss of a packet for each message",
            guest.timeout,
        )
    ranks = ranks_of(started.wait(), 1 + senders)
    assert sum(rank["retransmissions"] for rank in ranks) >= senders * rounds


def test_a_peer_that_computes_while_its_receive_buffers_run_out_is_not_dead(guest):
    # Six windows of 64 packets meet 256 buffers. Soft-RoCE breaks a connection that has found no
    # buffer for 2 s, and the grace is 5 s more.
    ranks = job(guest, "computing-peer", 7, qps=7, rounds=12, sizes=",".join(["8"] * 100))
    assert ranks[0]["connections"] == 6


def test_a_port_that_stays_down_fails_only_the_ranks_that_need_it(guest):
    down, up = guest.new_path(), guest.new_path()

    def start(scenario, grace, devices=LOSSY, **settings):
        words = words_of(scenario, devices=devices, down=down, up=up, **settings)
        return guest.start(*words, user=True, env={"BERTH_VERBS_PORT_GRACE": grace})

    sleeping, spinning = start("outage", grace=1), start("outage", grace=1, spin=1)
    within_grace, idle = start("outage", grace=guest.timeout), start("idle-outage", grace=1)
    # Soft-RoCE stops a queue pair that sends on an interface that is switched off.
    switched_off = start("outage", grace=1, devices="rxe1,rxe0")
    switched_on_in_time = start("outage", grace=guest.timeout, devices="rxe1,rxe0")
    away = start("away-outage", grace=guest.timeout, devices="rxe1,rxe0")
    survivors = (within_grace, switched_on_in_time, idle, away)
    for started in (sleeping, spinning, switched_off, *survivors):
        started.wait_for_output("quiet")

    with link_down(guest):
        down.touch()
        for started in (sleeping, spinning):
            assert "port 1 of rxe0, has been down for" in started.wait(check=False).stderr
        assert "port 1 of rxe1, has been down for" in switched_off.wait(check=False).stderr
    up.touch()
    for started in survivors:
        # A queue pair that was left stopped would first have to fill its 128 places.
        assert ranks_of(started.wait(), 2)[0]["retransmissions"] < 100


def test_a_dead_peer_is_an_error_with_no_word_from_the_launcher(guest):
    done = guest.run(*words_of("dead-peer", qps=2), user=True, check=False)
    assert done.stderr == "rank 0: rank 1 is dead\n"


def test_native_queue_pairs_count_against_the_budget(guest):
    done = guest.run(*words_of("mesh", ranks=4, qps=2), user=True, check=False)
    assert "needs 1 queue pair and already uses 2 of its 2" in done.stderr


@pytest.mark.parametrize(
    ("before", "settings", "message"),
    [
        ("ulimit -l 64", {}, "the locked-memory limit is 64 KiB, and each endpoint needs 4096 KiB"),
        (":", {"objects": 6}, "needs 7 verbs objects and already uses 0 of its 6"),
        (":", {"devices": "mlx5_0"}, "libibverbs does not see mlx5_0"),
        ("export BERTH_VERBS_PORT=2", {}, "rxe0 has no active port 2"),
        ("export BERTH_VERBS_GID_INDEX=9", {}, "rxe0 has no GID at BERTH_VERBS_GID_INDEX=9"),
    ],
)
def test_what_stops_an_endpoint_from_opening_is_named(guest, before, settings, message):
    done = guest.run(*words_of("all-to-all", **settings), user=True, before=before, check=False)
    assert done.returncode == 1
    assert message in done.stderr

"""The real libpsm2 takes, shares and runs out of contexts on the emulated driver."""

import signal

import pytest
from support.lab import OPEN_ENDPOINTS, needs_root, wait_until

SIX, TWENTY, TWO_HFIS = "n0", "n1", "n2"
BUSY = "assign_context command failed: Device or resource busy"
TOO_MANY = "Calculation of subcontext count exceeded maximum supported"
WITH_HINTS = 'MPI_LOCALRANKID=$SLURM_LOCALID MPI_LOCALNRANKS=$SLURM_NTASKS exec "$@"'


class Ranks:
    """A job on one node whose ranks each open an endpoint and keep it."""

    def __init__(self, lab, node, count, *options, hints=True, user=1, **env):
        self.release = lab.new_path()
        srun = ["srun", "-w", node, "-n", count, "--overcommit", "--mpi=none"]
        wrapper = ["sh", "-c", WITH_HINTS, "sh"] if hints else []
        program = [OPEN_ENDPOINTS, "--hold", self.release, *options]
        self.job = lab.start(*srun, *wrapper, *program, env=env, user=user)
        self.job.wait_for_output(" endpoints=", count)
        self.opened = self.job.stdout.count("ok endpoints=")

    def close(self):
        self.release.touch()
        return self.job.wait()


@pytest.fixture(scope="module")
def cluster(start_module_lab):
    return start_module_lab(nodes=3, contexts=[6, 20, 6], hfis=[1, 1, 2], plugin=None)


@pytest.fixture
def lab(cluster):
    yield cluster
    cluster.cancel_jobs()
    wait_until(lambda: not any(map(cluster.contexts, cluster.nodes)), "all contexts to come back")


@pytest.mark.parametrize(("ranks", "contexts"), [(4, 4), (7, 6), (48, 6)])
def test_ranks_share_contexts_only_when_they_outnumber_them(lab, ranks, contexts):
    job = Ranks(lab, SIX, ranks)
    assert (job.opened, lab.contexts(SIX)) == (ranks, contexts)
    done = job.close()
    assert (done.returncode, done.stdout, done.stderr) == (0, "ok endpoints=1\n" * ranks, "")
    assert lab.contexts(SIX) == 0


def test_a_ninth_rank_on_a_context_is_the_subcontext_error(lab):
    job = Ranks(lab, SIX, 49)
    assert TOO_MANY in job.job.stdout + job.job.stderr
    assert job.opened == 40


@pytest.mark.parametrize("ranks", [7, pytest.param(48, marks=pytest.mark.soak)])
def test_a_job_assumes_the_whole_hfi_unless_it_is_capped(lab, ranks):
    neighbour = Ranks(lab, TWENTY, 1, "--count=14", PSM2_MULTI_EP=1)
    assert (neighbour.opened, lab.contexts(TWENTY)) == (1, 14)

    uncapped = Ranks(lab, TWENTY, ranks)
    assert uncapped.opened < ranks
    assert BUSY in uncapped.close().stdout

    capped = Ranks(lab, TWENTY, ranks, PSM2_MAX_CONTEXTS_PER_JOB=6)
    assert (capped.opened, lab.contexts(TWENTY)) == (ranks, 20)


def test_the_second_of_two_jobs_finds_the_hfi_busy(lab):
    first, second = Ranks(lab, SIX, 4), Ranks(lab, SIX, 4)
    assert (first.opened, second.opened) == (4, 2)
    assert BUSY in second.close().stdout


def test_two_capped_jobs_split_the_hfi(lab):
    for expected in (3, 6):
        assert Ranks(lab, SIX, 12, PSM2_MAX_CONTEXTS_PER_JOB=3).opened == 12
        assert lab.contexts(SIX) == expected


def test_the_cap_does_nothing_without_rank_hints(lab):
    assert Ranks(lab, SIX, 8, hints=False, PSM2_MAX_CONTEXTS_PER_JOB=2).opened == 6
    assert lab.contexts(SIX) == 6


def test_the_cap_is_for_each_hfi(lab):
    assert Ranks(lab, TWO_HFIS, 8, PSM2_MAX_CONTEXTS_PER_JOB=2).opened == 8
    # Ranks take the HFIs in turn as they arrive, so a group may happen to land on only one.
    assert lab.contexts_by_hfi(TWO_HFIS) in ([2, 2], [1, 1])


def test_hfi_unit_keeps_a_job_to_one_hfi(lab):
    assert Ranks(lab, TWO_HFIS, 8, PSM2_MAX_CONTEXTS_PER_JOB=2, HFI_UNIT=1).opened == 8
    assert lab.contexts_by_hfi(TWO_HFIS) == [0, 2]


def test_a_second_job_with_the_same_key_finds_its_group_full(lab):
    first, second = (Ranks(lab, SIX, 2, "--key=k", PSM2_MAX_CONTEXTS_PER_JOB=1) for _ in range(2))
    assert (first.opened, second.opened, lab.contexts(SIX)) == (2, 0, 1)


@needs_root
def test_two_users_never_share_a_context(lab):
    for user in (1, 2):
        assert Ranks(lab, SIX, 2, "--key=k", user=user, PSM2_MAX_CONTEXTS_PER_JOB=1).opened == 2
    assert lab.contexts(SIX) == 2


def test_killed_ranks_give_their_contexts_back(lab):
    job = Ranks(lab, SIX, 3)
    lab.on(SIX, "pkill", f"-{signal.SIGKILL}", "open_endpoints")
    assert job.job.wait().returncode == 128 + signal.SIGKILL
    assert lab.contexts(SIX) == 0


def test_libpsm2_avoids_an_hfi_whose_port_is_down(start_lab):
    lab = start_lab(nodes=1, hfis=2, plugin=None)
    lab.command("port", "n0", "hfi1_0", "down")
    assert lab.on("n0", "cat", "/sys/class/infiniband/hfi1_0/ports/1/state").stdout == "1: DOWN\n"
    Ranks(lab, "n0", 2)
    assert lab.contexts_by_hfi("n0") == [0, 2]
    lab.command("port", "n0", "hfi1_0", "up")
    assert Ranks(lab, "n0", 1, HFI_UNIT=0).opened == 1


def test_libpsm2_cannot_see_a_renamed_hfi(start_lab):
    lab = start_lab(nodes=1, plugin=None)
    lab.command("rename", "n0", "hfi1_0", "opap129s")
    assert lab.on("n0", "ls", "/sys/class/infiniband").stdout == "opap129s\n"
    assert lab.on("n0", "cat", "/sys/class/infiniband/opap129s/nfreectxts").stdout == "16\n"
    assert Ranks(lab, "n0", 1).opened == 0

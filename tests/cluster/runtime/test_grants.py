"""libberth within a grant, without one, and beside MPI."""

import re
import subprocess

import pytest
from support.lab import BUILD, SLURMS_DEFAULT_FENCE, wait_until
from support.runtime import BESIDE_MPI, CONFORMANCE, SCENARIO, srun, verdict


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(nodes=2, cpus=16, contexts=16)


@pytest.fixture(scope="module")
def lab_with_two_hfis(start_module_lab):
    return start_module_lab(nodes=2, cpus=8, contexts=4, hfis=2)


def held(lab, words, count=1, **options):
    """Runs a program that prints `holding`. Returns the contexts in use then, and its result."""
    release = lab.new_path()
    job = lab.start(*(str(word).replace("RELEASE", str(release)) for word in words), **options)
    job.wait_for_output("holding", count)
    contexts = [lab.contexts_by_hfi(node) for node in lab.nodes]
    release.touch()
    return contexts, job.wait(check=True)


def test_a_rank_can_read_its_grant(lab):
    done = lab.run(*srun(2, 4, "--hfi-contexts=1", SCENARIO, "grant"))
    expected = r"rank=\d reserved=1 endpoints=1 rails=1 sharers=2 cpus=[1-9]\d* path=/\S+"
    assert len(re.findall(expected, done.stdout)) == 4


@pytest.mark.parametrize(
    ("option", "count"), [("--hfi-contexts=1", 1), ("--hfi-endpoints-per-task=3", 3)]
)
def test_an_endpoint_beyond_the_grant_is_a_typed_error(lab, option, count):
    contexts, done = held(lab, srun(2, 4, option, SCENARIO, "endpoints", "RELEASE"), 4)
    assert contexts == [[1 if count == 1 else 6]] * 2
    assert done.stdout.count(f"refused 1 more at {count} of {count}: ") == 4
    assert "--hfi-endpoints-per-task" in done.stdout
    assert done.stdout.count("reopened") == 4


def test_shared_memory_endpoints_take_no_context(lab):
    contexts, done = held(lab, srun(1, 3, SCENARIO, "endpoints", "RELEASE"), 3)
    assert contexts == [[0], [0]]
    assert done.stdout.count("holding 4") == 3


def test_an_endpoint_spans_both_rails(lab_with_two_hfis):
    words = srun(2, 2, "--hfi-rails=2", CONFORMANCE, "--hold=RELEASE")
    contexts, done = held(lab_with_two_hfis, words)
    assert contexts == [[1, 1]] * 2
    assert verdict(done) == "ok ranks=2 transports=psm2"


def test_ranks_on_different_hfis_reach_each_other(lab_with_two_hfis):
    words = srun(2, 12, CONFORMANCE, "alltoall", "--hold=RELEASE")
    contexts, done = held(lab_with_two_hfis, words)
    assert all(count > 0 for node in contexts for count in node)
    assert verdict(done) == "ok ranks=12 transports=shm,psm2"


def test_native_endpoints_count_against_the_same_grant(lab):
    done = lab.run(*srun(2, 2, "--hfi-endpoints-per-task=2", BUILD / "examples/example-native"))
    assert done.stdout.count("took 2 PSM2 endpoints, and was refused at 2 of 2") == 2


def test_signals_do_not_make_opening_fail(lab):
    done = lab.run(*srun(2, 2, SCENARIO, "signals"))
    assert done.stdout.count("opened at attempt 1\n") == 2


def test_with_no_grant_it_takes_a_modest_budget_and_says_so_once(lab):
    words = srun(2, 12, "--berth=off", CONFORMANCE, "alltoall", "--hold=RELEASE", pmi="--mpi=pmix")
    contexts, done = held(lab, words)
    assert contexts == [[2], [2]]
    assert (
        done.stderr.count("berth: this step has no grant, so each rank takes at most 1 PSM2") == 1
    )


def test_under_mpirun_it_stays_within_the_jobs_quota(lab):
    mpirun = ["mpirun", "--bind-to", "none", "-n", 6, CONFORMANCE, "alltoall", "--hold=RELEASE"]
    contexts, done = held(lab, ["salloc", "-N2", "--ntasks-per-node=3", "--hfi-quota=1", *mpirun])
    assert contexts == [[1], [1]]
    assert verdict(done) == "ok ranks=6 transports=shm,psm2"


def test_one_ranks_failure_to_open_fails_every_rank_with_its_reason(lab):
    script = f'[ "$SLURM_PROCID" = 3 ] && export BERTH_TCP_INTERFACE=nope0; {SCENARIO} idle; true'
    done = lab.run(*srun(2, 4, "sh", "-c", script), env={"BERTH_TRANSPORTS": "shm,tcp"})
    assert done.stderr.count("BERTH_TCP_INTERFACE=nope0 names no interface") == 4
    assert done.stderr.count("BERTH_ERR_INVALID: rank 3 on n1: ") == 3
    wait_until(lambda: lab.contexts("n0") == 0)


def test_several_tasks_with_no_pmix_server_are_told_what_to_do(lab):
    done = lab.run(*srun(1, 2, "berth-hello", pmi="--mpi=none"), check=False)
    assert done.returncode == 1
    assert "run srun with --berth-pmi or --mpi=pmix" in done.stderr


MPI_MUST_START_FIRST = pytest.mark.xfail(
    subprocess.run(["pkg-config", "--atleast-version=5", "ompi-c"]).returncode == 0,
    reason="Open MPI 5.0.7's MPI_Init fails in any process that has already called PMIx_Init",
    strict=True,
)


@pytest.mark.parametrize(
    ("order", "pmi"),
    [
        ("MBbm", "--berth-pmi"),
        pytest.param("BMmb", "--berth-pmi", marks=MPI_MUST_START_FIRST),
        ("MBmb", "--mpi=pmix"),
    ],
)
def test_beside_mpi_each_has_an_endpoint_of_its_own(lab, order, pmi):
    words = srun(2, 4, "--hfi-endpoints-per-task=2", BESIDE_MPI, order, pmi=pmi)
    done = lab.run(*words, env=SLURMS_DEFAULT_FENCE)
    assert done.stdout == "BERTH_OK: shm,psm2\n"


def test_beside_mpi_on_one_node_it_needs_no_option(lab):
    assert lab.run(*srun(1, 3, BESIDE_MPI, "MBbm")).stdout == "BERTH_OK: shm\n"


def test_beside_an_mpi_that_holds_the_only_endpoint_it_says_so_and_mpi_goes_on(lab):
    done = lab.run(*srun(2, 4, BESIDE_MPI, "MBbm"))
    assert done.stdout.startswith("BERTH_ERR_OVER_GRANT: another library in this process")
    assert "--hfi-endpoints-per-task" in done.stdout


def test_beside_such_an_mpi_it_takes_a_slower_transport_only_aloud(lab):
    done = lab.run(*srun(2, 4, BESIDE_MPI, "MBbm"), env={"BERTH_TRANSPORTS": "shm,psm2,tcp"})
    assert done.stdout == "BERTH_OK: shm,tcp\n"
    assert "berth: n0: using tcp in place of psm2: another library" in done.stderr

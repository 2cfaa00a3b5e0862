"""The conformance suite on each transport but verbs, and how a transport is chosen."""

import pytest
from support.lab import SLURMS_DEFAULT_FENCE, wait_until
from support.runtime import CONFORMANCE, SCENARIO, srun, verdict


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(nodes=3, cpus=20, contexts=[6, 20])


@pytest.fixture(scope="module")
def lab_with_no_fabric(start_module_lab):
    return start_module_lab(nodes=4, cpus=4, hfis=0)


@pytest.mark.parametrize(
    ("nodes", "ranks", "variables", "transports"),
    [
        (1, 1, {}, "self"),
        (1, 2, {"BERTH_IDLE": "auto"}, "shm"),
        (1, 9, {"BERTH_IDLE": "sleep"}, "shm"),
        (1, 3, {"BERTH_SHM_SINGLE_COPY": "no"}, "shm"),
        (2, 2, {}, "psm2"),
        (1, 2, {"BERTH_TRANSPORTS": "psm2"}, "psm2"),
        (2, 5, {}, "shm,psm2"),
        (2, 3, {"BERTH_TRANSPORTS": "tcp"}, "tcp"),
    ],
    ids=str,
)
def test_the_conformance_suite_passes(lab, nodes, ranks, variables, transports):
    done = lab.run(*srun(nodes, ranks, CONFORMANCE), env=variables)
    assert verdict(done) == f"ok ranks={ranks} transports={transports}"


def test_the_conformance_suite_passes_on_shared_contexts_under_slurms_pmix(lab):
    release = lab.new_path()
    words = srun(2, 4, "--hfi-contexts=1", CONFORMANCE, f"--hold={release}", pmi="--mpi=pmix")
    job = lab.start(*words, env=SLURMS_DEFAULT_FENCE)
    job.wait_for_output("holding")
    assert [lab.contexts(node) for node in lab.nodes].count(1) == 2
    release.touch()
    assert verdict(job.wait(check=True)) == "ok ranks=4 transports=shm,psm2"


def test_the_conformance_suite_passes_on_nodes_with_no_fabric(lab_with_no_fabric):
    done = lab_with_no_fabric.run(*srun(4, 7, CONFORMANCE))
    assert verdict(done) == "ok ranks=7 transports=shm,tcp"


@pytest.mark.parametrize(
    ("nodes", "variables"),
    [
        (1, {}),
        (1, {"BERTH_TRANSPORTS": "psm2"}),
        pytest.param(1, {"BERTH_SHM_SINGLE_COPY": "no"}, marks=pytest.mark.soak),
        pytest.param(2, {"BERTH_TRANSPORTS": "tcp"}, marks=pytest.mark.soak),
        pytest.param(2, {}, marks=pytest.mark.soak),
    ],
    ids=str,
)
def test_a_message_of_more_than_2_gib_arrives(lab, nodes, variables):
    done = lab.run(*srun(nodes, 2, CONFORMANCE, "huge"), env=variables, timeout=280)
    assert "passed huge" in done.stdout


def test_hello_passes_on_unequal_nodes_and_leaves_nothing(lab):
    done = lab.run("srun", "--berth-pmi", "-N3", "-n50", "berth-hello")
    assert done.stdout == "ok ranks=50 transports=shm,psm2\n"
    for node in lab.nodes:
        wait_until(lambda node=node: lab.contexts(node) == 0)
        assert '"job"' not in lab.on(node, "berth", "status", "--json").stdout


def test_one_node_loads_no_fabric_library(lab):
    done = lab.run(*srun(1, 2, "env", "LD_DEBUG=files", "berth-hello"))
    assert "libberth.so" in done.stderr
    assert "file=libpsm2" not in done.stderr
    assert "file=libibverbs" not in done.stderr


def test_nodes_that_have_a_fabric_never_fall_back_to_tcp_unasked(lab):
    words = srun(2, 2, "--hfi-contexts=0", SCENARIO, "allocations")
    refused = lab.run(*words, check=False)
    assert refused.returncode != 0
    assert "BERTH_ERR_UNREACHABLE: no transport joins all ranks: rank 0 on n" in refused.stderr
    assert "BERTH_TRANSPORTS=shm,psm2,verbs,tcp" in refused.stderr
    lab.run(*words, env={"BERTH_TRANSPORTS": "shm,psm2,verbs,tcp"})


@pytest.mark.parametrize(
    ("nodes", "variables"), [(1, {}), (2, {}), (2, {"BERTH_TRANSPORTS": "tcp"})], ids=str
)
def test_small_messages_allocate_nothing(lab, nodes, variables):
    done = lab.run(*srun(nodes, 2, SCENARIO, "allocations"), env=variables)
    assert done.stdout.split() == ["allocations=0"] * 2


def test_nothing_is_left_in_dev_shm_after_sigkill(lab):
    before = {node: lab.on(node, "ls", "/dev/shm").stdout for node in lab.nodes}
    job = lab.start(*srun(3, 6, CONFORMANCE, "alltoall", f"--hold={lab.new_path()}"))
    job.wait_for_output("holding")
    # Nothing is there while it runs, so this does not rest on any clean-up.
    assert before == {node: lab.on(node, "ls", "/dev/shm").stdout for node in lab.nodes}
    lab.run("scancel", "--signal=KILL", "--me")
    assert job.wait().returncode != 0
    assert before == {node: lab.on(node, "ls", "/dev/shm").stdout for node in lab.nodes}

"""Endpoints that open alone, and posted and one-sided requests on both kinds of endpoint."""

import pytest
from support.lab import BUILD, wait_until
from support.runtime import POSTED, SERVICE, srun, verdict
from support.steps import claimed

NO_PMI = "--mpi=none"
ONLY_PSM2 = {"BERTH_TRANSPORTS": "psm2"}
ONE_KEY = {"SLURM_BERTH_JOB_KEY": "0123456789abcdef" * 2}


@pytest.fixture(scope="module")
def four_nodes(start_module_lab):
    return start_module_lab(nodes=4, cpus=8, contexts=8)


@pytest.fixture
def lab(four_nodes):
    yield four_nodes
    four_nodes.cancel_jobs()


def on(node, *words):
    """The command for a step of one task, in a job of its own."""
    return ["srun", NO_PMI, f"--nodelist={node}", "-n1", *words]


@pytest.mark.parametrize("kind", ["alone", "job"])
@pytest.mark.parametrize(
    ("nodes", "ranks", "variables", "transports"),
    [
        (1, 1, {}, "self"),
        (1, 3, {}, "shm"),
        (1, 2, {"BERTH_SHM_SINGLE_COPY": "no"}, "shm"),
        (2, 2, {}, "psm2"),
        (2, 4, {}, "psm2,shm"),
        (2, 3, {"BERTH_TRANSPORTS": "tcp"}, "tcp"),
    ],
    ids=str,
)
def test_posted_requests_keep_their_promises(lab, kind, nodes, ranks, variables, transports):
    how, pmi = ("job", "--berth-pmi") if kind == "job" else (lab.new_path(), NO_PMI)
    done = lab.run(*srun(nodes, ranks, POSTED, how, pmi=pmi), env=variables)
    assert done.stdout.count("passed ") == 20
    assert verdict(done) == f"ok ranks={ranks} transports={transports}"


# Over PSM2, each client needs a context that no earlier one has had.
SERVICES = pytest.mark.parametrize(
    ("nodes", "variables", "transport"),
    [
        (["n0"] * 3, {}, "shm"),
        (["n1"] * 3, {}, "tcp"),
        (["n1", "n2", "n3"], ONLY_PSM2 | ONE_KEY, "psm2"),
    ],
    ids=["shm", "tcp", "psm2"],
)


@SERVICES
def test_clients_in_other_steps_reach_a_server_and_a_forger_does_not(
    lab, nodes, variables, transport
):
    address = lab.new_path()
    server = lab.start(*on("n0", SERVICE, "serve", address), env=variables)
    for node, role in zip(nodes, ["fetch", "forge", "stop"], strict=True):
        done = lab.run(*on(node, SERVICE, role, address), env=variables)
        assert done.stdout == ("" if role == "stop" else f"fetched over {transport}\n")
    lines = server.wait(check=True).stdout.splitlines()
    assert lines == [f"peer {number} over {transport}" for number in (1, 2, 3)]


@SERVICES
def test_a_server_outlives_a_client_that_is_killed_before_its_answer(
    lab, nodes, variables, transport
):
    address = lab.new_path()
    # It takes the place of the 30 s that libberth gives libpsm2.
    impatient = {"PSM2_CONNECT_TIMEOUT": 3}
    server = lab.start(*on("n0", SERVICE, "serve", address), env=variables | impatient)
    client = lab.start(*on(nodes[0], SERVICE, "vanish", address), env=variables)
    server.wait_for_output(f"peer 1 over {transport}")
    address.with_suffix(".die").touch()
    assert "Killed" in client.wait().stderr
    address.with_suffix(".go").touch()
    server.wait_for_output(" is gone: ")
    done = lab.run(*on(nodes[1], SERVICE, "fetch", address), env=variables)
    assert done.stdout == f"fetched over {transport}\n"
    lab.run(*on(nodes[2], SERVICE, "stop", address), env=variables)
    server.wait(check=True)


def test_jobs_with_keys_of_their_own_do_not_try_to_meet_over_psm2(lab):
    address, variables = lab.new_path(), {"BERTH_TRANSPORTS": "psm2,tcp"}
    server = lab.start(*on("n0", SERVICE, "serve", address), env=variables)
    lab.run(*on("n1", SERVICE, "stop", address), env=variables)
    assert server.wait(check=True).stdout == "peer 1 over tcp\n"


@pytest.mark.parametrize(("options", "count"), [([], 1), (["--hfi-endpoints-per-task=2"], 2)])
def test_endpoints_that_open_alone_stay_within_the_claim_or_the_grant(lab, options, count):
    release = lab.new_path()
    words = srun(2, 2, "--nodelist=n0,n1", *options, SERVICE, "hoard", release, pmi=NO_PMI)
    job = lab.start(*words, env=ONLY_PSM2)
    job.wait_for_output(f"holding {count}", 2)
    assert job.stdout.count(f"refused at {count} of {count}") == 2
    assert [lab.contexts(node) for node in ("n0", "n1")] == [count] * 2
    assert claimed(lab, "n0") == ([] if options else [1])
    release.touch()
    job.wait(check=True)
    wait_until(lambda: claimed(lab, "n0") == [] and lab.contexts("n0") == 0)


def test_ranks_that_open_alone_share_the_contexts_of_their_grant(lab):
    words = srun(2, 4, "--hfi-contexts=1", POSTED, lab.new_path(), "pointers", "read", pmi=NO_PMI)
    assert verdict(lab.run(*words)) == "ok ranks=4 transports=psm2,shm"


def test_a_spawned_launch_keeps_psm2_to_itself(lab):
    script = f'[ $SLURM_PROCID -ge 1 ] && export PMI_SPAWNED=1; exec {POSTED} "$0" pointers'
    done = lab.run(*srun(3, 3, "sh", "-c", script, lab.new_path(), pmi=NO_PMI))
    assert verdict(done) == "ok ranks=3 transports=tcp"
    words = srun(2, 2, POSTED, lab.new_path(), "pointers", pmi=NO_PMI)
    assert verdict(lab.run(*words, env={"PMI_SPAWNED": 1})) == "ok ranks=2 transports=psm2"


def test_the_example_client_reads_from_the_example_server(lab):
    address, example = lab.new_path(), BUILD / "examples/example-store"
    server = lab.start(*on("n0", example, "serve", address))
    wait_until(lambda: address.exists() and address.stat().st_size > 0)
    assert lab.run(*on("n1", example, "read", address)).stdout == "read 'stored bytes' over tcp\n"
    server.wait(check=True)

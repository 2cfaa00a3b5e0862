"""No wait hangs in silence: a stalled one names its peers, and a dead peer is an error."""

import os
import re

import pytest
from support.lab import SLURMS_DEFAULT_FENCE
from support.runtime import SCENARIO, SURVIVE, srun
from support.stacks import groups

SHORT_STALL = {"BERTH_STALL_SECONDS": 1}


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(nodes=3, cpus=8, contexts=8)


@pytest.fixture(scope="module")
def lab_of_real_cpus(start_module_lab):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("two ranks need a CPU each")
    return start_module_lab(nodes=1, cpus=2, hfis=0)


@pytest.mark.parametrize(
    ("nodes", "ranks", "variables"),
    [(1, 4, {}), (3, 6, {}), (3, 3, {}), (3, 5, {"BERTH_TRANSPORTS": "shm,tcp"})],
    ids=str,
)
def test_every_wait_for_a_killed_rank_fails_and_the_others_go_on(lab, nodes, ranks, variables):
    done = lab.run(*srun(nodes, ranks, SCENARIO, "death"), env=SURVIVE | variables, check=False)
    assert done.stdout.split() == ["survived"] * (ranks - 1), done.stderr
    assert "FAILED" not in done.stderr


def test_a_rank_that_dies_while_psm2_connects_to_it_is_an_error(lab):
    release = lab.new_path()
    words = srun(2, 4, "--hfi-contexts=1", SCENARIO, "stranger", release)
    job = lab.start(*words, env=SURVIVE)
    job.wait_for_output("opened", 4)
    release.with_suffix(".die").touch()
    job.wait_for_output("task 3: Killed")
    release.touch()
    done = job.wait()
    assert "survived" in done.stdout
    assert re.findall(r"tasks? [\d,-]+: \w+", done.stderr) == ["task 3: Killed"]


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_rank_that_dies_before_it_opens_fails_the_others_opening(lab, nodes):
    done = lab.run(*srun(nodes, 4, SCENARIO, "early"), env=SURVIVE, check=False)
    assert done.stderr.count("BERTH_ERR_PEER_DEAD: ") == 3


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_rank_that_throws_does_not_wait_for_those_that_wait_for_it(lab, nodes):
    done = lab.run(*srun(nodes, 4, SCENARIO, "throw"), env=SURVIVE, check=False)
    assert "BERTH_ERR_INVALID: there is no rank 4 in a job of 4" in done.stderr
    assert done.stderr.count("BERTH_ERR_PEER_DEAD: ") == 3


def test_a_wait_for_a_neighbour_that_is_closing_fails_in_a_job_of_several_nodes(lab):
    assert lab.run(*srun(2, 4, SCENARIO, "closed")).stdout == "told\n"


@pytest.mark.parametrize(
    ("pmi", "network"), [("--berth-pmi", "tcp"), ("--mpi=pmix", "tcp"), ("--mpi=pmix", "psm2")]
)
def test_closing_waits_for_the_ranks_of_other_nodes(lab, pmi, network):
    release = lab.new_path()
    env = SHORT_STALL | SLURMS_DEFAULT_FENCE | {"BERTH_TRANSPORTS": f"shm,{network}"}
    job = lab.start(*srun(3, 6, SCENARIO, "uneven", release, pmi=pmi), env=env)
    job.wait_for_output(" s to close its endpoint, for the other ranks to close theirs", 4)
    assert job.stdout == ""
    release.touch()
    assert job.wait(check=True).stdout == "closed\n" * 6


def test_closing_under_slurms_pmix_gets_past_a_full_inbox(lab):
    env = SLURMS_DEFAULT_FENCE | {"BERTH_TRANSPORTS": "shm,tcp"}
    done = lab.run(*srun(2, 2, SCENARIO, "unread", pmi="--mpi=pmix"), env=env)
    assert done.stdout == "closed\n" * 2


def test_a_stalled_wait_names_its_peers_and_then_goes_on(lab):
    release = lab.new_path()
    job = lab.start(*srun(2, 6, SCENARIO, "stall", release), env=SHORT_STALL)
    job.wait_for_output(" s in a receive for rank 5 on n1\n")
    job.wait_for_output(" s in a barrier for rank 0 on n0\n")
    job.wait_for_output(" s in a barrier for rank 5 on n1\n")
    assert "berth: rank 0 on n0 has waited " in job.stderr
    (step,) = set(re.findall(r"berth: `berth stacks (\d+\.\d+)` shows where", job.stderr))
    assert [group["ranks"] for group in groups(lab, step)] == [[5], [0], [1, 2, 3, 4]]
    release.touch()
    job.wait(check=True)


def test_a_stalled_opening_names_the_rank_that_has_not_come(lab):
    release = lab.new_path()
    job = lab.start(*srun(1, 3, SCENARIO, "late", release), env=SHORT_STALL)
    job.wait_for_output(" s to open an endpoint, for rank 2 on n")
    assert "berth: `berth stacks " in job.stderr
    release.touch()
    job.wait(check=True)


def test_connecting_to_a_rank_that_is_computing_does_not_block(lab):
    # A rank on a shared context answers nothing until it next calls libpsm2.
    release = lab.new_path()
    job = lab.start(*srun(2, 4, "--hfi-contexts=1", SCENARIO, "busy", release))
    job.wait_for_output("not blocked")
    release.touch()
    job.wait(check=True)


@pytest.mark.parametrize(
    ("ranks", "variables", "expected"),
    [
        (2, {}, "sleeps=0 "),
        (2, {"BERTH_IDLE": "spin"}, "sleeps=0 slept=false"),
        (12, {}, "sleeps=1 slept=true"),
    ],
    ids=str,
)
def test_a_rank_spins_on_a_cpu_of_its_own_and_sleeps_when_oversubscribed(
    lab_of_real_cpus, ranks, variables, expected
):
    crowd = ["--overcommit"] if ranks > 2 else []
    words = ["srun", "--berth-pmi", f"-n{ranks}", *crowd, SCENARIO, "idle"]
    assert lab_of_real_cpus.run(*words, env=variables).stdout.startswith(expected)

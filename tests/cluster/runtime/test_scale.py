"""Many ranks, in optimized and sanitized builds."""

import os
import re
import subprocess

import pytest
from support.builds import SANITIZER_OPTIONS, build
from support.runtime import SCENARIO, SURVIVE, srun, verdict


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(nodes=9, cpus=8, contexts=8)


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=pytest.mark.extra)])
@pytest.mark.parametrize(
    "runs",
    [
        pytest.param(2, marks=pytest.mark.timeout(900)),
        pytest.param(100, marks=[pytest.mark.soak, pytest.mark.timeout(7200)]),
    ],
)
def test_65_ranks_on_9_nodes_pass_their_first_barrier_and_an_all_to_all(lab, compiler, runs):
    conformance = build(compiler, "conformance") / "tests/bin/conformance"
    for network in ["psm2"] * runs + ["tcp"] * runs:
        words = ["srun", "--berth-pmi", "-N9", "-n65", conformance, "alltoall"]
        done = lab.run(*words, env={"BERTH_TRANSPORTS": f"shm,{network}"})
        assert verdict(done) == f"ok ranks=65 transports=shm,{network}"


@pytest.mark.extra
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["asan", "tsan"])
def test_the_sanitizers_find_nothing(lab, name):
    programs = build(name, "conformance", "scenario", "posted", "transport_test") / "tests/bin"
    unit = [programs / "transport_test", "--gtest_brief=1", "--gtest_filter=-*FullInbox*"]
    subprocess.run(unit, check=True, env=os.environ | SANITIZER_OPTIONS)
    conformance, scenario = programs / "conformance", programs / "scenario"
    for words, variables in [
        (srun(2, 4, conformance), {}),
        (srun(2, 4, conformance), {"BERTH_TRANSPORTS": "shm,tcp", "BERTH_SHM_SINGLE_COPY": "no"}),
        (srun(2, 4, programs / "posted", "job"), {}),
        (srun(2, 4, programs / "posted", lab.new_path()), {}),
        (srun(2, 4, programs / "posted", lab.new_path()), {"BERTH_TRANSPORTS": "shm,tcp"}),
        (srun(9, 65, conformance, "alltoall"), {}),
        (srun(2, 4, "--hfi-endpoints-per-task=2", scenario, "endpoints"), {}),
    ]:
        done = lab.run(*words, env=SANITIZER_OPTIONS | variables, timeout=400)
        assert "Sanitizer" not in done.stderr
    words = srun(2, 4, scenario, "death")
    done = lab.run(*words, env=SANITIZER_OPTIONS | SURVIVE, check=False)
    assert done.stdout.split() == ["survived"] * 3, done.stderr
    assert "Sanitizer" not in done.stderr


def test_400_ranks_on_one_node_pass_with_at_most_2_mib_each(lab):
    crowd = ["srun", "--berth-pmi", "-N1", "-O", "-n400"]
    assert lab.run(*crowd, "berth-hello").stdout == "ok ranks=400 transports=shm\n"
    weights = re.findall(
        r"measured=(\d+) counted=(\d+)", lab.run(*crowd, SCENARIO, "memory").stdout
    )
    assert len(weights) == 400
    assert max(int(weight) for pair in weights for weight in pair) <= 2 << 20

"""The verbs transport, its retransmit thread and the provider over them, under ThreadSanitizer."""

import os
import subprocess

import pytest
from support.builds import SANITIZER_OPTIONS, build
from support.guest import Guest

pytestmark = [pytest.mark.guest, pytest.mark.extra, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def programs():
    return build("tsan", "verbs_test", "verbs_job", "fabric_threads") / "tests/bin"


@pytest.fixture(scope="module")
def guest(programs):
    with Guest("--loss=5") as booted:
        yield booted


def test_there_is_none_on_a_simulated_device(programs):
    words = [programs / "verbs_test", "--gtest_filter=VerbsRetransmitThread.*"]
    done = subprocess.run(
        words, check=True, env=os.environ | SANITIZER_OPTIONS, stdout=subprocess.PIPE, text=True
    )
    assert "[  PASSED  ] 1 test" in done.stdout


# In each, a rank stays away for long enough that its thread takes over, and then comes back.
@pytest.mark.parametrize(
    "job",
    [
        "late-peer qps=2 rounds=2 sizes=8,20000,140000",
        "computing-peer ranks=3 qps=3 rounds=4 sizes=8,9000,140000 devices=rxe0,rxe1",
    ],
    ids=["late", "computing and lossy"],
)
def test_there_is_none_on_soft_roce(guest, programs, job):
    done = guest.run(programs / "verbs_job", *job.split(), user=True, env=SANITIZER_OPTIONS)
    assert done.stderr == ""


def test_there_is_none_among_the_providers_threads(guest, programs):
    names = guest.new_path()
    names.mkdir()
    names.chmod(0o777)
    env = SANITIZER_OPTIONS | {
        "FI_PROVIDER_PATH": programs.parents[1] / "lib/berth/fabric",
        "BERTH_TRANSPORTS": "verbs",
        "BERTH_STALL_SECONDS": 0,
        "SLURM_STEP_NUM_TASKS": 2,
    }
    ranks = [
        guest.start(programs / "fabric_threads", names, user=True, env=env | {"SLURM_PROCID": rank})
        for rank in range(2)
    ]
    for done in [rank.wait(check=True) for rank in ranks]:
        assert (done.stdout, done.stderr) == ("ok\n", "")

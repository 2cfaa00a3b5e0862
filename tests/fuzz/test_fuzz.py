"""A short run of the fuzzer. tests/fuzz/run makes a longer one."""

import re
import subprocess

import pytest
from support.lab import ROOT


@pytest.mark.extra
@pytest.mark.timeout(900)  # It waits for the build.
def test_five_seconds_of_fuzzing_find_nothing():
    done = subprocess.run([ROOT / "tests/fuzz/run", "5"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"number_of_executed_units: *(\d+)", done.stderr)[1]) > 0

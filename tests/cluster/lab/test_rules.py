"""The rules in conftest.py that decide whether a test counts."""

import os
import subprocess
import sys

import pytest
from support.lab import ROOT

SKIPPED_TEST = "def test_it(): pytest.skip('no device')"
SKIPPED_MODULE = "pytest.skip('no device', allow_module_level=True)"
FAILING_SOAK = "def test_short(): pass\n@pytest.mark.soak\ndef test_long(): assert False"


@pytest.mark.parametrize(
    ("source", "ci", "options", "summary"),
    [
        (SKIPPED_TEST, "", [], "1 skipped"),
        (SKIPPED_TEST, "true", [], "1 failed"),
        (SKIPPED_MODULE, "true", [], "1 error"),
        (FAILING_SOAK, "", ["-m", "not guest"], "1 passed, 1 deselected"),
        (FAILING_SOAK, "", ["-m", "soak"], "1 failed, 1 deselected"),
    ],
    ids=["skip", "skip in CI", "module skip in CI", "soak left out", "soak asked for"],
)
def test_skips_fail_in_ci_and_soaks_run_only_on_request(tmp_path, source, ci, options, summary):
    (tmp_path / "test_sample.py").write_text(f"import pytest\n{source}\n")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "conftest", *options],
        cwd=tmp_path,
        env={**os.environ, "CI": ci, "PYTHONPATH": f"{ROOT}/tests:{ROOT}/contrib/lab"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines()[-1].startswith(summary)

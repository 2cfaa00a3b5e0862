"""CI does not run `tests/run --quick`, so this keeps its list true."""

import subprocess
import sys

from support.lab import ROOT


def test_every_test_in_the_quick_list_exists():
    lines = (ROOT / "tests/quick.txt").read_text().splitlines()
    listed = [line for line in lines if line and not line.startswith("#")]
    words = [sys.executable, "-m", "pytest", "-q", "--collect-only", *listed]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = {name for line in done.stdout.splitlines() for name in (line, line.partition("[")[0])}
    assert [name for name in listed if name not in found] == []

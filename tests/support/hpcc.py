"""The HPC Challenge benchmarks, which check their own results."""

import contextlib
from pathlib import Path

EXAMPLE = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
OVER_PSM2 = {"OMPI_MCA_pml": "cm", "OMPI_MCA_mtl": "psm2"}


@contextlib.contextmanager
def checked_hpcc_folder(place, rows, columns):
    """Where to run them on a grid of ranks, with the smallest matrix that they take. They must have
    passed by the end of the block. `place` is a lab or a guest."""
    folder = place.new_path()
    folder.mkdir()
    folder.chmod(0o777)
    lines = EXAMPLE.read_text().splitlines()
    lines[5], lines[7] = "96 Ns", "16 NBs"
    lines[10], lines[11] = f"{rows} Ps", f"{columns} Qs"
    (folder / "hpccinf.txt").write_text("\n".join(lines) + "\n")
    yield folder
    summary = (folder / "hpccoutf.txt").read_text()
    assert "Success=1\n" in summary
    assert f"CommWorldProcs={rows * columns}\n" in summary
    assert "FAILED" not in summary


def assert_hpcc_passes(lab, launcher, rows, columns, timeout=280, env=OVER_PSM2):
    with checked_hpcc_folder(lab, rows, columns) as folder:
        return lab.run(*launcher, "hpcc", cwd=folder, env=env, timeout=timeout)

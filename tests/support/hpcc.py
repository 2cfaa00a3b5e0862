"""The HPC Challenge benchmarks, which check their own results."""

from pathlib import Path

EXAMPLE = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
OVER_PSM2 = {"OMPI_MCA_pml": "cm", "OMPI_MCA_mtl": "psm2"}


def assert_hpcc_passes(lab, launcher, rows, columns, timeout=280, env=OVER_PSM2):
    """Runs them on a grid of ranks, with the smallest matrix that they take."""
    folder = lab.new_path()
    folder.mkdir()
    folder.chmod(0o777)
    lines = EXAMPLE.read_text().splitlines()
    lines[5], lines[7] = "96 Ns", "16 NBs"
    lines[10], lines[11] = f"{rows} Ps", f"{columns} Qs"
    (folder / "hpccinf.txt").write_text("\n".join(lines) + "\n")
    done = lab.run(*launcher, "hpcc", cwd=folder, env=env, timeout=timeout)
    summary = (folder / "hpccoutf.txt").read_text()
    assert "Success=1\n" in summary
    assert f"CommWorldProcs={rows * columns}\n" in summary
    assert "FAILED" not in summary
    return done

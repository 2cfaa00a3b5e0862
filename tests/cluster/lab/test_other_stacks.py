"""Running on another Slurm, and inside another release of Debian."""

import os
import shutil
import subprocess
import uuid

import pytest
from support.lab import LAB, ROOT, needs_root

DEBIAN = LAB.with_name("debian")


@pytest.fixture
def slurm_prefix(shared_folder):
    """A copy of the Slurm in use, below a closed folder, whose programs end in a mark."""
    prefix = shared_folder / "closed/slurm"
    origin = os.environ.get("LAB_SLURM") or "/usr"
    for name in ("bin/sinfo", "bin/srun", "sbin/slurmctld", "sbin/slurmd"):
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        with open(shutil.copy(f"{origin}/{name}", prefix / name), "ab") as program:
            program.write(b"marked")
    prefix.parent.chmod(0o700)
    return prefix


def test_daemons_commands_and_jobs_use_the_slurm_that_is_named(start_lab, slurm_prefix):
    lab = start_lab(slurm=slurm_prefix)
    lab.command("restart", "n1")
    for node, daemon in (("head", "slurmctld"), ("n0", "slurmd"), ("n1", "slurmd")):
        pid = lab.on(node, "pgrep", "-ox", daemon).stdout.strip()
        assert lab.on(node, "tail", "-c6", f"/proc/{pid}/exe").stdout == "marked"
    assert lab.run("sh", "-c", "command -v srun").stdout == f"{slurm_prefix}/bin/srun\n"
    assert lab.run("srun", "-N2", "tail", "-c6", "/usr/bin/srun").stdout == "marked" * 2


def test_a_plugin_for_another_slurm_is_named(start_lab, slurm_prefix, shared_folder):
    (shared_folder / "lib").mkdir()
    source = """const char plugin_name[] = "berth", plugin_type[] = "spank";
        const unsigned plugin_version = 0x140b09;"""
    words = ["cc", "-shared", "-xc", "-", "-o", shared_folder / "lib/spank_berth.so"]
    subprocess.run(words, input=source, text=True, check=True)
    with pytest.raises(AssertionError, match="this Berth was not built for slurm"):
        start_lab(slurm=slurm_prefix, prefix=shared_folder)


def debian(*words, **options):
    return subprocess.run([DEBIAN, *words], capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["trixie"], "usage: debian SUITE COMMAND"),
        (["../trixie", "true"], "SUITE is a code name"),
        pytest.param(["nosuch", "true"], "knows no suite 'nosuch'", marks=needs_root),
    ],
)
def test_bad_arguments_of_debian_are_named(tmp_path, words, message):
    done = debian(*words, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)})
    assert done.returncode == 125
    assert message in done.stderr


@needs_root
@pytest.mark.timeout(900)  # It may have to bootstrap.
def test_a_command_runs_in_the_release_with_a_build_folder_of_its_own():
    mark = f"mark-{uuid.uuid4().hex}"
    script = '. /etc/os-release; echo "$VERSION_CODENAME $PWD $1 $(cat)"; : >"build/$0"; exit 42'
    done = debian("trixie", "sh", "-c", script, mark, "$HOME *", input="stdin", cwd="/")
    assert (done.returncode, done.stdout) == (42, f"trixie {ROOT} $HOME * stdin\n")
    (ROOT / "build-trixie" / mark).unlink()
    assert debian("trixie", "no-such-program").returncode == 127

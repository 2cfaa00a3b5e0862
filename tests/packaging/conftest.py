"""One unoptimized build of the packages, and a throw-away machine to install them in."""

import contextlib
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import support.lab
from support.lab import ROOT, make_shared_folder
from support.manual import PRELUDE, block_with

# Each is covered by an overlay in a private mount namespace, so that no change reaches the machine.
COVERED = ("/usr", "/etc", "/var", "/opt")
COVER = f"""
mount -t tmpfs none "$0"
for folder in {" ".join(COVERED)}; do
    upper=$0$folder/upper work=$0$folder/work
    mkdir -p "$upper" "$work"
    mount -t overlay -o "lowerdir=$folder,upperdir=$upper,workdir=$work" none "$folder"
done
echo ready
exec cat
"""


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{words}\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done.stdout


@dataclass
class Built:
    folder: Path  # With the packages. The clone and its build tree are gone.
    prefix: Path  # From `cmake --install`.


@pytest.fixture(scope="session")
def built(request):
    folder = make_shared_folder()
    request.addfinalizer(lambda: shutil.rmtree(folder))
    origin, clone = folder / "origin.git", folder / "berth"
    # A repository of the files as they are now, committed or not.
    git = ["git", f"--git-dir={origin}", f"--work-tree={ROOT}", "-c", "user.name=test"]
    run("git", "init", "--bare", origin)
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.email=test@berth.invalid", "commit", "--message=Snapshot", cwd=ROOT)
    run("git", "clone", origin.as_uri(), clone)

    (build,) = [
        line for line in block_with("rollout.md", "build-dep").splitlines() if "dpkg-" in line
    ]
    quick = {"DEB_BUILD_OPTIONS": f"noopt noautodbgsym parallel={os.cpu_count()}"}
    quick |= {
        "DEB_CFLAGS_STRIP": "-g",
        "DEB_CXXFLAGS_STRIP": "-g",
        "DPKG_DEB_COMPRESSOR_LEVEL": "0",
    }
    run(*build.split(), cwd=clone, env=os.environ | quick)
    run("cmake", "--install", *clone.glob("obj-*"), "--prefix", folder / "prefix")
    assert run("git", "status", "--porcelain", cwd=clone) == ""
    shutil.rmtree(clone)
    shutil.rmtree(origin)
    clone.mkdir()
    return Built(folder, folder / "prefix")


class Machine:
    def __init__(self, pid, folder):
        self.enter = ["nsenter", f"--mount=/proc/{pid}/ns/mnt"]
        self.folder = folder

    def shell(self, script):
        """Runs commands as root, where the checkout was."""
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        words = [*self.enter, f"--wd={self.folder}", "bash", "-c", PRELUDE + script]
        return run(*words, env=environment)


@pytest.fixture
def machine(built, tmp_path, monkeypatch):
    """A machine with the packages installed. Labs that start after it run inside it."""
    if os.geteuid() != 0:
        pytest.skip("only root can install packages")
    (tmp_path / "layers").mkdir()
    words = ["unshare", "--mount", "--propagation=private", "sh", "-ec", COVER, tmp_path / "layers"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(words, **pipes) as holder, contextlib.closing(holder.stdin):
        assert holder.stdout.readline() == b"ready\n"
        machine = Machine(holder.pid, built.folder / "berth")
        inside = tmp_path / "lab"
        lab = shlex.quote(str(support.lab.LAB))
        inside.write_text(f'#!/bin/sh\nexec {shlex.join(machine.enter)} --wd="$PWD" {lab} "$@"\n')
        inside.chmod(0o755)
        monkeypatch.setattr(support.lab, "LAB", inside)
        machine.shell(block_with("rollout.md", "build-dep").splitlines()[-1])
        yield machine

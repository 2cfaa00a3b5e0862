"""What contrib/lab/guest promises to whoever runs it."""

import os
import shutil
import subprocess

import pytest
from support.guest import GUEST, TIMEOUT

pytestmark = pytest.mark.guest

NOBODY = 65534


def test_an_ordinary_user_runs_a_command_and_nothing_is_left_behind(shared_folder):
    # Copies, since the checkout and the cache may be closed to that user.
    tools, cache, scratch, work = (shared_folder / name for name in ("lab", "c", "tmp", "a b,c"))
    fetch = [GUEST.with_name("guest.d") / "fetch-kernel"]
    kernel = subprocess.run(fetch, check=True, text=True, stdout=subprocess.PIPE).stdout.strip()
    shutil.copytree(kernel, cache / "berth" / os.path.basename(kernel))
    shutil.copytree(GUEST.with_name("guest.d"), tools / "guest.d")
    shutil.copy(GUEST, tools)
    for folder in (scratch, work):
        folder.mkdir()
        folder.chmod(0o777)

    script = """cat; printf '[%s]' "$@" "$GREETING"; echo; id -un; ls /sys/class/{net,infiniband}
        echo kept >here; echo lost >../tmp/elsewhere; echo complaint >/dev/stderr
        sleep 1000 & exit 42"""
    done = subprocess.run(
        [tools / "guest", "--user", "bash", "-c", script, "-", "it's", "$HOME *"],
        input="from stdin\n",
        cwd=work,
        env={
            "PATH": "/usr/bin:/bin",
            "XDG_CACHE_HOME": cache,
            "TMPDIR": scratch,
            "GREETING": "two\nlines",
        },
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        **({"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}),
    )

    assert (done.returncode, done.stderr) == (42, "complaint\n")
    assert done.stdout == (
        "from stdin\n[it's][$HOME *][two\nlines]\nlab\n"
        "/sys/class/infiniband:\nrxe0\n\n/sys/class/net:\nlo\nveth0\nveth1\n"
    )
    assert (work / "here").read_text() == "kept\n"
    assert not list(scratch.iterdir())


def test_a_guest_that_runs_out_of_time_is_ended(tmp_path):
    done = subprocess.run(
        [GUEST, "--timeout=1", "sleep", "1000"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": tmp_path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 124
    assert "had not ended after 1 s" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--cores=0", "true"], "--cores takes a positive number, not '0'"),
        (["--loss", "half", "true"], "--loss takes a percentage from 0 to 100, not 'half'"),
        (["--cpus=4", "true"], "unknown option --cpus"),
        (["--slurm"], "usage: guest"),
    ],
)
def test_a_bad_option_is_named(words, message):
    done = subprocess.run([GUEST, *words], capture_output=True, text=True)
    assert done.returncode == 125
    assert message in done.stderr

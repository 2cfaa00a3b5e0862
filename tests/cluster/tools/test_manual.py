"""The manual's commands run as written, and its lists match the product."""

import platform
import re
import subprocess
from pathlib import Path

import pytest
from support.lab import BIN, BUILD, ROOT, needs_root
from support.manual import PRELUDE, blocks, page

COMMANDS = ["status", "plan", "explain", "report", "doctor", "inventory", "stacks"]
AS_USER = ["setpriv", "--reuid=user1", "--regid=user1", "--clear-groups"]


@pytest.fixture(scope="module")
def lab(start_module_lab):
    keys = "log=/var/log/berth.log metrics=/var/lib/prometheus/node-exporter/berth.prom"
    lab = start_module_lab(contexts=[6, 20], plugin=keys)
    for node in lab.nodes:
        for folder in ("/var/log", "/var/lib/prometheus/node-exporter"):
            lab.on(node, "mount", "-t", "tmpfs", "-o", "mode=755", "none", folder)
    return lab


@needs_root
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("commands.md", ["n1 hfi1_0 up contexts=20", "was refused, as it can never fit"]),
        ("monitoring.md", ['berth_hfi_contexts{device="hfi1_0"} 6']),
        ("first-run.md", ["ok ranks=4 transports=", "ok ranks=8 transports=", "psm2"]),
    ],
)
def test_a_pages_commands_run_as_written(lab, name, expected):
    output = ""
    for block in blocks(name):
        user = [] if "sudo " in block else AS_USER
        output += lab.on("n0", *user, "bash", "-c", PRELUDE + block).stdout
    for text in expected:
        assert text in output
    for sample in blocks(name, "text") if name == "commands.md" else []:
        for part in sample.split("  ...\n"):
            assert part in output


def test_the_troubleshooting_page_has_the_real_error_texts():
    libraries = Path("/usr/lib/x86_64-linux-gnu")
    patterns = ["libpsm2.so.2", "libmpich.so.12", "libmpi.so.40", "libibverbs.so.1", "libc.so.6"]
    patterns += ["ucx/libuct_ib.so.0", "slurm-wlm/libslurmfull.so"]
    files = [libraries / name for name in patterns]
    files += [*Path("/usr/share/openmpi").glob("help-*.txt"), *BIN.glob("berth-*")]
    files += [*Path("/usr/share/prte").glob("help-*.txt"), BUILD / "lib/spank_berth.so"]
    files.append(BIN / "libberth-witness.so")
    sources = [file.read_bytes() for file in files]
    # These are put together when they are printed, or come from what Debian does not have.
    elsewhere = {
        "assign_context command failed: Device or resource busy",
        "unrecognized option '--hfi-contexts",
        "PML cm cannot be selected",
        "refused after",
        "refused:",
        "hfp_gen1_context_open",
        "Failed to create qp for rank",
    }
    if platform.freedesktop_os_release().get("VERSION_ID") != "12":
        # The words of Open MPI 4 and MPICH 4.0, which later releases of Debian do not have.
        elsewhere |= {
            "PMI_KVS_Put failed",
            "PMI_KVS_Put returned",
            "memlock limits are set too low",
        }
        elsewhere.add('appears to have been direct launched using "srun"')
    cells = [line.split("|")[1] for line in page("troubleshooting.md").splitlines() if "|" in line]
    texts = set(re.findall(r"`([^`]+)`", " ".join(cells))) - elsewhere
    assert len(texts) > 25
    assert [text for text in texts if not any(text.encode() in each for each in sources)] == []


def help_of(*words):
    return subprocess.run([BIN / "berth", *words, "--help"], capture_output=True, text=True).stdout


def options_of(command):
    return set(re.findall(r"^  (?:-\w,)?(--[a-z-]+)", help_of(command), re.MULTILINE))


def test_the_man_pages_have_every_option_and_key():
    command = page("man/berth.1.scd")
    for option in set().union(*map(options_of, COMMANDS)):
        assert f"*{option}*" in command
    keys = re.findall(
        r'\{"(\w+)", (?:true|false),\s', (ROOT / "reservation/planner/policy.cpp").read_text()
    )
    twins = re.findall(
        r'"(SLURM_BERTH\w*[A-Z])",', (ROOT / "reservation/planner/options.cpp").read_text()
    )
    assert "mode" in keys and "SLURM_BERTH_WAIT" in twins
    for word in [f"*{key}*=" for key in keys] + twins:
        assert word in page("man/spank_berth.8.scd")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("", [*COMMANDS, "--help", "--version"]),
        ("plan --hfi-r", ["--hfi-rails"]),
        ("plan --r", ["--ranks"]),
        ("plan --format = o", ["openmpi"]),
        ("doctor --skip le", ["ledger"]),
        ("plan --hostfile h", []),
        ("stacks --t", ["--timeout"]),
    ],
)
def test_bash_completes(line, offered):
    script = '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _berth; echo "${COMPREPLY[@]}"'
    words = ["bash", "-c", script, ROOT / "cli/completion.bash", BIN / "berth", *line.split(" ")]
    assert subprocess.run(words, capture_output=True, text=True).stdout.split() == offered

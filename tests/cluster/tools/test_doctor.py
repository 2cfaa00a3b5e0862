"""`berth doctor` on nodes that are broken in the ways that it looks for."""

import json
import shutil
import subprocess

import pytest
from support.lab import BIN, BUILD, ROOT, needs_root, wait_until
from support.manual import blocks

PLUGIN = BUILD / "lib/spank_berth.so"


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(contexts=[16, 6])


def problems(lab, *words, node="n0", before=()):
    """The exit status, and all the text of the checks that are not ok."""
    done = lab.on(node, *before, "berth", "doctor", "--json", "--quiet", *words, check=False)
    checks = json.loads(done.stdout)["checks"]
    return done.returncode, "\n".join("\n".join([c["message"], *c["fix"]]) for c in checks)


def with_line(lab, line):
    return problems(lab, "--plugstack", lab.write("plugstack", f"{line}\n"))


def test_a_healthy_node_passes_before_and_after_a_step_and_for_a_user(lab):
    assert problems(lab) == (0, "")
    assert "built for Slurm" in lab.run("srun", "-w", "n0", "berth", "doctor").stdout
    assert problems(lab) == (0, "")


def test_too_few_contexts_are_a_warning_with_the_lines_to_add(lab):
    status, text = problems(lab, node="n1")
    assert status == 1
    assert "options hfi1 num_user_contexts=16" in text
    assert "NodeName=n1 Name=hfi Count=6 Flags=CountOnly" in text
    assert problems(lab, "--errors-only", node="n1") == (0, "")


def test_the_health_check_logs_the_warning(lab):
    programs = lab.folder / "prefix/bin"
    script = lab.folder / "prefix/share/berth/health-check"
    script.parent.mkdir(parents=True)
    programs.symlink_to(BUILD / "bin")
    script.write_bytes((ROOT / "contrib/packaging/health-check").read_bytes())
    lab.on("n1", "env", "-i", "/bin/sh", script)
    wait_until(lambda: "berth-doctor: warning contexts: only 6" in lab.log("syslog"))


@pytest.mark.parametrize(
    ("harm", "mend", "message"),
    [
        (["port", "n0", "hfi1_0", "down"], ["port", "n0", "hfi1_0", "up"], "hfi1_0 is down"),
        (
            ["rename", "n0", "hfi1_0", "opap129s"],
            ["rename", "n0", "opap129s", "hfi1_0"],
            "NAME_KERNEL",
        ),
    ],
)
def test_a_dead_or_renamed_device_is_an_error(lab, harm, mend, message):
    lab.command(*harm)
    status, text = problems(lab)
    lab.command(*mend)
    assert status == 2
    assert message in text


def test_a_low_locked_memory_limit_is_named(lab):
    status, text = problems(lab, before=["prlimit", "--memlock=65536"])
    assert status == 1
    assert "limit is 64 KiB" in text


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"optional {PLUGIN} max_shar=2", 2, "there is no key 'max_shar'"),
        (f"optional {PLUGIN} gres=hfi keep_free=1", 2, "Count=15 Flags=CountOnly"),
        (f"optional {PLUGIN} state_dir=/tmp", 2, "nobody else may write to it"),
        (f"optional {PLUGIN} state_dir=/dev/null/berth", 2, "the ledger is unusable"),
        (f"optional {PLUGIN} log=/run/none/log", 1, "cannot be written"),
        ("optional /run/none/spank_berth.so", 2, "does not exist"),
        ("# nothing", 1, "does not load Berth"),
        ("include plugstack", 2, "includes itself"),
    ],
)
def test_a_bad_line_in_plugstack_is_named(lab, line, status, message):
    found, text = with_line(lab, line)
    assert found == status
    assert message in text


def test_the_line_for_nhc_drains_a_node_for_its_device_and_not_for_a_typo(lab):
    words = blocks("monitoring.md", "text")[1].partition("berth doctor")[2].split()
    typo = lab.write("plugstack", f"optional {PLUGIN} wiat=30 state_dir=/tmp\n")
    assert problems(lab, *words, "--plugstack", typo) == (0, "")
    lab.command("port", "n0", "hfi1_0", "down")
    status, _ = problems(lab, *words)
    lab.command("port", "n0", "hfi1_0", "up")
    assert status == 2


def test_a_plugin_for_another_release_or_without_its_helpers_is_an_error(lab):
    plugin = lab.folder / "spank_berth.so"
    source = lab.write("plugin.c", "const unsigned plugin_version = 0x140b09;\n")
    subprocess.run(["cc", "-shared", "-o", plugin, source], check=True)
    assert "was built for Slurm 20.11, and this is Slurm" in with_line(lab, f"optional {plugin}")[1]
    plugin.write_bytes(PLUGIN.read_bytes())
    assert "has no berth-keeper" in with_line(lab, f"optional {plugin}")[1]


def test_an_installation_without_the_claim_hook_is_an_error(lab):
    prefix = lab.folder / "partial"
    (prefix / "lib").mkdir(parents=True)
    (prefix / "bin").mkdir()
    line = f"optional {shutil.copy(PLUGIN, prefix / 'lib')}"
    for helper in ("berth-keeper", "berth-probe", "berth-agent"):
        (prefix / "bin" / helper).symlink_to(BIN / helper)
    status, text = with_line(lab, line)
    assert status == 2
    assert f"cannot read Berth's claim hook at {prefix}/bin/claim/libpsm2.so.2" in text
    (prefix / "bin/claim").symlink_to(BIN / "claim")
    assert with_line(lab, line) == (0, "")


def test_inside_a_step_the_hook_is_not_taken_for_the_real_libpsm2(lab):
    script = 'echo "$LD_LIBRARY_PATH"; berth doctor --only hook'
    library_path, text = lab.run("srun", "-w", "n0", "sh", "-c", script).stdout.split("\n", 1)
    assert str(BIN / "claim") in library_path
    assert "the real libpsm2 is /" in text
    assert f"the real libpsm2 is {BIN}" not in text


def with_slurm_conf(lab, lines):
    """The words that make a command read slurm.conf with more lines."""
    conf = lab.on("n0", "cat", "/etc/slurm/slurm.conf").stdout + lines
    return ["env", f"SLURM_CONF={lab.write('slurm.conf', conf)}"]


@pytest.mark.parametrize(
    ("lines", "check", "message"),
    [
        (
            "PreemptType=preempt/partition_prio\nPreemptMode=SUSPEND,GANG\n",
            "preempt",
            "a suspended job keeps what it has open or was promised",
        ),
        (
            "PartitionName=twice Nodes=n0 OverSubscribe=FORCE:2\n",
            "oversubscribe",
            "with OverSubscribe in partition twice",
        ),
    ],
    ids=["preempt", "oversubscribe"],
)
def test_two_jobs_on_each_core_are_a_warning_with_the_contexts_to_ask_for(
    lab, lines, check, message
):
    before = with_slurm_conf(lab, f"{lines}PlugStackConfig=/etc/slurm/plugstack.conf\n")
    status, text = problems(lab, before=before)
    assert status == 1
    assert message in text and "options hfi1 num_user_contexts=32" in text
    assert problems(lab, "--skip", check, before=before) == (0, "")


def test_a_ledger_that_stays_locked_is_reported_and_not_waited_for(lab):
    lab.on("n0", "mkdir", "-p", "/run/berth")
    status, text = problems(lab, before=["flock", "/run/berth/lock"])
    assert status == 2
    assert "stays locked" in text


def test_a_full_disk_makes_the_ledger_unusable(lab):
    fill = "mkdir /run/small && mount -t tmpfs -o size=4k none /run/small && echo >/run/small/a"
    lab.on("n0", "sh", "-c", fill)
    assert "no space left" in with_line(lab, f"optional {PLUGIN} state_dir=/run/small/berth")[1]


@needs_root
@pytest.mark.parametrize(
    "text",
    [
        f"optional\t{PLUGIN}\twait=1 # a note\r\n\n",
        f"optional {PLUGIN} wait=1\r\n\r\n",
        f"optional {PLUGIN}\r\n",
        f"\ufeffoptional {PLUGIN} wait=1\n",
        f"\ufeff# a note\noptional {PLUGIN}\n",
        f"Optional {PLUGIN}\n",
        "include inner*\n",
        "include inner*\r\n",
    ],
    ids=lambda text: ascii(text.replace(str(PLUGIN), "berth")),
)
def test_doctor_sees_an_error_exactly_when_slurm_does_not_load_berth(lab, text):
    lab.write("inner.conf", f"optional {PLUGIN}\n")
    before = with_slurm_conf(lab, f"PlugStackConfig={lab.write('outer.conf', text)}\n")
    srun = lab.on("n0", *before, "srun", "--help")
    expected = 2 if "--hfi-contexts" not in srun.stdout else 1 if srun.stderr else 0
    assert problems(lab, before=before)[0] == expected

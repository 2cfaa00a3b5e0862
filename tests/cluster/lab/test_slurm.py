"""The lab's nodes and its Slurm, as jobs and tests rely on them."""

import os
import signal

import pytest
from support.lab import BIN, needs_root, wait_until

JOB_SUBMIT = """
function slurm_job_submit(job) job.comment = "submitted" return slurm.SUCCESS end
function slurm_job_modify() return slurm.SUCCESS end
"""


@pytest.fixture(scope="module")
def lab(start_module_lab):
    conf = ["PartitionName=small Nodes=n0", "JobSubmitPlugins=lua", "KillWait=7"]
    files = {"job_submit.lua": JOB_SUBMIT}
    return start_module_lab(
        nodes=4, cpus=[1, 7, 20], contexts=[6, 20], plugin=None, conf=conf, files=files
    )


def test_a_list_gives_a_value_for_each_node_and_its_last_repeats(lab):
    listing = lab.run("sinfo", "-h", "-N", "-p", "debug", "-o", "%N %c %G").stdout
    assert listing.splitlines() == ["n0 1 hfi:6", "n1 7 hfi:20", "n2 20 hfi:20", "n3 20 hfi:20"]


def test_each_node_has_its_own_name_run_and_shared_memory(lab):
    lab.on("n0", "touch", "/run/mark", "/dev/shm/mark")
    script = "echo $(hostname) $(ls /run/mark /dev/shm/mark 2>/dev/null)"
    lines = lab.run("srun", "-N4", "sh", "-c", script).stdout.splitlines()
    assert sorted(lines) == ["n0 /dev/shm/mark /run/mark", "n1", "n2", "n3"]


def test_each_node_has_its_own_munged_with_the_same_key(lab):
    credential = lab.run("munge", "--no-input").stdout
    for node in ("head", *lab.nodes):
        lab.on(node, "unmunge", input=credential)
    assert "Replayed" in lab.on("n1", "unmunge", input=credential, check=False).stdout


def test_every_name_resolves_on_a_node(lab):
    assert len(lab.on("n1", "getent", "hosts", "head", *lab.nodes).stdout.splitlines()) == 5


def test_exec_keeps_the_callers_directory_environment_and_input(lab):
    script = 'pwd; echo "$WORD"; echo "${PATH%%:*}"; cat'
    done = lab.command("exec", "sh", "-c", script, env={"WORD": "a 'b'"}, input="text")
    assert done.stdout.splitlines() == [str(lab.folder), "a 'b'", str(BIN), "text"]


@pytest.mark.parametrize("locale", [None, "C"])
def test_exec_adds_no_locale(lab, locale):
    env = {"LANG": None, "LC_ALL": None, "LC_CTYPE": locale}
    done = lab.command("exec", "printenv", "LC_CTYPE", env=env, check=False)
    assert done.stdout.split() == ([locale] if locale else [])


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 69"], 69),
        (["sh", "-c", "kill -PIPE $$"], 128 + signal.SIGPIPE),
        (["no-such-program"], 127),
        (["/etc/hosts"], 126),
    ],
)
def test_exec_exits_as_a_shell_would(lab, command, status):
    assert lab.command("exec", *command, check=False).returncode == status


def test_exec_passes_signals_on(lab):
    job = lab.start("sh", "-c", "trap 'exit 3' TERM; echo ready; while :; do sleep 0.05; done")
    job.wait_for_output("ready")
    job.signal(signal.SIGTERM)
    assert job.wait().returncode == 3


def test_killing_exec_kills_its_command(lab):
    job = lab.start("sh", "-c", "echo $$; exec sleep 1000")
    job.wait_for_output("\n")
    job.signal(signal.SIGKILL)
    wait_until(
        lambda: not lab.run("cat", f"/proc/{job.stdout.strip()}/cmdline", check=False).stdout
    )


@needs_root
def test_jobs_run_as_two_ordinary_users_and_on_runs_as_root(lab):
    names = [lab.run("srun", "id", "-un", user=user).stdout for user in (1, 2)]
    assert names == ["user1\n", "user2\n"]
    assert lab.on("n0", "id", "-u").stdout == "0\n"


@needs_root
def test_tasks_start_in_a_directory_below_a_closed_one_whose_other_files_stay_closed(lab):
    closed = lab.new_path()
    closed.mkdir(0o700)
    (closed / "private").write_text("private")
    for name in ("first", "second"):
        (closed / name).mkdir(0o755)
        done = lab.run("srun", "-N4", "pwd", cwd=closed / name)
        assert (done.stdout, done.stderr) == (f"{closed / name}\n" * 4, "")
    assert "Permission denied" in lab.run("cat", closed / "private", check=False).stderr
    assert lab.on("n0", "cat", closed / "private").stdout == "private"
    assert closed.stat().st_mode & 0o777 == 0o700


def test_extra_lines_and_files_configure_slurm(lab):
    script = "squeue -h -j $SLURM_JOB_ID -o '%P %k'; scontrol show config | grep KillWait"
    words = lab.run("salloc", "-p", "small", "sh", "-c", script).stdout.split()
    assert words == ["small", "submitted", "KillWait", "=", "7", "sec"]


def test_arrays_heterogeneous_jobs_and_jobs_with_no_environment_run(lab):
    array = lab.submit("echo $SLURM_ARRAY_TASK_ID", "--array=1-3")
    parts = lab.submit(
        "#SBATCH -w n2\n#SBATCH hetjob\n#SBATCH -w n3\nsrun --het-group=0,1 hostname"
    )
    bare = lab.submit("echo ${WORD:-none}; exit 4", "--export=NONE", env={"WORD": "word"})
    assert sorted(array.wait(check=True).stdout.split()) == ["1", "2", "3"]
    assert sorted(parts.wait(check=True).stdout.split()) == ["n2", "n3"]
    assert (bare.wait().returncode, bare.output) == (4, "none\n")


def test_a_step_can_have_a_terminal(lab):
    script = ["script", "--quiet", "--return", "--command", "srun --pty tty", os.devnull]
    assert "/dev/pts/" in lab.run(*script, env={"SHELL": "/bin/sh"}).stdout


def test_a_step_outlives_a_restart_of_its_slurmd(lab):
    release = lab.new_path()
    wait = f"echo started; until test -e {release}; do sleep 0.05; done"
    job = lab.start("srun", "-w", "n1", "sh", "-c", wait)
    job.wait_for_output("started")
    before = lab.on("n1", "cat", "/run/slurmd.pid").stdout
    lab.command("restart", "n1")
    assert lab.on("n1", "cat", "/run/slurmd.pid").stdout != before
    release.touch()
    job.wait(check=True)
    assert lab.run("srun", "-w", "n1", "hostname").stdout == "n1\n"


def test_the_daemons_logs_and_the_nodes_syslog_can_be_read(lab):
    assert "slurmd version" in lab.log("n2")
    assert "slurmctld version" in lab.log("slurmctld")
    lab.on("n2", "logger", "a message")
    wait_until(lambda: "a message" in lab.log("syslog"))
    assert lab.log("syslog").splitlines()[-1].startswith("n2 ")


@needs_root
def test_a_drained_node_fails_the_tear_down(start_lab):
    lab = start_lab(nodes=1, hfis=0, plugin=None)
    lab.on("head", "scontrol", "update", "nodename=n0", "state=drain", "reason=on purpose")
    with pytest.raises(AssertionError, match="on purpose"):
        lab.down()

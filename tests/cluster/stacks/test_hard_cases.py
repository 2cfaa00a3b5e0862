"""Ranks and nodes in a bad way, and what `berth stacks` must never do to a rank."""

import json
import shutil

import pytest
from support.lab import wait_until
from support.stacks import POSES, await_ranks, groups, lines, signal, stacks

WAITS = "main > wait_here > pause"


@pytest.fixture(scope="module")
def lab(start_module_lab):
    """Without the plugin, which the command does not need."""
    return start_module_lab(nodes=3, cpus=2, hfis=0, plugin=None)


@pytest.fixture(autouse=True)
def _no_jobs_left(lab):
    yield
    lab.cancel_jobs()


def start(lab, *poses, program=POSES):
    """A job with two ranks on each node, and each rank's place."""
    shape = (f"-n{len(poses)}", f"--ntasks-per-node={min(len(poses), 2)}")
    job = lab.submit(f"srun {program} {' '.join(poses)}", *shape)
    return job, await_ranks(job, len(poses))


def state_of(lab, place):
    return lab.on(place.node, "ps", "-o", "state=", "-p", place.pid, check=False).stdout.strip()


def traced_reader(lab, job, *options, **settings):
    """Runs the command's part on n0 under strace, and returns what strace saw."""
    log = lab.new_path()
    step = ["srun", f"--jobid={job.id}", "--overlap", "-N1", "-n1", "-wn0"]
    reader = ["berth", "stacks", job.id + ".0", f"--on-node={job.id}", "--timeout=100"]
    lab.run(*step, "strace", "-f", "-o", log, *options, *reader, **settings)
    return log.read_text()


def test_ranks_that_have_exited_or_are_stopped_are_named_and_stay_so(lab):
    job, places = start(lab, "wait", "exit", "wait", "wait", "exit", "exit")
    signal(lab, places[2], "STOP")
    for rank, state in {1: "", 2: "T", 4: "", 5: ""}.items():
        wait_until(lambda rank=rank, state=state: state_of(lab, places[rank]) == state)
    assert lines(stacks(lab, job.id))[:3] == [
        f"rank 2 on n1 stopped: {WAITS}",
        f"ranks 0,3 on n[0-1] {WAITS}",
        "ranks 1,4-5 on n[0,2] exited",
    ]
    wait_until(lambda: state_of(lab, places[2]) == "T")
    signal(lab, places[2], "CONT")
    for rank in (0, 2, 3):
        signal(lab, places[rank])
    job.wait(check=True)


def test_a_rank_in_uninterruptible_sleep_is_read_and_goes_on_afterwards(lab):
    job, places = start(lab, "wait", "vfork")
    sleeper, other = groups(lab, job.id)
    assert (sleeper["ranks"], sleeper["state"]) == ([1], "uninterruptible")
    assert "vfork" in sleeper["frames"][0] and sleeper["frames"][1] == "sleep_deeply"
    assert other["ranks"] == [0]
    signal(lab, places[1])
    job.wait_for_output("done 1")


def test_stacks_of_any_shape_are_read(lab):
    job, places = start(lab, "deep", "wide", "thread", "spin")
    frames = {group["ranks"][0]: group["frames"] for group in groups(lab, job.id)}
    # proctrack/linuxproc takes this one for a zombie, and would never kill it.
    signal(lab, places[2])
    # Of the 512, a newer C library has two below pause().
    assert frames[0] in (["pause", "wait_here", *["descend"] * n, "..."] for n in (508, 510))
    assert frames[1] == ["pause", "wait_here", "hold_an_array", "main"]
    assert frames[2][:3] == ["pause", "wait_here", "outlive_main"]
    assert frames[3] == ["spin_here", "main"]


def test_a_symbol_cannot_steer_the_terminal(lab):
    job, _ = start(lab, "odd")
    shown = r"rank 0 on n0  main > odd\x1b[2J\x0d%s{}\xff > wait_here > pause"
    assert stacks(lab, job.id).stdout == shown + "\n"
    assert groups(lab, job.id)[0]["frames"][2] == "odd\x1b[2J\r%s{}\ufffd"


def test_a_program_that_has_been_rebuilt_keeps_its_own_names(lab):
    program = lab.new_path()
    shutil.copy(POSES, program)
    job, _ = start(lab, "wait", program=program)
    program.unlink()
    shutil.copy("/bin/true", program)
    assert lines(stacks(lab, job.id)) == [f"rank 0 on n0 {WAITS}"]


def test_a_stripped_program_is_grouped_and_no_server_is_asked_for_its_names(lab):
    program, cache = lab.new_path(), lab.new_path()
    lab.run("strip", "-o", program, POSES)
    job, _ = start(lab, "spin", "spin", "spin", program=program)
    (group,) = groups(lab, job.id)
    assert group["ranks"] == [0, 1, 2]
    assert group["frames"][0] == f"[{program.name}]"
    assert group["frames"][1].startswith(f"{program.name}+0x")

    servers = {"DEBUGINFOD_URLS": f"file://{lab.folder}", "DEBUGINFOD_CACHE_PATH": cache}
    calls = traced_reader(lab, job, "-e", "trace=openat", env=servers)
    assert "/usr/lib/debug/.build-id/" in calls
    assert "debuginfod" not in calls and not cache.exists()


def test_where_no_stack_may_be_read_it_fails_and_says_what_to_do(lab):
    job, _ = start(lab, "hide", "hide", "hide")
    done = stacks(lab, job.id, check=False)
    assert done.returncode == 1
    assert lines(done)[0].startswith("ranks 0-2 on n[0-1] unreadable: ptrace is forbidden")
    assert "prctl(PR_SET_DUMPABLE, 1)" in done.stdout


def test_a_blocked_rank_is_not_stopped_at_all(lab):
    job = lab.submit("srun sh -c 'echo ready 0 n0 $$; exec sleep 600'", "-wn0", "-n1")
    place = await_ranks(job, 1)[0]
    wait_until(lambda: "nanosleep" in lab.on("n0", "cat", f"/proc/{place.pid}/wchan").stdout)
    calls = traced_reader(lab, job, "-e", "trace=ptrace,process_vm_readv")
    assert f"process_vm_readv({place.pid}," in calls
    assert "ptrace(" not in calls


def test_a_rank_goes_on_when_its_reader_is_killed_while_holding_it(lab):
    job, places = start(lab, "spin")
    kill = "inject=process_vm_readv:signal=KILL"
    calls = traced_reader(lab, job, "-e", "trace=ptrace,process_vm_readv", "-e", kill)
    assert f"PTRACE_GETREGSET, {places[0].pid}" in calls and "PTRACE_DETACH" not in calls
    assert "killed by SIGKILL" in calls
    signal(lab, places[0])
    assert "done 0" in job.wait(check=True).stdout


def test_a_signal_that_arrives_while_a_rank_is_held_is_not_lost(lab):
    job, places = start(lab, "count")
    pid = places[0].pid
    # It sends one as soon as the reader has attached, and strace makes the reader slow to go on.
    untraced = f"grep -q 'TracerPid:.0$' /proc/{pid}/status"
    script = f"echo watching; while {untraced}; do :; done; kill -RTMIN {pid}"
    sender = lab.start("bash", "-c", script, node="n0")
    sender.wait_for_output("watching")
    traced_reader(lab, job, "-e", "trace=ptrace", "-e", "inject=ptrace:delay_exit=1000000:when=1")
    sender.wait(check=True)
    signal(lab, places[0])
    assert "counted 1" in job.wait(check=True).stdout


def test_a_node_that_does_not_answer_is_named_and_the_others_are_read(lab):
    job, _ = start(lab, *["wait"] * 6)
    slurmd = lab.on("n1", "cat", "/run/slurmd.pid").stdout.strip()
    lab.on("n1", "kill", "-STOP", slurmd)
    try:
        answer = json.loads(lab.run("berth", "stacks", "--json", "--timeout=8", job.id).stdout)
    finally:
        lab.on("n1", "kill", "-CONT", slurmd)
    assert answer["silent_nodes"] == ["n1"]
    assert [(group["ranks"], group["nodes"], group["state"]) for group in answer["groups"]] == [
        ([2, 3], ["n1"], "unknown"),
        ([0, 1, 4, 5], ["n0", "n2"], "running"),
    ]
    assert "No answer came from n1" in answer["notes"][0]

"""What a PMIx client or tool gets besides the exchange: keys, queries, signals and logs."""

import re
import signal

import pytest
from support.lab import needs_root, wait_until
from support.pmi import (
    CONDA,
    PMIX,
    SRUN,
    agent_on,
    all_ok,
    answers,
    results,
    server_release,
    system_release,
)

# Ranks 0 and 3 are on n0, 1 and 4 on n1, and 2 on n2.
FIVE = [*SRUN, "-n5", "-marbitrary", "-wn0,n1,n2,n0,n1"]


def test_a_rank_knows_its_job_its_node_and_every_other_rank(lab):
    expected = {
        "pmix.grank:4": "4",
        "pmix.apprank:4": "4",
        "pmix.appnum:4": "0",
        "pmix.nodeid": "0",
        "pmix.node.size": "2",
        "pmix.node.size:2": "1",
        "pmix.lprocs:job": "0 3",
        "pmix.offset:job": "0",
        "pmix.anlmap:job": "(vector,(0,3,1),(0,2,1))",
    }
    gets = [
        f"3@get:{key}" for key in [*expected, "pmix.nodeid:2", "pmix.session.id:job", "pmix.pdir"]
    ]
    script = '"$@" && echo "$SLURM_PROCID job $SLURM_JOB_ID" && ls -d $PMIX_SERVER_TMPDIR/*/'
    done = lab.run(*FIVE, "sh", "-c", script, "sh", PMIX, "init", *gets, "fence")
    *got, node, session, folder = answers(done.stdout, 3, "get")
    assert dict(zip(expected, got, strict=True)) == expected
    if server_release() > (4, 2, 2):  # That release's client looks for neither where it keeps them.
        assert (node, session) == ("2", results(done.stdout, "job")[3])
    assert folder.endswith("/rank.3") and f"{folder}/" in done.stdout.split()


def test_ranks_are_numbered_within_their_component(lab):
    client = [PMIX, "init", "0@get:pmix.appnum:2", "0@get:pmix.apprank:2", "2@get:pmix.apprank"]
    done = lab.run(*SRUN, "-N1", "-n1", *client, ":", "-N2", "-n2", *client)
    assert answers(done.stdout, 0, "get") == ["1", "1"]
    assert answers(done.stdout, 2, "get") == ["1"]


def test_a_rank_knows_its_command_and_its_folder(lab):
    command = [str(PMIX), "init", "get:pmix.app.argv:job", "get:pmix.wdir:job"]
    done = lab.run(*SRUN, "-N2", "-n2", "--chdir=/usr", *command)
    assert answers(done.stdout, 1, "get") == [" ".join(command), "/usr"]


def test_a_spawned_rank_knows_its_command_and_its_folder(lab):
    gets, end = "get:pmix.app.argv:job get:pmix.wdir:job", lab.new_path()
    child = lab.write("child", f"#!/bin/sh\n{PMIX} init {gets}\ntouch {end}\n")
    command = [str(child), "one", "two"]
    job = ["salloc", "-Q", "-N2", "-n2", *SRUN, "-N1", "-n1"]
    done = lab.run(*job, PMIX, "init", f"spawn:1::{'+'.join(command)}", f"await:{end}")
    arguments, folder = answers(done.stdout, 0, "get")
    assert arguments == " ".join(command)
    assert folder.rstrip("/") == str(lab.folder)


def test_the_process_tables_list_running_and_finished_tasks(lab):
    gone = lab.new_path()
    queries = ["0@query:pmix.qry.ptable", "0@query:pmix.qry.lptable", "0@query:pmix.qry.ns"]
    script = 'echo "$SLURM_PROCID pid $$"; echo "$SLURM_PROCID name $PMIX_NAMESPACE"; exec "$@"'
    actions = ["init", "fence", "2@finish:0", f"await:{gone}", *queries, "fence:0,1,3,4"]
    job = lab.start(*FIVE, "sh", "-c", script, "sh", PMIX, *actions)
    job.wait_for_output("fence ok", 5)
    wait_until(lambda: lab.on("n2", "pgrep", "berth-agent", check=False).returncode == 1)
    gone.touch()
    output = job.wait(check=True).stdout
    pids = results(output, "pid")
    rows = [f"{rank},n{rank % 3},{pids[rank]},pmix_client" for rank in range(5)]
    rows[2] = "2,n2,0,ended"
    assert answers(output, 0, "query") == [
        " ".join(rows),
        f"{rows[0]} {rows[3]}",
        results(output, "name")[0],
    ]


def test_the_time_that_is_left_is_the_jobs(lab):
    done = lab.run(*SRUN, "-N2", "-n2", "--time=100", PMIX, "init", "query:pmix.time.remaining")
    assert [5000 < int(left) <= 6000 for left in results(done.stdout, "query").values()] == [
        True
    ] * 2


def test_a_signal_reaches_the_ranks_that_are_named_and_no_others(lab):
    client = f"{PMIX} init fence 0@signal:{signal.SIGUSR1.value}:2,3 fence"
    script = f'trap "echo $SLURM_PROCID signalled yes" USR1; {client}; true'
    done = lab.run(*FIVE, "sh", "-c", script)
    all_ok(done, 5)
    assert results(done.stdout, "signalled") == {2: "yes", 3: "yes"}


def test_job_control_refuses_what_it_cannot_do(lab):
    orders = ["signal:1000:0", "signal:10:7", "signal:pmix.jctrl.ckpt:0"]
    done = lab.run(*SRUN, "-n1", PMIX, "init", *orders)
    assert answers(done.stdout, 0, "signal") == [
        "failed BAD-PARAM",
        "failed NOT-FOUND",
        "failed NOT-SUPPORTED",
    ]


def test_what_a_rank_logs_reaches_srun(lab):
    logs = ["4@log:pmix.log.stderr:a warning", "2@log:pmix.log.stdout:a result"]
    done = lab.run(*FIVE, PMIX, "init", *logs)
    all_ok(done, 5)
    assert done.stderr == "a warning\n"
    assert "a result" in done.stdout.splitlines()


@pytest.fixture
def waiting_step(lab):
    """Two ranks, on n0 and n1, that have put a key and wait to be ended."""
    client = f"{PMIX} init put:k:50 fence await:/never"
    script = f"echo uri=$PMIX_SERVER_URI4 folder=$PMIX_SERVER_TMPDIR; exec {client}"
    job = lab.start(*SRUN, "-N2", "-n2", "-wn0,n1", "--label", "sh", "-c", script)
    job.wait_for_output("fence ok", 2)
    return job


TOOL = ["srun", "--mpi=none", "-n1", "-wn1", PMIX]


def test_a_tool_attaches_reads_the_step_and_ends_it(lab, waiting_step):
    attach = f"attach:{agent_on(lab, 'n1')}"
    # All labs share /tmp, where a tool looks by default, and have the same names and process ids.
    env = {"TMPDIR": re.search(r"1: uri=\S+ folder=(\S+)", waiting_step.stdout)[1]}
    done = lab.run(
        *TOOL, attach, "subject", "query:pmix.qry.ptable", "check:k:50:0,1", "detach", env=env
    )
    assert "failed" not in done.stdout
    assert re.fullmatch(
        r"0,n0,\d+,pmix_client 1,n1,\d+,pmix_client", results(done.stdout, "query")[0]
    )
    assert waiting_step.running() and waiting_step.stderr == ""
    lab.run(*TOOL, attach, "subject", "signal:pmix.jctrl.kill:0", "exit:0", env=env)
    assert waiting_step.wait().returncode == 128 + signal.SIGKILL


@needs_root
def test_another_users_tool_is_refused_even_with_the_address(lab, waiting_step):
    uri = re.search(r"1: uri=(\S+)", waiting_step.stdout)[1]
    assert "attach ok" in lab.run(*TOOL, "attach:URI", "detach", env={"URI": uri}).stdout
    done = lab.run(*TOOL, "attach:URI", "exit:0", env={"URI": uri}, user=2, check=False)
    assert "attach ok" not in done.stdout
    waiting_step.wait_for_output("the PMIx server on n1 refused a connection: it belongs to user")


@needs_root
def test_the_agent_runs_the_openpmix_that_these_tests_expect(lab, waiting_step):
    maps = lab.on("n1", "cat", f"/proc/{agent_on(lab, 'n1')}/maps").stdout
    (library,) = set(re.findall(r"\S+/libpmix\.so\S*", maps))
    assert library.startswith(str(CONDA.resolve())) == (server_release() != system_release("pmix"))

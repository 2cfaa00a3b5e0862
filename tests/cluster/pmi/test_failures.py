"""Hangs, deaths, bad messages and strangers."""

import contextlib
import re
import time

import pytest
from support.lab import needs_root, wait_until
from support.pmi import PMI2, PMIX, SRUN, WIRE, agent_on, replies, results

INIT = "cmd=init pmi_version=1 pmi_subversion=1"
SIX = [*SRUN, "-N3", "-n6", "--ntasks-per-node=2"]
QUICK_STALL = {"BERTH_STALL_SECONDS": "1"}


def hold_at_the_start(lab, *actions, **options):
    """Starts six ranks, and lets them go on to `actions` once all have connected."""
    go = lab.new_path()
    job = lab.start(*SIX, PMIX, "init", f"await:{go}", *actions, **options)
    job.wait_for_output("init size=6", 6)
    go.touch()
    return job


def test_a_stalled_fence_names_the_missing_ranks_once_and_goes_on(lab):
    go, late = lab.new_path(), lab.new_path()
    actions = [f"5@await:{late}", "init", f"await:{go}", f"2@await:{late}", "fence"]
    job = lab.start(*SIX, PMIX, *actions, env=QUICK_STALL)
    job.wait_for_output("init size=6", 5)
    go.touch()
    job.wait_for_output("never connected")
    step = lab.run("squeue", "--noheader", "--steps", "--format=%i").stdout.strip()
    late.touch()
    done = job.wait(check=True)
    assert done.stderr == (
        "berth: a fence has waited 1 s, and goes on waiting, for:\n"
        "berth:   rank 2 on n1: running\n"
        "berth:   rank 5 on n2: never connected\n"
        f"berth: `berth stacks {step}` shows where each rank is.\n"
    )
    assert done.stdout.count("fence ok") == 6


@pytest.mark.parametrize("protocol", ["pmix", "pmi1"])
def test_a_stall_within_one_node_is_reported(lab, protocol):
    late = lab.new_path()
    pmix = [PMIX, f"1@await:{late}", "init", "fence"]
    pmi1 = [*WIRE, f"1@await {late}", INIT, "cmd=barrier_in", "cmd=finalize"]
    job = lab.start(*SRUN, "-n2", "-wn1", *(pmix if protocol == "pmix" else pmi1), env=QUICK_STALL)
    job.wait_for_output("berth:   rank 1 on n1: never connected")
    late.touch()
    job.wait(check=True)


def test_a_stalled_get_names_the_rank_that_has_not_committed(lab):
    late = lab.new_path()
    job = hold_at_the_start(lab, f"4@await:{late}", "4@put:k:1", "0@check:k:1:4", env=QUICK_STALL)
    job.wait_for_output("a get has waited 1 s, and goes on waiting, for:\nberth:   rank 4 on n2")
    late.touch()
    assert results(job.wait(check=True).stdout, "check") == {0: "ok"}


def test_a_second_stall_on_the_same_rank_is_reported_too(lab):
    first, second = lab.new_path(), lab.new_path()
    actions = [f"2@await:{first}", "fence", f"2@await:{second}", "fence"]
    job = hold_at_the_start(lab, *actions, env=QUICK_STALL)
    for count, late in enumerate([first, second], 1):
        job.wait_for_output("rank 2 on n1: running", count)
        late.touch()
    assert job.wait(check=True).stderr.count("a fence has waited") == 2


def test_a_stalled_lookup_names_its_key(lab):
    late = lab.new_path()
    actions = ["0@lookup:port:1000", f"1@await:{late}", "1@publish:port:text", "fence:all"]
    job = hold_at_the_start(lab, *actions, env=QUICK_STALL)
    job.wait_for_output("a lookup has waited 1 s, and goes on waiting, for the name 'port'")
    job.wait_for_output("berth: `berth stacks ")
    late.touch()
    assert results(job.wait(check=True).stdout, "lookup") == {0: "text"}


def test_a_wait_for_a_node_attribute_is_reported_and_ends_with_the_rank_that_owes_it(lab):
    end = lab.new_path()
    script = f"[ $SLURM_PROCID = 1 ] && exec {PMI2}; until [ -e {end} ]; do sleep 0.05; done"
    job = lab.start(*SRUN, "-n2", "-wn1", "sh", "-c", script, env=QUICK_STALL)
    job.wait_for_output("goes on waiting, for one of:\nberth:   rank 0 on n1: never connected")
    job.wait_for_output("berth: `berth stacks ")
    end.touch()
    done = job.wait()
    assert done.returncode != 0
    assert "no rank is left on n1 to put the node attribute 'node'" in done.stderr


def test_a_stall_names_an_agent_that_does_not_answer(lab):
    go = lab.new_path()
    job = lab.start(*SIX, PMIX, "init", f"await:{go}", "fence", env=QUICK_STALL)
    job.wait_for_output("init size=6", 6)
    agent = agent_on(lab, "n2")
    lab.on("n2", "kill", "-STOP", agent)
    go.touch()
    job.wait_for_output("the ranks on n2: its agent does not answer")
    lab.on("n2", "kill", "-CONT", agent)
    job.wait(check=True)


def test_a_bad_setting_is_named(lab):
    done = lab.run(*SIX, "true", env={"BERTH_STALL_SECONDS": "soon"})
    assert done.stderr.count("BERTH_STALL_SECONDS='soon' is not a number of seconds") == 1


def test_a_killed_rank_fails_the_fence_on_every_node(lab):
    done = hold_at_the_start(lab, "3@die", "fence", env={"BERTH_ON_RANK_DEATH": "continue"}).wait()
    assert results(done.stdout, "fence") == dict.fromkeys([0, 1, 2, 4, 5], "failed UNREACHABLE")
    assert "a fence cannot complete without:\nberth:   rank 3 on n1: died" in done.stderr


def test_a_rank_that_is_killed_while_its_neighbours_wait_fails_the_fence_for_all_of_them(lab):
    """The library ends a fence within one node by itself when it loses a rank."""
    go = lab.new_path()
    actions = ["init", "collect", f"3@await:{go}", "3@die", "fence"]
    env = {**QUICK_STALL, "BERTH_ON_RANK_DEATH": "continue"}
    job = lab.start(*SRUN, "-N1", "-n4", PMIX, *actions, env=env)
    job.wait_for_output("for:\nberth:   rank 3 on")
    go.touch()
    fences = results(job.wait().stdout, "fence")
    assert sorted(fences) == [0, 1, 2]
    assert len(set(fences.values())) == 1 and fences[0].startswith("failed")


def test_survivors_get_an_event_and_can_go_on_if_the_user_allows(lab):
    survivors = [f"{rank}@fence:0,2,5" for rank in (0, 2, 5)]
    actions = ["listen:-402", "fence", "3@die", "event", *survivors]
    done = hold_at_the_start(lab, *actions, env={"BERTH_ON_RANK_DEATH": "continue"}).wait()
    assert results(done.stdout, "event") == dict.fromkeys([0, 1, 2, 4, 5], "-402 from 3")
    assert done.stdout.count("fence ok") == 9


def test_a_killed_rank_ends_a_step_that_does_not_notice(lab):
    done = hold_at_the_start(lab, "3@die", "await:/never").wait()
    assert done.returncode == 137
    assert "berth: rank 3 on n1 died of signal 9 (Killed). Ending the step." in done.stderr


@pytest.mark.parametrize("then", ["true", "[ $SLURM_PROCID != 3 ] || exec sleep 1000"])
def test_a_crash_behind_a_wrapper_ends_a_step_that_does_not_notice(lab, then):
    script = f"{PMIX} init fence 3@die await:/never; {then}"
    done = lab.run(*SIX, "sh", "-c", script, check=False)
    assert done.returncode == 1
    assert re.search("rank 3 on n1 died.* without finalizing. Ending the step.", done.stderr)


def test_wrappers_go_on_after_ranks_that_all_left_without_finalizing(lab):
    # They outlast the time that Berth gives a step after a death.
    done = lab.run(*SIX, "sh", "-c", f"{PMIX} init fence exit:0; sleep 5; echo after")
    assert done.stdout.count("after") == 6


def test_a_step_that_is_to_go_on_waits_for_a_late_neighbour(lab):
    actions = ["3@die", "1@sleep:4", "fence"]
    done = hold_at_the_start(lab, *actions, env={"BERTH_ON_RANK_DEATH": "continue"}).wait()
    assert results(done.stdout, "fence") == dict.fromkeys([0, 1, 2, 4, 5], "failed UNREACHABLE")


def test_a_rank_that_exits_before_it_connects_ends_the_waits(lab):
    done = lab.run(*SIX, PMIX, "3@exit:0", "init", "fence", check=False)
    assert done.returncode != 0
    assert "rank 3 on n1: died with exit status 0, and never connected" in done.stderr
    assert "fence ok" not in done.stdout


def test_a_node_whose_ranks_have_all_finished_fails_a_fence_that_needs_them(lab):
    done = lab.run(*SIX, PMIX, "init", "0@finish:0", "1@finish:0", "fence")
    assert results(done.stdout, "fence") == dict.fromkeys([2, 3, 4, 5], "failed UNREACHABLE")
    assert re.search("ranks? [-01]+ on n0: finalized and exited with status 0", done.stderr)


def test_a_dead_rank_fails_a_pmi_1_barrier(lab):
    done = lab.run(*SIX, *WIRE, INIT, "3@exit 0", "cmd=barrier_in", "cmd=finalize")
    for rank in (0, 2, 5):
        assert replies(done.stdout, rank)[1].startswith("cmd=barrier_out rc=-1")
    assert "rank 3 on n1: died" in done.stderr


def test_a_get_from_a_rank_that_died_fails(lab):
    done = hold_at_the_start(lab, "4@exit:0", "0@check:k:1:4").wait()
    assert results(done.stdout, "check")[0].startswith("failed")


def test_a_killed_agent_ends_the_step(lab):
    job = hold_at_the_start(lab, "5@await:/never", "fence")
    lab.on("n1", "kill", "-KILL", agent_on(lab, "n1"))
    done = job.wait()
    assert done.returncode != 0
    assert "berth: lost the PMI server on n1" in done.stderr


@contextlib.contextmanager
def network_cut(lab, node):
    device = re.search(r"dev (\S+)", lab.on(node, "ip", "-o", "route", "show").stdout)[1]
    lab.on(node, "tc", "qdisc", "add", "dev", device, "root", "pfifo", "limit", "0")
    try:
        yield
    finally:
        lab.on(node, "tc", "qdisc", "del", "dev", device, "root")


def test_a_node_that_stays_silent_past_the_limit_ends_its_peers_waits(lab):
    job = hold_at_the_start(lab, "5@await:/never", "fence", env={"BERTH_SILENCE_SECONDS": "4"})
    with network_cut(lab, "n2"):
        job.wait_for_output("lost the PMI server on n2: the host no longer answers")
        for node in ("n0", "n1"):
            wait_until(lambda n=node: lab.on(n, "pgrep", "pmix_client", check=False).returncode)
    assert job.wait().returncode != 0


def test_a_fence_outlasts_a_cut_in_the_network(lab):
    late = lab.new_path()
    env = {**QUICK_STALL, "BERTH_SILENCE_SECONDS": "120"}
    job = hold_at_the_start(lab, f"0@await:{late}", "collect", env=env)
    job.wait_for_output("a fence has waited")
    with network_cut(lab, "n2"):
        job.wait_for_output(
            "berth: n2 has stopped answering. The step waits for it for up to 120 s"
        )
        # The outage itself. By now Linux would have given up after its usual nine probes.
        time.sleep(8)
    job.wait_for_output("berth: n2 answers again.")
    late.touch()
    assert job.wait(check=True).stdout.count("collect ok") == 6


def test_an_abort_gives_its_code_and_message(lab):
    done = hold_at_the_start(lab, "4@abort:7:out of cheese", "fence").wait()
    assert done.returncode == 7
    assert "berth: rank 4 on n2 aborted the step with code 7: out of cheese\n" in done.stderr


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("nonsense", "'nonsense' is not a key=value pair"),
        ("cmd=fly", "there is no command 'fly'"),
        ("cmd=put key=k value={x*1100000}", "is longer than the limit of 999999 bytes"),
    ],
)
def test_a_malformed_message_ends_the_step_with_a_reason(lab, line, why):
    done = lab.run(*SIX, *WIRE, INIT, f"2@{line}", "cmd=barrier_in", check=False)
    assert done.returncode != 0
    assert re.search(f"rank 2 on n1 sent a malformed PMI message: .*{why}", done.stderr)


def test_an_oversized_pmix_message_ends_the_step_with_a_reason(lab):
    done = hold_at_the_start(lab, "2@garble", "await:/never").wait()
    assert done.returncode == 1
    assert "rank 2 on n1 sent a malformed PMIx message: its 4294967295 bytes" in done.stderr


@needs_root
def test_another_user_cannot_join_even_with_the_ranks_environment(lab):
    go = lab.new_path()
    script = f"env | grep ^PMIX_; echo ready; exec {PMIX} await:{go} init fence"
    job = lab.start(*SRUN, "-n1", "-wn1", "sh", "-c", script)
    job.wait_for_output("ready")
    variables = re.findall(r"^PMIX_.*", job.stdout, re.MULTILINE)
    stranger = lab.run("srun", "-n1", "-wn1", "env", *variables, PMIX, "init", user=2, check=False)
    assert "size=" not in stranger.stdout
    job.wait_for_output("the PMIx server on n1 refused a connection: it belongs to user")
    go.touch()
    assert results(job.wait(check=True).stdout, "fence") == {0: "ok"}


@needs_root
def test_an_idle_agent_is_the_users_and_only_its_listener_wakes(lab):
    end = lab.new_path()
    job = lab.start(*SIX, PMIX, "init", "fence", f"await:{end}")
    job.wait_for_output("fence ok", 6)
    agent = agent_on(lab, "n1")
    assert lab.on("n1", "ps", "-o", "uid=", "-p", agent).stdout.strip() != "0"
    sockets = lab.on("n1", "ss", "-Hltnp").stdout
    assert "berth-keeper" not in sockets and sockets.count("berth-agent") == 1

    def wake_ups():
        look = f"cat /proc/{agent}/task/*/status | grep ^voluntary"
        counts = lab.on("n1", "sh", "-c", f"{look}; sleep 2.2; {look}").stdout.split()[1::2]
        half = len(counts) // 2
        return sum(map(int, counts[half:])) - sum(map(int, counts[:half]))

    # In some releases the PMIx library's listener wakes every two seconds.
    wait_until(lambda: wake_ups() <= 2, "rest", 60)
    end.touch()
    job.wait(check=True)


@needs_root  # Otherwise the home would be the tester's own.
def test_the_agent_reads_nothing_from_the_users_home(lab):
    home = lab.on("n0", "getent", "passwd", "user1").stdout.split(":")[5]
    lab.on("n0", "mkdir", f"{home}/.pmix")
    try:
        lab.on("n0", "tee", f"{home}/.pmix/mca-params.conf", input="bfrops = nonsense\n")
        done = lab.run(*SRUN, "-wn0", "-n1", "env", "HOME=/dev/null", PMIX, "init")
        assert "init size=1" in done.stdout
    finally:
        lab.on("n0", "rm", "-r", f"{home}/.pmix")

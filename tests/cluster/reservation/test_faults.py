"""Whatever goes wrong, Berth drains no node, hangs no launch and grants nothing twice."""

import pytest
from support.faults import replaced
from support.lab import BIN, MPI_ALLREDUCE, OPEN_ENDPOINTS, needs_root, wait_until
from support.steps import (
    BUSY,
    Holder,
    allocate,
    granted,
    kill_all,
    said,
    status,
    until,
    wait_until_clean,
)

BOTH = ("srun", "-N2", "-n4", "-m", "cyclic", "--exclusive", "--mpi=pmi2")
SHOW = ("sh", "-c", 'echo "ran$BERTH_HFI_CONTEXTS"')
POLICIES = "vote_timeout=3 on_fault@closed=closed"
CLOSED = "PartitionName=closed Nodes=n[0-1]"
ALL_SIX = ("--overlap", "-N1", "-w", "n0", "-n6", "--hfi-contexts=6")


def assert_ends_as_the_policy_says(lab, cause, has_pmi=False):
    done = lab.run(*BOTH, *SHOW)
    assert done.stdout.split() == ["ran"] * 4
    (warning,) = said(done)
    assert "runs unmanaged" in warning
    assert cause in warning
    refusals = {"--partition=closed": "on_fault=closed"}
    if has_pmi:
        assert "ok ranks=4" in lab.run(*BOTH, "--berth-pmi", MPI_ALLREDUCE).stdout
    else:
        refusals["--berth-pmi"] = "Berth's PMI"
    for option, text in refusals.items():
        done = lab.run(*BOTH, option, "hostname", check=False)
        assert done.returncode == BUSY
        assert "n0" not in done.stdout
        assert text in said(done)[-1]


def test_a_node_that_lacks_the_plugin(start_lab):
    lab = start_lab(plugin=POLICIES, conf=CLOSED, no_plugin_on=["n1"])
    assert_ends_as_the_policy_says(lab, "n1 did not vote within 3 s")
    assert "no node voted" in lab.run("srun", "-w", "n1", "--mpi=pmix", "true").stderr


@needs_root
@pytest.mark.parametrize("verdict", ["drop", "reject"])
def test_a_vote_that_a_firewall_blocks(start_lab, verdict):
    lab = start_lab(plugin=POLICIES, conf=CLOSED)
    # Every link opens with the same few bytes, and none of Slurm's connections does.
    lab.on("n1", "nft", "-f", "-", input=f"""
        table ip firewall {{
            chain out {{
                type filter hook output priority 0;
                meta l4proto tcp @ih,0,40 0x{b"berth".hex()} {verdict}
            }}
        }}""")  # fmt: skip
    assert_ends_as_the_policy_says(lab, "n1 did not vote within 3 s")


def test_a_full_disk(start_lab):
    lab = start_lab(plugin="on_fault@closed=closed", conf=CLOSED)
    lab.on("n1", "mkdir", "-p", "/run/berth")
    lab.on("n1", "mount", "-t", "tmpfs", "-o", "size=64k,mode=755", "full", "/run/berth")
    lab.on("n1", "dd", "if=/dev/zero", "of=/run/berth/filler", check=False)
    assert_ends_as_the_policy_says(lab, "No space left on device", has_pmi=True)
    assert lab.sbatch("hostname", "-w", "n1", "-p", "closed").stdout == "n1\n"
    lab.on("n1", "rm", "/run/berth/filler")
    assert lab.run(*BOTH, *SHOW).stdout.split() == ["ran2"] * 4


def test_a_state_folder_that_cannot_be_made(start_lab):
    lab = start_lab(plugin="state_dir=/etc/hosts/berth")
    assert "cannot create /etc/hosts/berth" in lab.run(*BOTH, "true").stderr
    assert "cannot create /etc/hosts/berth" in lab.sbatch("true").stdout


def test_a_damaged_ledger_grants_nothing_twice_and_mends_itself(lab):
    job = allocate(lab, "-w", "n0", "--exclusive")
    step = (*job, *ALL_SIX, "--berth-wait=0")
    # These tasks open nothing, so the ledger alone knows of their grant.
    sleeper = lab.start(*step, "sleep", "600")
    wait_until(lambda: lab.on("n0", "pgrep", "-cx", "sleep", check=False).stdout == "6\n")
    lab.on("n0", "find", "/run/berth", "-type", "f", "-exec", "shred", "-n1", "{}", "+")
    assert lab.run(*step, "true", check=False).returncode == BUSY
    kill_all(lab, "n0", "sleep")
    sleeper.wait()
    assert said(lab.run(*step, OPEN_ENDPOINTS)) == []
    lab.cancel_jobs()
    wait_until_clean(lab)


@pytest.mark.parametrize("victim", ["slurmstepd", "berth-keeper"])
def test_a_grant_outlives_a_killed_helper_and_ends_with_its_tasks(start_lab, victim):
    lab = start_lab(nodes=1, contexts=6)
    job = allocate(lab, "--exclusive")
    release = lab.new_path()
    stay = f"echo up; until [ -e {release} ]; do sleep 0.1; done"
    lab.start(*job, *ALL_SIX, "sh", "-c", stay).wait_for_output("up", 6)
    kill_all(lab, "n0", victim)
    assert lab.run(*job, *ALL_SIX, "--berth-wait=0", "true", check=False).returncode == BUSY
    release.touch()
    lab.run(*job, *ALL_SIX, OPEN_ENDPOINTS)
    lab.cancel_jobs()
    wait_until_clean(lab)


def test_a_waiter_whose_keeper_is_killed_is_told_the_real_time_and_cause(lab):
    job = allocate(lab, "-w", "n0", "--exclusive")
    holder = Holder(lab, *job, *ALL_SIX, ranks=6)
    waiter = lab.start(*job, *ALL_SIX, "--berth-wait=400", "true")
    waiter.wait_for_output("waits up to 400 s")
    lab.on("n0", "kill", "-KILL", lab.on("n0", "pgrep", "-nx", "berth-keeper").stdout.strip())
    done = waiter.wait()
    assert done.returncode == BUSY
    assert "could not go on waiting, as n0 lost its agent or keeper" in done.stderr
    assert "after 400 s" not in done.stderr
    holder.release()


def test_what_a_daemon_has_open_stays_counted_past_its_job(lab):
    release = lab.new_path()
    output = lab.write("daemon.out", "")
    output.chmod(0o666)
    daemon = f"setsid -f {OPEN_ENDPOINTS} --hold={release} >{output} 2>&1 </dev/null"
    script = f"{daemon}; until [ -s {output} ]; do sleep 0.1; done"
    lab.run("srun", "-w", "n0", "--exclusive", "-n1", "--hfi-contexts=5", "sh", "-c", script)
    assert (granted(lab, "n0"), lab.contexts("n0")) == (0, 1)
    step = ("srun", "-w", "n0", "--exclusive", "-n1", "--berth-wait=0")
    assert lab.run(*step, "--hfi-contexts=6", "true", check=False).returncode == BUSY
    lab.run(*step, "--hfi-contexts=5", "true")
    release.touch()
    wait_until_clean(lab)


def test_a_daemon_with_nothing_open_keeps_no_grant(lab):
    whole = ("srun", "-w", "n0", "--exclusive", "-n1", "--hfi-contexts=6", "--berth-wait=0")
    lab.run(*whole, "sh", "-c", "setsid -f sleep 900 </dev/null >/dev/null 2>&1")
    assert said(lab.run(*whole, "true")) == []
    lab.on("n0", "kill", *lab.on("n0", "pgrep", "-fx", "sleep 900").stdout.split(), check=False)


@needs_root
def test_a_keeper_in_a_pid_namespace_of_its_own_leaves_other_grants_alone(lab):
    job = allocate(lab, "-w", "n0", "--exclusive")
    release = lab.new_path()
    holder = lab.start(*job, *ALL_SIX, *until(release))
    holder.wait_for_output("up", 6)
    keeper = f"""exec -a {BIN}/berth-keeper /run/berth-keeper "$@" """
    apart = f"#!/bin/sh\nexec unshare -pf --mount-proc bash -c '{keeper}' - \"$@\"\n"
    with replaced(lab, "n0", "berth-keeper", lab.write("apart", apart)):
        assert lab.run(*job, *ALL_SIX, "--berth-wait=0", "true", check=False).returncode == BUSY
        assert granted(lab, "n0") == 6
        release.touch()
        holder.wait(check=True)
        # And the other way round.
        holder = lab.start(*job, *ALL_SIX, *until("/never"))
        holder.wait_for_output("up\n", 6)
    assert lab.run(*job, *ALL_SIX, "--berth-wait=0", "true", check=False).returncode == BUSY
    lab.cancel_jobs()
    wait_until_clean(lab)


@pytest.mark.parametrize(
    "damage", ['sed -i s/\\"version\\":1/\\"version\\":2/ $0', "rm $0; mkfifo $0", "shred -n1 $0"],
    ids=["later", "pipe", "noise"],
)  # fmt: skip
def test_a_promise_that_cannot_be_read_counts_until_its_job_ends(lab, damage):
    job = allocate(lab, "-w", "n0", "-n8")
    lab.run(*job, "-n1", "--hfi-quota=3", "true")
    number = job[1].removeprefix("--jobid=")
    lab.on("n0", "sh", "-ec", damage, f"/run/berth/ledger/{number}.job")
    greedy = ("srun", "-w", "n0", "-n4", "--hfi-contexts=4", "--berth-wait=0", "true")
    assert f"Job {number} " in said(lab.run(*greedy, check=False))[0]
    lab.cancel_jobs()
    assert said(lab.run(*greedy)) == []


def test_a_restart_of_slurmd_loses_no_grant(lab):
    job = allocate(lab, "-w", "n0", "--exclusive")
    holder = Holder(lab, *job, *ALL_SIX, ranks=6)
    waiter = lab.start(*job, *ALL_SIX, OPEN_ENDPOINTS)
    wait_until(lambda: status(lab, "n0")["waiters"])
    lab.command("restart", "n0")
    assert granted(lab, "n0") == 6
    holder.release()
    waiter.wait(check=True)


def test_a_launch_that_slurm_fails_keeps_slurms_exit_code(lab):
    done = lab.run(*BOTH, "--berth-pmi", "--output=/no/such/file", "true", check=False)
    assert (done.returncode, said(done)) == (1, [])

"""Options and environment are the user's word, and no quota rests on them."""

import pytest
from support.lab import needs_root, wait_until
from support.steps import BUSY, NEVER, Holder, allocate, environments, granted, kill_all, status

FORGED = {
    "BERTH_HFI_CONTEXTS": "6",
    "BERTH_HFI_QUOTA": "6",
    "BERTH_RANK": "7",
    "BERTH_GRANT": "/etc/shadow",
    "BERTH_EXPORTED": "PATH:0,:::,\x01",
    "PSM2_MAX_CONTEXTS_PER_JOB": "6",
    "SLURM_BERTH_INVITATION": "00",
    "SLURM_CPUS_ON_NODE": "16",
    "SLURM_JOB_CPUS_PER_NODE": "16",
    "SLURMD_NODENAME": "n1",
}


def test_forged_variables_raise_no_quota(lab):
    job = allocate(lab, "-w", "n0", "-n8")
    for task in environments(lab, *job, "-n8", "--mpi=pmix", env=FORGED):
        assert task["BERTH_HFI_CONTEXTS"] == task["PSM2_MAX_CONTEXTS_PER_JOB"] == "3"
        assert task["BERTH_GRANT"].startswith("/run/berth/")


def test_claiming_more_nodes_earns_no_context(start_lab):
    lab = start_lab(contexts=6, plugin="borrow=no")
    job = allocate(lab, "-w", "n0", "-n1")
    done = lab.run(*job, "--export=ALL,SLURM_HET_SIZE=2", "printenv", "BERTH_HFI_QUOTA")
    assert done.stdout == "0\n"


def test_an_srun_without_the_plugin_cannot_get_round_a_refusal(lab):
    conf = lab.on("head", "cat", "/etc/slurm/slurm.conf").stdout
    own = lab.write("slurm.conf", f"{conf}\nPlugStackConfig=/dev/null\n")
    job = ("env", f"SLURM_CONF={own}", *allocate(lab, "-w", "n0", "-n8"))
    assert "--hfi-contexts" not in lab.run(*job, "--help").stdout
    env = {"SLURM_BERTH_HFI_CONTEXTS": "7"}
    done = lab.run(*job, "-n1", "hostname", env=env, check=False)
    assert (done.returncode, done.stdout) == (NEVER, ""), done.stderr
    env["SLURM_BERTH_HFI_CONTEXTS"] = "1\nberth: forged"
    done = lab.run(*job, "-n1", "printenv", "BERTH_GRANT", env=env, check=False)
    assert done.stdout == ""
    assert "expected a whole number" in done.stderr
    assert "\nberth: forged" not in done.stderr


def test_killing_the_agent_does_not_get_round_a_refusal(lab):
    step = (*allocate(lab, "-w", "n0", "--exclusive"), "--overlap", "-n4", "--hfi-contexts=4")
    holder = Holder(lab, *step, ranks=4)
    waiter = lab.start(*step, "hostname")
    wait_until(lambda: status(lab, "n0")["waiters"])
    kill_all(lab, "n0", "berth-agent")
    done = waiter.wait()
    assert (done.returncode, done.stdout) == (BUSY, "")
    holder.release()


@needs_root
@pytest.mark.parametrize(
    "attempt",
    [
        "flock -n /run/berth/lock true",
        "touch /run/berth/filler",
        "rm -f /run/berth/ledger/*.step",
        "echo > /run/berth/grants/*.json",
        "kill -STOP $(pgrep -xo berth-keeper)",
    ],
)
def test_a_user_can_neither_block_the_ledger_nor_touch_a_grant(lab, attempt):
    holder = Holder(lab, "srun", "-w", "n0", "-n8", "--hfi-contexts=3", ranks=8, user=2)
    done = lab.run("srun", "-w", "n0", "bash", "-c", attempt, check=False)
    assert done.returncode != 0
    assert "Permission denied" in done.stderr or "not permitted" in done.stderr
    assert granted(lab, "n0") == 3
    holder.release()

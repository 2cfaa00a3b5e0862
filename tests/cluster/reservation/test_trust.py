"""Options and environment are the user's word, and no quota rests on them."""

import re
import subprocess

import pytest
from support.lab import needs_root, wait_until
from support.steps import (
    BUSY,
    NEVER,
    Holder,
    allocate,
    environments,
    granted,
    kill_all,
    status,
    until,
)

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

# srun would put the job's true partition in place of the user's.
KEEP_PARTITION = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
int setenv(const char* name, const char* value, int replace) {
    int (*real)(const char*, const char*, int) = dlsym(RTLD_NEXT, "setenv");
    return real(name, value, replace && strcmp(name, "SLURM_JOB_PARTITION") != 0);
}
"""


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


def test_naming_another_partition_lifts_no_enforcement_and_raises_no_quota(start_lab):
    plugin = "mode=observe mode@debug=enforce keep_free@debug=2 mode@roomy=enforce"
    others = ["PartitionName=roomy Nodes=ALL", "PartitionName=watched Nodes=ALL"]
    lab = start_lab(nodes=1, contexts=6, plugin=plugin, conf=others)
    job = allocate(lab, "--exclusive")
    library = lab.new_path(".so")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library],
        input=KEEP_PARTITION,
        text=True,
        check=True,
    )
    for name in ("roomy", "watched"):
        forger = ("env", f"LD_PRELOAD={library}", f"SLURM_JOB_PARTITION={name}", *job)
        done = lab.run(*forger, "-n1", "printenv", "SLURM_JOB_PARTITION", "BERTH_HFI_QUOTA")
        assert done.stdout.split() == [name, "4"]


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


@pytest.mark.parametrize("hook", ["--task-prolog", "--task-epilog"])
def test_a_task_prolog_or_epilog_does_not_see_the_steps_secret(lab, hook):
    seen = lab.new_path()
    script = lab.write("note", f"#!/bin/sh\nenv >{seen}\n")
    # srun's own epilog has what srun sends to the nodes.
    sent = lab.new_path()
    epilog = lab.write("sent", f"#!/bin/sh\nprintenv SLURM_BERTH_INVITATION >{sent}\n")
    lab.run("srun", "--berth-pmi", f"--epilog={epilog}", f"{hook}={script}", "true")
    (secret,) = re.findall(rb"[0-9a-f]{64}", bytes.fromhex(sent.read_text().strip()))
    assert "SLURM_JOB_ID=" in seen.read_text()
    assert secret.hex() not in seen.read_text()


def test_root_reads_no_environment_of_a_users(lab):
    large = {f"LARGE{number}": "x" * 100_000 for number in range(10)}
    job = allocate(lab, "-w", "n0", "--exclusive")
    crowd = "for _ in $(seq 20); do sleep 600 & done; echo up; wait"
    lab.start(
        *job, "--overlap", "-n1", "--hfi-contexts=2", "sh", "-c", crowd, env=large
    ).wait_for_output("up")
    # A context that nobody has claimed makes the next keeper look at that user's processes.
    Holder(lab, *job, "--overlap", "-n1", "--berth=off", ranks=1)
    lab.start(*job, "--overlap", "-n1", "--hfi-contexts=1", *until("/never")).wait_for_output("up")
    keeper = lab.on("n0", "pgrep", "-nx", "berth-keeper").stdout.strip()
    assert int(lab.on("n0", "cat", f"/proc/{keeper}/io").stdout.split()[1]) < 1_000_000
    trace = lab.on("n0", "strace", "-e", "trace=openat", "berth", "status")
    assert "open_endpoints" in trace.stdout
    assert "/environ" not in trace.stderr

"""observe, manage and enforce, and the keys that are not about quotas."""

import json

import pytest
from support.lab import MPI_ALLREDUCE, OPEN_ENDPOINTS, needs_root, wait_until
from support.steps import BUSY, Holder, allocate, decisions, environments, said


def test_observe_changes_nothing_and_records_what_it_would_do(start_lab):
    policy = "mode=observe mode@trial=manage pmi=berth"
    lab = start_lab(contexts=[2, 20], plugin=policy, conf="PartitionName=trial Nodes=n[0-1]")
    step = ("srun", "-N2", "--ntasks-per-node=9", "--exclusive", "--hfi-rails=1")
    tasks = environments(lab, *step)
    assert len(tasks) == 18
    assert not [name for name in tasks[0] if name.startswith(("BERTH_R", "PSM2_", "PMI"))]
    wait_until(lambda: len(decisions(lab)) == 2)
    seen = {entry["node"]: (entry["mode"], entry["outcome"]) for entry in decisions(lab)}
    assert seen == {"n0": ("observe", "never"), "n1": ("observe", "granted")}
    assert lab.run(*step, "-p", "trial", "true", check=False).returncode == 69


def test_a_bad_key_is_named_and_slurm_still_runs(start_lab):
    lab = start_lab(nodes=1, plugin="mode=manage max_shar=2 keep_free=1")
    done = lab.run("srun", "--exclusive", "printenv", "BERTH_HFI_QUOTA")
    assert done.stdout == "15\n"
    for text in (done.stderr, lab.log("n0"), lab.log("syslog")):
        assert "max_shar=2: there is no key 'max_shar'" in text


def test_state_dir_log_wait_and_pmi_take_effect(start_lab):
    lab = start_lab(plugin="state_dir=/run/other log=/run/decisions wait=0 pmi=berth", contexts=4)
    step = (*allocate(lab, "-N2", "--exclusive"), "--overlap", "-N2", "-n4")
    assert "ok ranks=4" in lab.run(*step, MPI_ALLREDUCE).stdout
    task = environments(lab, *step, "--berth-pmi=no", "--hfi-rails=1")[0]
    assert task["BERTH_GRANT"].startswith("/run/other/")
    assert "PMI_FD" not in task
    holder = Holder(lab, *step, "--hfi-contexts=4", ranks=4)
    assert lab.run(*step, "--hfi-rails=1", "true", check=False).returncode == BUSY
    holder.release()
    lines = map(json.loads, lab.on("n0", "cat", "/run/decisions").stdout.splitlines())
    assert [line["outcome"] for line in lines] == [
        "launcher", "claimed", "granted", "granted", "busy"
    ]  # fmt: skip


@pytest.fixture(scope="module")
def enforcing(start_module_lab):
    return start_module_lab(nodes=1, cpus=16, contexts=6, plugin="mode=enforce")


@pytest.mark.parametrize("option", ["--mpi=pmix", "--berth=off"])
def test_a_job_that_turns_sharing_off_gets_only_its_quota_and_its_neighbour_runs(enforcing, option):
    lab = enforcing
    release = lab.new_path()
    program = (
        "env",
        "-u",
        "LD_LIBRARY_PATH",
        "PSM2_SHAREDCONTEXTS=0",
        OPEN_ENDPOINTS,
        f"--hold={release}",
    )
    greedy = lab.start("srun", "-n8", option, *program)
    greedy.wait_for_output("endpoints=", 8)
    assert greedy.stdout.count("ok endpoints=1") == lab.contexts("n0") == 3
    greedy.wait_for_output("(mode=enforce)")
    assert greedy.stderr.count("refused a context: job") == 1
    assert "has all 3 of its quota open (mode=enforce)" in greedy.stderr

    neighbour = Holder(lab, "srun", "-n8", "--mpi=pmix", ranks=8)
    assert lab.contexts("n0") == 6
    neighbour.release()
    release.touch()
    greedy.wait()
    lab.cancel_jobs()


def test_the_gate_counts_all_of_a_jobs_steps_and_sees_contexts_closed(enforcing):
    lab = enforcing
    step = (*allocate(lab, "-n8"), "--overlap")
    holder = Holder(lab, *step, "-n3", ranks=3)
    unhooked = ("env", "-u", "LD_LIBRARY_PATH", OPEN_ENDPOINTS)
    assert "failed" in lab.run(*step, "-n1", *unhooked, check=False).stdout
    holder.release()
    again = f"for _ in 1 2 3 4; do env -u LD_LIBRARY_PATH {OPEN_ENDPOINTS}; done"
    assert lab.run(*step, "-n1", "sh", "-c", again).stdout.count("ok endpoints=1") == 4
    lab.cancel_jobs()


@needs_root
def test_setuid_programs_work_behind_the_gate(enforcing):
    lab = enforcing
    program = lab.folder / "id"
    lab.on("n0", "install", "-m", "4755", "/usr/bin/id", program)
    done = lab.run(
        "srun", "sh", "-c", f"grep -E '^(Seccomp|NoNewPrivs):' /proc/self/status; {program} -u"
    )
    assert done.stdout.split() == ["NoNewPrivs:", "0", "Seccomp:", "2", "0"]
    assert said(done) == []


def test_srun_and_the_agents_listen_within_srun_port_range(start_lab):
    lab = start_lab(conf="SrunPortRange=61000-61099")
    release = lab.new_path()
    job = lab.start("srun", "--berth-pmi", "-N2", "-n2", MPI_ALLREDUCE, release)
    job.wait_for_output("ok ranks=2")
    ports = []
    for node, program, state in (
        ("head", "srun", "-a"),
        *((n, "berth-agent", "-l") for n in lab.nodes),
    ):
        sockets = lab.on(node, "ss", "-Htnp", state).stdout.splitlines()
        ends = [line.split()[3] for line in sockets if f'"{program}"' in line]
        ports += [int(end.rsplit(":", 1)[1]) for end in ends if not end.startswith("127.")]
    assert ports
    assert all(61000 <= port <= 61099 for port in ports)
    release.touch()
    job.wait(check=True)

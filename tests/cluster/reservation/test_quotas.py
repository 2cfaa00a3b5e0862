"""Jobs' quotas, and the policy's keys that shape them."""

import pytest
from support.lab import needs_root, wait_until
from support.steps import BUSY, NEVER, Holder, allocate, environments, said, status


def quota(lab, *srun, **options):
    return int(lab.run(*srun, "-n1", "printenv", "BERTH_HFI_QUOTA", **options).stdout)


def test_half_node_jobs_get_half_in_either_order_and_then_a_whole_one_gets_all(start_lab):
    lab = start_lab(nodes=1, cpus=16, contexts=16)
    for order in (1, -1):
        jobs = [allocate(lab, "-n8"), allocate(lab, "-n8")]
        holders = [Holder(lab, *job, "-n8", "--mpi=pmix", ranks=8) for job in jobs[::order]]
        assert [step["contexts"] for step in status(lab, "n0")["steps"]] == [8, 8]
        assert lab.contexts("n0") == 16
        for holder in holders:
            holder.release()
        lab.cancel_jobs()
    whole = Holder(lab, "srun", "-n16", "--mpi=pmix", ranks=16)
    assert lab.contexts("n0") == 16
    whole.release()


def test_a_promise_lasts_from_the_first_step_to_the_end_of_the_job_and_a_share_holds_nothing(lab):
    lab.run(*allocate(lab, "-w", "n0", "-n4"), "-n1", "true")
    job = allocate(lab, "-w", "n0", "-n8")
    assert status(lab, "n0")["quotas"] == []
    lab.run(*job, "-n1", "--hfi-quota=3", "true")
    assert [entry["contexts"] for entry in status(lab, "n0")["quotas"]] == [3]
    lab.cancel_jobs()
    assert status(lab, "n0")["quotas"] == []


def test_a_small_job_on_several_nodes_gets_one_context(lab):
    tasks = environments(lab, "srun", "-N2", "-n2", "--mpi=pmix")
    assert [task["BERTH_HFI_CONTEXTS"] for task in tasks] == ["1", "1"]
    assert lab.sbatch("printenv BERTH_HFI_QUOTA", "-N2").stdout == "1\n"


@pytest.mark.parametrize("tasks", [24, pytest.param(500, marks=pytest.mark.soak)])
def test_a_flood_of_array_tasks_leaves_an_mpi_job_its_share(start_lab, tasks):
    lab = start_lab(nodes=1, cpus=24, contexts=6)
    release = lab.new_path()
    # The last twelve stay, so that they run beside the MPI job.
    stay = f"until [ -e {release} ]; do sleep 0.1; done"
    script = f'echo "quota $BERTH_HFI_QUOTA"; ((SLURM_ARRAY_TASK_ID <= {tasks - 12})) || {stay}'
    array = lab.submit(script, f"--array=1-{tasks}")
    array.wait_for_output("quota 0", tasks, timeout=280)
    holder = Holder(lab, "srun", "-n12", "--mpi=pmix", ranks=12)
    assert lab.contexts("n0") == 3
    holder.release()
    release.touch()
    assert said(array.wait(check=True)) == []


def test_hfi_quota_may_lower_a_quota_but_not_raise_it(lab):
    half = ("-w", "n0", "-n8")
    assert lab.sbatch("printenv BERTH_HFI_QUOTA", *half, "--hfi-quota=2").stdout == "2\n"
    done = lab.run("srun", *half, "--hfi-quota=5", "true", check=False)
    assert done.returncode == NEVER
    assert "the job may have 3 of its 6 (its share, with 8 of 16 cores)" in done.stderr
    assert "try --hfi-quota=3" in done.stderr
    batch = lab.sbatch("printenv BERTH_HFI_QUOTA", *half, "--hfi-quota=5")
    assert batch.stdout == "berth: warning: --hfi-quota=5, but the job has 3 contexts on n0\n3\n"


def test_a_job_may_borrow_idle_contexts_where_the_site_allows(start_lab):
    lab = start_lab(nodes=1, cpus=16, contexts=8, plugin="borrow=yes")
    step = Holder(lab, "srun", "-n7", "--hfi-contexts=7", ranks=7)
    late = lab.run("srun", "-n8", "--hfi-contexts=2", "--berth-wait=0", "true", check=False)
    assert late.returncode == BUSY
    assert "Job 1 holds 7" in late.stderr
    step.release()
    assert (
        quota(lab, *allocate(lab, "-n2"), env={"SLURM_BERTH_HFI_QUOTA": 6, "SLURM_JOB_ID": 3}) == 6
    )
    neighbour = Holder(lab, "srun", "-n8", ranks=8)
    assert lab.contexts("n0") == 2
    neighbour.release()


def test_caps_hold_by_job_and_by_partition_and_spare_a_whole_node(start_lab):
    policy = "keep_free=2 max_per_job=4 max_per_job@big=6 max_share=2"
    lab = start_lab(nodes=1, cpus=16, contexts=18, plugin=policy, conf="PartitionName=big Nodes=n0")
    assert quota(lab, "srun", "-c12") == 4
    assert quota(lab, "srun", "-c12", "-p", "big") == 6
    assert quota(lab, "srun", "--exclusive") == 16
    done = lab.run("srun", "-n9", "--hfi-rails=1", "true", check=False)
    assert done.returncode == NEVER
    assert "needs 5 contexts for 9 ranks (max_share=2)" in done.stderr
    assert "the site's max_per_job" in done.stderr
    # The partition is the controller's word.
    job = allocate(lab, "-c12")
    assert quota(lab, *job, "--export=ALL,SLURM_JOB_PARTITION=big") == 4


@needs_root
def test_a_users_jobs_share_max_per_user(start_lab):
    lab = start_lab(nodes=1, cpus=16, contexts=16, plugin="max_per_user=6")
    step = ("srun", "-n4", "--hfi-rails=1", "--berth-wait=0")
    holders = [Holder(lab, *step, ranks=4) for _ in range(2)]
    assert [entry["contexts"] for entry in status(lab, "n0")["steps"]] == [4, 2]
    assert lab.run(*step, "true", check=False).returncode == BUSY
    holders.append(Holder(lab, *step, ranks=4, user=2))
    assert lab.contexts("n0") == 10
    for holder in holders:
        holder.release()


def test_queue_pairs_are_shared_out_as_contexts_are(start_lab):
    lab = start_lab(nodes=1, cpus=16, plugin="qps=64")
    tasks = environments(lab, "srun", "-n8", "--verbs-qps=20")
    assert {task["BERTH_VERBS_QPS"] for task in tasks} == {"20"}
    assert [int(task["BERTH_RANK_QPS"]) for task in tasks] == [3] * 4 + [2] * 4
    assert tasks[0]["UCX_RC_MAX_NUM_EPS"] == tasks[0]["MV2_HYBRID_MAX_RC_CONN"] == "2"
    lab.run("srun", "-n8", "--verbs-qps=33", "true")
    done = lab.run("srun", "-n8", "--verbs-qps=65", "true", check=False)
    assert done.returncode == NEVER
    assert "64" in done.stderr


def promises_on_disk(lab, node):
    return [
        name for name in lab.on(node, "ls", "/run/berth/ledger").stdout.split() if ".job" in name
    ]


def test_a_promise_goes_with_a_step_that_is_its_jobs_last(lab):
    lab.run("srun", "-N2", "--exclusive", "--hfi-quota=6", "true")
    lab.sbatch("true", "-w", "n0", "--exclusive", "--hfi-quota=6")
    wait_until(lambda: promises_on_disk(lab, "n0") + promises_on_disk(lab, "n1") == [])


def test_a_promise_whose_job_ended_unseen_is_not_shown_and_shrinks_no_launch(lab):
    job = allocate(lab, "-w", "n0", "-n14")
    lab.run(*job, "-n1", "--hfi-quota=5", "true")
    assert len(status(lab, "n0")["quotas"]) == 1
    lab.cancel_jobs()
    assert (status(lab, "n0")["quotas"], len(promises_on_disk(lab, "n0"))) == ([], 1)
    # These would fit on the one context that is left.
    holder = Holder(lab, "srun", "-N2", "--exclusive", "--ntasks-per-node=4", ranks=8)
    assert (lab.contexts("n0"), promises_on_disk(lab, "n0")) == (4, [])
    holder.release()


def test_a_step_that_waits_for_a_promise_starts_when_its_job_ends_unseen(lab):
    job = allocate(lab, "-w", "n0", "-n8")
    lab.run(*job, "-n1", "--hfi-quota=3", "true")
    waiter = lab.start("srun", "-w", "n0", "-n4", "--hfi-contexts=4", "true")
    waiter.wait_for_output("waits up to")
    lab.run("scancel", job[1].removeprefix("--jobid="))
    waiter.wait(check=True)


def test_with_borrow_no_every_launch_keeps_within_its_share(start_lab):
    lab = start_lab(cpus=16, contexts=4, plugin="borrow=no")
    shape = ("-N2", "--ntasks-per-node=6")
    done = lab.run("srun", *shape, "--mpi=pmix", "true", check=False)
    assert done.returncode == NEVER
    assert "its share, with 6 of 16 cores" in done.stderr
    holder = Holder(lab, "srun", *shape, ranks=12)
    assert lab.contexts("n0") == 1
    assert "6 ranks on a context is above max_share=4" in holder.release().stderr

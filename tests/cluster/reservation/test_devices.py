"""Nodes with several HFIs, a dead or renamed one, or none, and the cores beside them."""

import os

import pytest
from support.lab import wait_until
from support.steps import NEVER, Holder, allocate, environments, said

WHOLE = ("srun", "-N1", "--exclusive", "--mpi=pmix")
CPUS = sorted(os.sched_getaffinity(0))
ALL_CPUS = ("srun", "-N1", "--mpi=pmix")  # In TestBinding's lab.


@pytest.fixture
def dual(start_lab):
    return start_lab(cpus=16, contexts=6, hfis=[2, 0])


def test_ranks_spread_over_two_hfis_and_rails_use_both(dual):
    holder = Holder(dual, *WHOLE, "-w", "n0", "-n16", "--hfi-contexts=6", ranks=16)
    assert dual.contexts_by_hfi("n0") == [3, 3]
    holder.release()
    holder = Holder(dual, *WHOLE, "-w", "n0", "-n8", "--hfi-rails=2", "--hfi-contexts=8", ranks=8)
    assert dual.contexts_by_hfi("n0") == [4, 4]
    holder.release()
    done = dual.run(*WHOLE, "-w", "n0", "--hfi-rails=3", "true", check=False)
    assert done.returncode == NEVER
    assert "try --hfi-rails=2" in done.stderr


def test_a_launchers_cap_is_divided_among_the_hfis(dual):
    assert dual.sbatch("printenv PSM2_MAX_CONTEXTS_PER_JOB", "-w", "n0", "-n8").stdout == "3\n"


def test_only_a_live_hfi_counts_and_a_refusal_names_the_dead_one(dual):
    dual.command("port", "n0", "hfi1_0", "down")
    holder = Holder(dual, *WHOLE, "-w", "n0", "-n12", ranks=12)
    assert dual.contexts_by_hfi("n0") == [0, 6]
    holder.release()
    done = dual.run(*WHOLE, "-w", "n0", "--hfi-contexts=7", "true", check=False)
    assert done.returncode == NEVER
    assert "n0 hfi1_1 needs 7 contexts" in done.stderr
    assert "hfi1_0 is down" in done.stderr


def test_a_node_with_no_hfi_needs_no_contexts(dual):
    tasks = environments(dual, "srun", "-N2", "-n2", "--exclusive", "--hfi-contexts=4")
    assert [task["BERTH_HFI_CONTEXTS"] for task in tasks] == ["4", "0"]
    assert not [name for name in tasks[1] if name.startswith("PSM2_")]


def test_a_renamed_hfi_is_counted_with_a_warning(start_lab):
    lab = start_lab(nodes=1, contexts=6)
    lab.command("rename", "n0", "hfi1_0", "opap129s")
    done = lab.run(*WHOLE, "-n2", "printenv", "BERTH_HFI_CONTEXTS")
    assert done.stdout.split() == ["2", "2"]
    (warning,) = said(done)
    assert "opap129s has been renamed from hfi1_0, and libpsm2 cannot see it" in warning


def test_a_killed_steps_files_leave_dev_shm_and_a_live_steps_stay(lab):
    def files():
        return {name for name in lab.on("n1", "ls", "/dev/shm").stdout.split() if "psm2" in name}

    step = ("srun", "-w", "n1", "-n2", "--mpi=pmix")
    live = Holder(lab, *step, ranks=2)
    kept = files()
    doomed = Holder(lab, *step, "--job-name=doomed", ranks=2)
    assert files() > kept > set()
    lab.run("scancel", "--signal=KILL", "--name=doomed")
    doomed.step.wait()
    wait_until(lambda: files() == kept)
    live.release()


@pytest.mark.skipif(len(CPUS) < 2, reason="binding needs two CPUs")
class TestBinding:
    @pytest.fixture(scope="class")
    def small(self, start_module_lab):
        # Jobs get the whole node. srun's --exclusive would give a step only its tasks' cores.
        whole = "Nodes=n0 OverSubscribe=EXCLUSIVE"
        conf = [f"PartitionName=debug {whole} Default=YES", f"PartitionName=loose {whole}"]
        return start_module_lab(nodes=1, cpus=len(CPUS), conf=conf, plugin="bind@loose=no")

    @staticmethod
    def masks(lab, *srun):
        return [set(task["mask"].split(",")) for task in environments(lab, *srun)]

    def test_ranks_divide_the_cores_unless_the_site_or_the_user_says_not(self, small):
        first, second = self.masks(small, *ALL_CPUS, "-n2")
        assert not first & second
        for choice in ("--partition=loose", "--cpu-bind=none"):
            assert self.masks(small, *ALL_CPUS, "-n2", choice) == [first | second] * 2

    def test_more_ranks_than_cpus_wrap_evenly_and_yield(self, small):
        tasks = environments(
            small, *allocate(small, "--exclusive"), "-O", f"-n{2 * len(CPUS)}", "--mpi=pmix"
        )
        small.cancel_jobs()
        assert sorted(int(task["mask"]) for task in tasks) == sorted(CPUS * 2)
        assert tasks[0]["OMPI_MCA_mpi_yield_when_idle"] == tasks[0]["I_MPI_WAIT_MODE"] == "1"

    def test_no_rank_is_bound_to_a_progress_core(self, small):
        (task,) = environments(small, *ALL_CPUS, "-n1", "--progress-cores=1")
        assert task["BERTH_PROGRESS_CPUS"]
        assert task["BERTH_PROGRESS_CPUS"] not in task["mask"].split(",")
        done = small.run(*ALL_CPUS, f"--progress-cores={len(CPUS)}", "true", check=False)
        assert done.returncode == NEVER

    def test_overlapping_steps_each_have_all_of_their_cores(self, small):
        step = (*allocate(small, "--exclusive"), "--overlap", "-n1", "--mpi=pmix")
        first = Holder(small, *step, ranks=1)
        (second,) = environments(small, *step)
        (unmanaged,) = environments(small, *step, "--berth=off")
        assert second["mask"] == unmanaged["mask"]
        first.release()
        small.cancel_jobs()

"""mpirun inside a job stays within the job's quota."""

import pytest
from support.lab import MPI_ALLREDUCE, OPEN_ENDPOINTS
from support.steps import BUSY, granted, said, wait_until_clean

HALF_NODES = ("-N2", "--ntasks-per-node=8")


def launch(lab, how, command, *options):
    if how == "sbatch":
        return lab.submit(command, *options)
    return lab.start("salloc", *options, *command.split())


@pytest.mark.parametrize("second", ["sbatch", "salloc"])
def test_two_jobs_that_use_open_mpis_mpirun_share_six_contexts(lab, second):
    release = lab.new_path()
    command = f"mpirun.openmpi --bind-to none {MPI_ALLREDUCE} {release}"
    jobs = []
    for how, expected in (("sbatch", 3), (second, 6)):
        jobs.append(launch(lab, how, command, *HALF_NODES))
        jobs[-1].wait_for_output("ok ranks=16 sum=136")
        assert lab.contexts("n0") == expected
    assert granted(lab, "n0") == granted(lab, "n1") == 0
    release.touch()
    for job in jobs:
        assert said(job.wait(check=True)) == []
    wait_until_clean(lab)


@pytest.mark.parametrize("how", ["sbatch", "salloc"])
def test_hydra_gives_each_node_its_own_cap(start_lab, how):
    # The batch node has the larger quota, which must not reach the other.
    lab = start_lab(cpus=16, contexts=[20, 6])
    release = lab.new_path()
    job = launch(lab, how, f"mpiexec.hydra {OPEN_ENDPOINTS} --hold={release}", *HALF_NODES)
    job.wait_for_output("ok endpoints=1", 16)
    assert (lab.contexts("n0"), lab.contexts("n1")) == (8, 3)
    release.touch()
    job.wait(check=True)


def test_a_launcher_gets_the_cap_and_neither_hints_nor_a_key(lab):
    daemon = lab.folder / "orted"
    daemon.symlink_to("/usr/bin/env")
    script = f"env; srun --mpi=pmix -n1 srun --overlap -n1 {daemon}"
    names = [line.split("=")[0] for line in lab.sbatch(script, "-w", "n0", "-n8").stdout.split()]
    assert names.count("PSM2_MAX_CONTEXTS_PER_JOB") == names.count("PSM2_MULTI_EP") == 2
    assert not {"MPI_LOCALRANKID", "BERTH_GRANT", "BERTH_JOB_KEY", "FI_PSM2_UUID"} & set(names)


def test_hydras_ranks_keep_their_environment_when_the_script_exports_none(lab):
    script = "export KEPT=yes SLURM_EXPORT_ENV=NONE; mpiexec.hydra -np 2 /usr/bin/printenv KEPT"
    assert lab.sbatch(script, "-N2").stdout.split() == ["yes", "yes"]


def test_a_step_beside_an_mpirun_waits_for_the_jobs_quota(lab):
    release = lab.new_path()
    job = lab.submit(f"mpiexec.hydra {OPEN_ENDPOINTS} --hold={release}", "-w", "n0", "-n8")
    job.wait_for_output("ok endpoints=1", 8)
    step = ("srun", f"--jobid={job.id}", "--overlap", "-n8", "--hfi-rails=1", "--berth-wait=0")
    assert lab.run(*step, "true", check=False).returncode == BUSY
    release.touch()
    job.wait(check=True)

"""Each launcher's ranks claim their own node's contexts as they open them."""

import re
import shlex

import pytest
from support import intel
from support.lab import ALLREDUCE_SOURCE, MPI_ALLREDUCE, OPEN_ENDPOINTS, UNBOUND, wait_until
from support.manual import PRELUDE, block_with
from support.pmi import compile_with, mpi_client, mpirun_of, system_release
from support.steps import (
    BUSY,
    NEVER,
    claimed,
    decisions,
    granted,
    said,
    status,
    wait_until_clean,
)

HALF_NODES = ("-N2", "--ntasks-per-node=8")
MPIRUN = "mpirun.openmpi --bind-to none"

needs_ofi_btl = pytest.mark.xfail(
    system_release("ompi-c") >= (5,),
    strict=True,
    reason="Open MPI 5.0.7's OFI BTL fails to start on libfabric 2.1's psm2, without Berth too",
)


def launch(lab, how, command, *options, **settings):
    if how == "sbatch":
        return lab.submit(command, *options, **settings)
    return lab.start("salloc", "-Q", *options, *shlex.split(command), **settings)


@pytest.mark.parametrize("second", ["sbatch", "salloc"])
def test_two_jobs_that_use_open_mpis_mpirun_share_six_contexts(lab, second):
    release = lab.new_path()
    jobs = []
    for how, expected in (("sbatch", 3), (second, 6)):
        jobs.append(launch(lab, how, f"{MPIRUN} {MPI_ALLREDUCE} {release}", *HALF_NODES))
        jobs[-1].wait_for_output("ok ranks=16 sum=136")
        assert lab.contexts("n0") == expected
    assert (claimed(lab, "n0"), claimed(lab, "n1")) == ([3, 3], [8, 8])
    assert granted(lab, "n0") == granted(lab, "n1") == 0
    release.touch()
    for job in jobs:
        assert said(job.wait(check=True)) == []
    wait_until_clean(lab)


@pytest.fixture(scope="module")
def head_heavy_lab(start_module_lab):
    """The batch node has the larger share, which must not reach the other."""
    return start_module_lab(cpus=8, contexts=[8, 4])


@pytest.fixture
def head_heavy(head_heavy_lab):
    yield head_heavy_lab
    head_heavy_lab.cancel_jobs()


def launcher_of(name):
    """The command and the environment."""
    if name == "intel":
        return "mpirun", intel.environment()
    if name == "openmpi4":
        return MPIRUN, {}
    options = " --bind-to none" if name == "openmpi5" else ""
    return f"{mpirun_of(name)}{options}", {}


@pytest.mark.parametrize("how", ["sbatch", "salloc"])
@pytest.mark.parametrize("name", ["openmpi4", "openmpi5", "mpich4", "mpich5", "mvapich", "intel"])
def test_every_launcher_gives_each_node_its_own_numbers(head_heavy, name, how):
    lab, release = head_heavy, head_heavy.new_path()
    mpirun, env = launcher_of(name)
    # One key for both jobs, as MPICH's and Intel's libfabric has.
    command = f"{mpirun} {OPEN_ENDPOINTS} --key=same --hold={release}"
    jobs = []
    for expected in ((4, 2), (8, 4)):
        jobs.append(launch(lab, how, command, "-N2", "--ntasks-per-node=4", env=env))
        jobs[-1].wait_for_output("ok endpoints=1", 8)
        assert (lab.contexts("n0"), lab.contexts("n1")) == expected
    assert (claimed(lab, "n0"), claimed(lab, "n1")) == ([4, 4], [2, 2])
    release.touch()
    for job in jobs:
        assert said(job.wait(check=True)) == []


def test_two_jobs_of_intel_mpi_run_on_uneven_nodes(head_heavy):
    lab, release = head_heavy, head_heavy.new_path()
    command = f"mpirun {intel.allreduce()} {release}"
    jobs = []
    for expected in ((4, 2), (8, 4)):
        jobs.append(lab.submit(command, "-N2", "--ntasks-per-node=4", env=intel.environment()))
        jobs[-1].wait_for_output("ok ranks=8 sum=36")
        assert (lab.contexts("n0"), lab.contexts("n1")) == expected
    release.touch()
    for job in jobs:
        assert said(job.wait(check=True)) == []


@pytest.mark.parametrize("pmi", ["--berth-pmi", "--mpi=pmi2", "--mpi=pmix"])
def test_intel_mpi_keeps_to_its_grant_under_srun(head_heavy, pmi):
    lab, release = head_heavy, head_heavy.new_path()
    env = intel.environment() | intel.SLURMS_PMI.get(pmi, {})
    job = lab.start("srun", pmi, "-N2", "--ntasks-per-node=4", intel.allreduce(), release, env=env)
    job.wait_for_output("ok ranks=8 sum=36")
    assert (lab.contexts("n0"), lab.contexts("n1")) == (4, 2)
    release.touch()
    job.wait(check=True)


def test_two_mpiruns_run_at_once_in_one_job_each_with_its_own_line(start_lab):
    lab = start_lab(cpus=8, contexts=4)
    release = lab.new_path()
    mpirun = f"{MPIRUN} --map-by ppr:4:node {MPI_ALLREDUCE} {release}"
    script = f"export SLURM_OVERLAP=1; {mpirun} & {mpirun} && wait $!"
    job = lab.submit(script, *HALF_NODES)
    job.wait_for_output("ok ranks=8 sum=36", 2)
    assert lab.contexts("n0") == sum(claimed(lab, "n0")) <= 4
    assert len(claimed(lab, "n0")) == len(claimed(lab, "n1")) == 2
    release.touch()
    assert said(job.wait(check=True)) == []
    launches = [line for line in decisions(lab, "n0") if line["outcome"] == "claimed"]
    assert sorted((line["launch"], line["ranks"]) for line in launches) == [(1, 4), (2, 4)]


@pytest.mark.parametrize("nodes", ["n1", "n[0-1]"])
def test_two_of_intels_mpiruns_run_at_once_in_one_job(head_heavy, nodes):
    lab, release = head_heavy, head_heavy.new_path()
    mpirun = f"mpirun {intel.allreduce()} {release}"
    script = f"export SLURM_OVERLAP=1; {mpirun} & {mpirun} && wait $!"
    job = lab.submit(script, "-w", nodes, "--ntasks-per-node=4", "-c2", env=intel.environment())
    job.wait_for_output("ok ranks=", 2)
    assert (claimed(lab, "n1"), lab.contexts("n1")) == ([2, 2], 4)
    release.touch()
    assert said(job.wait(check=True)) == []


@pytest.mark.parametrize("launcher", ["mpirun", "srun --berth-pmi"])
def test_intel_mpi_runs_on_one_node_with_no_contexts(head_heavy, launcher):
    script = f"{launcher} {intel.allreduce()}"
    done = head_heavy.sbatch(script, "-wn1", "-n2", "--hfi-contexts=0", env=intel.environment())
    assert "ok ranks=2" in done.stdout


def test_a_module_that_is_loaded_under_salloc_does_not_hide_the_hook(head_heavy):
    lab, release = head_heavy, head_heavy.new_path()
    load = "export LD_LIBRARY_PATH=/opt/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    shell = ("bash", "-c", f"{load}; mpiexec.hydra {OPEN_ENDPOINTS} --hold={release}")
    job = lab.start("salloc", "-N2", "--ntasks-per-node=4", *shell, env={"LD_LIBRARY_PATH": None})
    job.wait_for_output("ok endpoints=1", 8)
    assert (claimed(lab, "n0"), claimed(lab, "n1")) == ([4], [2])
    release.touch()
    job.wait(check=True)


@pytest.mark.parametrize("name", ["intel", "mvapich"])
def test_a_refusal_under_hydra_has_no_banner_for_each_rank(head_heavy, name):
    mpirun, env = launcher_of(name)
    program = compile_with(name, ALLREDUCE_SOURCE)
    env = intel.environment() | env | {"MPIR_CVAR_CH4_NETMOD": "ofi"}
    job = ("salloc", "-Q", "-N2", "--exclusive", "--hfi-quota=1", mpirun)
    done = head_heavy.run(
        *job, "-hosts", "n0,n1", "-n", 10, "-ppn", 9, program, env=env, check=False
    )
    assert done.returncode == NEVER, done.stdout + done.stderr
    assert len(said(done)) == 2
    assert len((done.stdout + done.stderr).splitlines()) < 15, done.stdout + done.stderr


def test_an_mpirun_that_cannot_fit_ends_with_one_message_whose_advice_works(start_lab):
    lab = start_lab(cpus=18, contexts=[2, 20])
    job = ("salloc", "-Q", "-N2", "--exclusive", *MPIRUN.split())
    done = lab.run(*job, "-H", "n0:17,n1:1", MPI_ALLREDUCE, check=False)
    assert done.returncode == NEVER
    reason, advice = said(done)
    assert "n0 hfi1_0 needs 5 contexts for 17 ranks (max_share=4), and has 2." in reason
    # The rest is mpirun's own note on the first exit code.
    assert len((done.stdout + done.stderr).splitlines()) < 15
    assert "PSM2" not in done.stdout + done.stderr
    most = int(re.search("try at most ([0-9]+) ranks on n0", advice)[1])
    assert f"ok ranks={most + 1}" in lab.run(*job, "-H", f"n0:{most},n1:1", MPI_ALLREDUCE).stdout

    crowded = lab.run(*job, "-H", "n0:10,n1:1", MPI_ALLREDUCE)
    assert "ok ranks=11" in crowded.stdout
    (warning,) = said(crowded)
    assert "5 ranks on a context is above max_share=4" in warning


def test_the_failures_page_leads_from_the_refusal_to_a_run(start_lab):
    lab = start_lab(cpus=18, contexts=[2, 20])
    (lab.folder / "program").symlink_to(MPI_ALLREDUCE)
    refused = lab.run("bash", "-c", PRELUDE + block_with("failures.md", "n0:17"), env=UNBOUND)
    assert said(refused) == block_with("failures.md", "refused:", "text").splitlines()
    done = lab.run("bash", "-c", PRELUDE + block_with("failures.md", "--ranks 18"), env=UNBOUND)
    assert (lab.folder / "hosts").read_text() == "n0 slots=8\nn1 slots=10\n"
    assert "ok ranks=18" in done.stdout
    assert said(done) == []


def test_an_mpirun_waits_for_a_neighbour_and_is_refused_if_it_may_not(lab):
    release = lab.new_path()
    holder = lab.submit(f"{MPIRUN} {MPI_ALLREDUCE} {release}", "--berth=off", *HALF_NODES)
    holder.wait_for_output("ok ranks=16")
    refused = lab.sbatch(f"{MPIRUN} {MPI_ALLREDUCE}", *HALF_NODES, "--berth-wait=0", check=False)
    assert refused.returncode == BUSY
    assert "Processes with no grant have 6 open" in said(refused)[0]
    waiter = lab.submit(f"{MPIRUN} {MPI_ALLREDUCE}", *HALF_NODES)
    wait_until(lambda: status(lab, "n0")["waiters"])
    release.touch()
    done = waiter.wait(check=True)
    assert "ok ranks=16" in done.stdout
    assert len(said(done)) == 1
    assert "waits up to 300 s" in said(done)[0]
    holder.wait(check=True)


@pytest.fixture(scope="module")
def even(start_module_lab):
    return start_module_lab(cpus=8, contexts=8)


@pytest.mark.parametrize("btl", ["^openib", "^openib,uct", "self,vader,ofi"])
@pytest.mark.parametrize("shape", ["-N1 -n2", "-N2 -n2", "-N2 -n16"])
def test_a_users_list_of_btls_works(even, shape, btl):
    command = f"salloc -Q {shape} {MPIRUN} --mca btl {btl} {MPI_ALLREDUCE}"
    done = even.run(*command.split())
    assert "ok ranks=" in done.stdout
    assert said(done) == [] or "ofi" in btl


def test_a_list_of_btls_works_where_a_script_has_replaced_the_library_path(head_heavy):
    script = f"export LD_LIBRARY_PATH=/opt/lib; {MPIRUN} --mca btl ^openib {MPI_ALLREDUCE}"
    assert "ok ranks=4" in head_heavy.sbatch(script, "-N2", "--ntasks-per-node=2").stdout


@needs_ofi_btl
@pytest.mark.parametrize("launcher", [MPIRUN, "srun -K --mpi=pmix"])
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_btl_that_a_file_allows_stays_on_where_uneven_nodes_have_room(
    head_heavy, launcher, ranks
):
    settings = head_heavy.write("mca-params.conf", "btl = ^openib,uct,tcp\nosc = rdma\n")
    script = f"{launcher} {mpi_client('openmpi4')} window"
    env = {"OMPI_MCA_mca_base_param_files": settings}
    done = head_heavy.sbatch(script, "-N2", f"--ntasks-per-node={ranks}", env=env)
    assert f"ok ranks={2 * ranks}" in done.stdout


@needs_ofi_btl
def test_one_sided_calls_use_the_fabric_where_contexts_are_enough(even):
    step = ("srun", "-K", "-N2", "-n2", "--mpi=pmix", mpi_client("openmpi4"), "window")
    done = even.run(*step, env={"OMPI_MCA_btl": "^openib,uct,tcp", "OMPI_MCA_osc": "rdma"})
    assert done.stdout == "ok ranks=2\n"


def test_a_jobs_option_for_endpoints_reaches_its_mpirun(even):
    release = even.new_path()
    script = f"{MPIRUN} {OPEN_ENDPOINTS} --count=2 --hold={release}"
    options = ("-N2", "--exclusive", "--ntasks-per-node=2", "--hfi-endpoints-per-task=2")
    job = even.submit(script, *options)
    job.wait_for_output("ok endpoints=2", 4)
    assert (even.contexts("n0"), even.contexts("n1")) == (4, 4)
    release.touch()
    job.wait(check=True)


def test_hydras_ranks_get_the_users_variables_however_they_are_started(even):
    # Like ssh, it starts the proxy with none of the caller's variables.
    skip_to_command = 'while [ "${1#-}" != "$1" ]; do shift; done; shift'
    ssh = even.write("ssh", f'#!/bin/sh\n{skip_to_command}\nexec env -i /bin/sh -c "$*"\n')
    for launcher in ("", f"-launcher ssh -launcher-exec {ssh}"):
        mpiexec = f"mpiexec.hydra {launcher} -np 2 -ppn 1 /usr/bin/printenv KEPT"
        script = f"export KEPT=yes; {mpiexec} {even.endless_input()}"
        assert even.sbatch(script, "-N2").stdout.split() == ["yes", "yes"]


def test_on_two_hfis_ranks_share_as_the_log_says(start_lab):
    lab = start_lab(cpus=48, contexts=6, hfis=2)
    release = lab.new_path()
    script = f"mpiexec.hydra -hosts n0:48,n1:1 -np 49 {OPEN_ENDPOINTS} --hold={release}"
    job = lab.submit(script, "-N2", "--exclusive")
    job.wait_for_output("ok endpoints=1", 49)
    assert lab.contexts_by_hfi("n0") == [6, 6]
    (line,) = wait_until(lambda: [d for d in decisions(lab, "n0") if d["outcome"] == "claimed"])
    assert (line["ranks"], line["sharers"]) == (48, 4)
    release.touch()
    job.wait(check=True)


def test_mpichs_mpiexec_runs_where_pmix_is_the_default(start_lab):
    lab = start_lab(cpus=2, conf="MpiDefault=pmix")
    script = f"{mpirun_of('mpich5')} {mpi_client('mpich5')}"
    assert lab.sbatch(script, "-N2", "-n4").stdout.startswith("ok ranks=4 nodes=2")


def test_a_launcher_gets_the_cap_and_neither_hints_nor_a_key(lab):
    daemon = lab.folder / "orted"
    daemon.symlink_to("/usr/bin/env")
    script = f"env; srun --mpi=pmix -n1 srun --overlap -n1 {daemon}"
    names = [line.split("=")[0] for line in lab.sbatch(script, "-w", "n0", "-n8").stdout.split()]
    assert names.count("PSM2_MAX_CONTEXTS_PER_JOB") == 2
    assert not {"MPI_LOCALRANKID", "BERTH_GRANT", "BERTH_JOB_KEY", "FI_PSM2_UUID"} & set(names)

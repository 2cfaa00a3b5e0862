"""Slurm queues jobs on contexts, with either of the site files."""

import pytest
from support.lab import OPEN_ENDPOINTS, ROOT, wait_until
from support.steps import NEVER

PLUGINS = {"job_submit.lua": "JobSubmitPlugins=lua", "cli_filter.lua": "CliFilterPlugins=lua"}
QUOTA = ("printenv", "BERTH_HFI_QUOTA")


@pytest.fixture(scope="module", params=PLUGINS)
def site(request, start_module_lab):
    text = (ROOT / "contrib/site" / request.param).read_text()
    files = {request.param: text.replace("contexts = 16", "contexts = 8")}
    return start_module_lab(
        cpus=16, contexts=8, plugin="gres=hfi", conf=PLUGINS[request.param], files=files
    )


@pytest.mark.parametrize(
    ("options", "quota"),
    [
        ("-n1", 0),
        ("-n8", 4),
        ("-n2 -c3", 3),
        ("-N2", 1),
        ("-n20", 8),
        ("-N2 --ntasks-per-node=12", 6),
        ("--exclusive", 8),
        ("-n1 --hfi-quota=7", 7),
        ("-n8 --gres=hfi:2", 2),
    ],
)
def test_a_job_gets_its_share_or_what_it_asks(site, options, quota):
    directives = "".join(f"#SBATCH {option}\n" for option in options.split())
    assert site.sbatch(directives + " ".join(QUOTA)).stdout == f"{quota}\n"


def test_srun_and_salloc_get_their_quota_too(site):
    assert site.run("srun", "-c8", *QUOTA).stdout == "4\n"
    assert site.run("salloc", "--hfi-quota=5", "srun", *QUOTA).stdout == "5\n"


def test_a_job_queues_in_slurm_until_its_contexts_are_free(site):
    release = site.new_path()
    stay = f"echo started; until [ -e {release} ]; do sleep 0.1; done"
    first = site.submit(stay, "-w", "n0", "--hfi-quota=6")
    first.wait_for_output("started")
    second = site.submit(" ".join(QUOTA), "-w", "n0", "--hfi-quota=6")
    wait_until(lambda: "Resources" in site.run("squeue", "-h", "-j", second.id, "-o", "%r").stdout)
    release.touch()
    assert second.wait(check=True).stdout == "6\n"


def test_a_jobs_steps_still_run_side_by_side(site):
    release = site.new_path()
    step = f"srun --exact -n2 --mpi=pmix {OPEN_ENDPOINTS} --hold={release}"
    job = site.submit(f"{step} & {step} & wait", "-w", "n0", "-n8")
    job.wait_for_output("ok endpoints=1", 4)
    assert site.contexts("n0") == 2
    release.touch()
    job.wait(check=True)


def test_a_job_without_the_gres_has_no_contexts(start_lab):
    lab = start_lab(plugin="gres=hfi", contexts=8)
    step = ("srun", "-N2", "-n2", "--mpi=pmix")
    done = lab.run(*step, "true", check=False)
    assert done.returncode == NEVER
    assert "its count of GRES hfi" in done.stderr
    assert "try --gres=hfi:8" in done.stderr
    lab.run(*step, "--gres=hfi:8", "true")


def test_each_component_of_a_heterogeneous_job_is_asked_only_for_gres_that_it_has(start_lab):
    lab = start_lab(plugin="gres=hfi")
    parts = ("salloc", "-w", "n0", "--gres=hfi:1", ":", "-w", "n1", "--gres=none")
    assert lab.run(*parts, "srun", "--het-group=1", "hostname").stdout == "n1\n"

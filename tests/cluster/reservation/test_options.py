"""Each option of srun, sbatch and salloc, and what a task sees."""

import json
import re
import uuid

import pytest
from support.lab import MPI_ALLREDUCE, OPEN_ENDPOINTS
from support.steps import NEVER, Holder, environments, said

ON_N0 = ("srun", "-w", "n0", "--exclusive")


@pytest.mark.parametrize("command", ["srun", "sbatch", "salloc"])
def test_a_bad_option_or_twin_is_named(lab, command):
    tail = ["--wrap=true"] if command == "sbatch" else ["true"]
    done = lab.run(command, "--hfi-contexts=many", *tail, check=False)
    assert done.returncode != 0
    assert "--hfi-contexts=many: expected a whole number" in done.stderr
    done = lab.run(command, *tail, env={"SLURM_BERTH_HFI_RAILS": "0"}, check=False)
    assert done.returncode != 0
    assert "SLURM_BERTH_HFI_RAILS=0: expected a whole number from 1" in done.stderr


def test_an_option_wins_over_its_twin(lab):
    twin = {"SLURM_BERTH_HFI_CONTEXTS": "2"}
    assert environments(lab, *ON_N0, "-n1", env=twin)[0]["BERTH_HFI_CONTEXTS"] == "2"
    (task,) = environments(lab, *ON_N0, "-n1", "--hfi-contexts=5", env=twin)
    assert task["BERTH_HFI_CONTEXTS"] == "5"


def test_options_of_sbatch_reach_its_steps_with_export_none(lab):
    script = "srun --export=NONE -n2 /usr/bin/printenv BERTH_HFI_CONTEXTS"
    done = lab.sbatch(script, "-w", "n0", "--exclusive", "--hfi-contexts=4", "--export=NONE")
    assert done.stdout.split() == ["4", "4"]


def test_the_driver_hands_out_what_hfi_contexts_says(lab):
    holder = Holder(lab, *ON_N0, "-n6", "--hfi-contexts=2", ranks=6)
    assert lab.contexts("n0") == 2
    holder.release()
    holder = Holder(lab, *ON_N0, "-n2", "--hfi-contexts=0", ranks=2)
    assert lab.contexts("n0") == 0
    holder.release()


def test_an_explicit_count_may_share_up_to_eight_with_a_warning(lab):
    done = lab.run(*ON_N0, "-n8", "--hfi-contexts=1", "true")
    assert "warning: 8 ranks on a context is above max_share=4" in done.stderr
    done = lab.run(*ON_N0, "-n9", "--hfi-contexts=1", "true", check=False)
    assert done.returncode == NEVER
    assert "try --hfi-contexts=6" in done.stderr


def test_every_endpoint_of_every_rank_is_reserved_or_the_step_is_refused(start_lab):
    lab = start_lab(cpus=10, contexts=[40, 39])
    four_each = ("-n10", "--hfi-endpoints-per-task=4")
    holder = Holder(lab, "srun", "-w", "n0", *four_each, ranks=10, count=4)
    assert lab.contexts("n0") == 40
    holder.release()
    done = lab.run("srun", "-w", "n1", *four_each, "true", check=False)
    assert done.returncode == NEVER
    assert "needs 40 contexts for 10 ranks (4 endpoints each), and has 39" in done.stderr


def test_a_task_can_read_its_grant(lab):
    done = lab.run(*ON_N0, "-n8", "--mpi=pmix", "sh", "-c", 'cat "$BERTH_GRANT"')
    grant = json.loads(done.stdout.splitlines()[0])
    assert (grant["version"], grant["node"], grant["contexts"]) == (1, "n0", 6)
    assert [rank["context"] for rank in grant["ranks"]] == [0, 1, 2, 3, 4, 5, 0, 1]


def test_verbose_prints_each_nodes_grant_and_off_exports_nothing(lab):
    step = ("srun", "-N2", "--ntasks-per-node=2", "--exclusive", "--mpi=pmi2")
    lines = said(lab.run(*step, "--berth=verbose", "true"))
    assert [line.split(" on ")[1].split(":")[0] for line in lines] == ["n0", "n1"]
    assert all("2 contexts on hfi1_0" in line for line in lines)
    for task in environments(lab, *step, "--berth=off"):
        assert not [name for name in task if name.startswith(("BERTH_R", "PSM2_", "SLURM_BERTH"))]


@pytest.mark.parametrize("mpi", ["--berth-pmi", "--mpi=pmi2", "--mpi=pmix"])
def test_a_step_has_one_key_on_all_nodes_and_the_next_step_another(lab, mpi):
    def keys():
        tasks = environments(lab, "srun", "-N2", "-n4", "-m", "cyclic", mpi)
        for task in tasks:
            key = task["BERTH_JOB_KEY"]
            assert task["OMPI_MCA_orte_precondition_transports"] == f"{key[:16]}-{key[16:]}"
            assert task["FI_PSM2_UUID"] == str(uuid.UUID(key))
            assert re.fullmatch("[0-9a-f]{32}", task["FI_OPX_UUID"])
            assert task["FI_OPX_UUID"] == key
        return {task["BERTH_JOB_KEY"] for task in tasks}

    first, second = keys(), keys()
    assert len(first) == len(second) == 1
    assert first != second


def test_every_export_survives_apptainers_cleanenv(lab):
    (task,) = environments(lab, *ON_N0, "-n1", "--mpi=pmix")
    exported = [entry.split(":")[0] for entry in task["BERTH_EXPORTED"].split(",")]
    assert "PSM2_MAX_CONTEXTS_PER_JOB" in exported
    # The host's libraries are not the image's.
    for name in ("LD_LIBRARY_PATH", "FI_HOOK"):
        exported.remove(name)
        assert f"APPTAINERENV_{name}" not in task
    assert all(task[f"APPTAINERENV_{name}"] == task[name] for name in exported)


def test_a_users_psm2_settings_stand_if_they_fit(lab):
    holder = Holder(lab, *ON_N0, "-n8", "--mpi=pmix", ranks=8, env={"PSM2_MAX_CONTEXTS_PER_JOB": 2})
    assert lab.contexts("n0") == 2
    assert "overridden" not in holder.release().stderr
    private = {"PSM2_SHAREDCONTEXTS": "0"}
    assert said(lab.run(*ON_N0, "-n6", "--mpi=pmix", OPEN_ENDPOINTS, env=private)) == []
    done = lab.run(*ON_N0, "-n7", "--mpi=pmix", OPEN_ENDPOINTS, env=private)
    assert done.stderr.count("your PSM2_SHAREDCONTEXTS=0 does not fit") == 1
    assert done.stdout.count("ok endpoints=1") == 7


def test_a_nested_step_is_planned_afresh(lab):
    inner = "srun --overlap -N1 -n1 -w n1 --mpi=none --hfi-contexts=9 env"
    outer = ("salloc", "-N2", "--exclusive", "srun", "-N1", "-n1", "-w", "n0", "--mpi=pmix")
    done = lab.run(*outer, *inner.split())
    task = dict(line.split("=", 1) for line in done.stdout.splitlines() if "=" in line)
    assert task["PSM2_MAX_CONTEXTS_PER_JOB"] == task["BERTH_HFI_CONTEXTS"] == "9"
    assert said(done) == []


def test_open_mpis_ofi_btl_takes_no_second_context(start_lab):
    lab = start_lab(cpus=48, contexts=48)
    release = lab.new_path()
    # Debian's defaults leave that BTL out, and most builds do not.
    with_ofi = {"OMPI_MCA_btl": "^openib,uct"}
    step = ("srun", "-N2", "-n26", "-m", "plane=25", "--exclusive", "--mpi=pmix")
    job = lab.start(*step, MPI_ALLREDUCE, release, env=with_ofi)
    job.wait_for_output("ok ranks=26")
    assert lab.contexts("n0") == 25
    release.touch()
    job.wait(check=True)

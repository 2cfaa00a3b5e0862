"""Unmodified Open MPI over PSM2, without Berth and with it."""

import re

from support.lab import BIN, MPI_ALLREDUCE
from support.steps import NEVER, said, wait_until_clean

HALF_NODES = ("srun", "-N2", "--ntasks-per-node=8", "--mpi=pmix")
CROWDED = ("-N2", "--ntasks-per-node=54")


def test_without_berth_the_second_of_two_jobs_dies(start_lab):
    lab = start_lab(cpus=16, contexts=[6, 20], plugin=None)
    release = lab.new_path()
    first = lab.start(*HALF_NODES, MPI_ALLREDUCE, release)
    first.wait_for_output("ok ranks=16 sum=136")
    assert lab.contexts("n0") == 6
    second = lab.run(*HALF_NODES, "-K", MPI_ALLREDUCE, check=False)
    assert second.returncode != 0
    assert "PSM2 can't open hfi unit" in second.stdout + second.stderr
    release.touch()
    first.wait(check=True)


def test_two_jobs_get_three_of_six_contexts_each(lab):
    release = lab.new_path()
    jobs = []
    for expected in (3, 6):
        jobs.append(lab.start(*HALF_NODES, MPI_ALLREDUCE, release))
        jobs[-1].wait_for_output("ok ranks=16 sum=136")
        assert lab.contexts("n0") == expected
    assert lab.contexts("n1") == 16
    release.touch()
    for job in jobs:
        assert said(job.wait(check=True)) == [
            "berth: n0: 8 ranks share 3 contexts, up to 3 on each."
        ]
    wait_until_clean(lab)


def test_without_berth_54_ranks_die_in_libpsm2(start_lab):
    lab = start_lab(cpus=54, contexts=[6, 20], plugin=None)
    job = lab.start("srun", *CROWDED, "--mpi=pmix", MPI_ALLREDUCE)
    job.wait_for_output("Calculation of subcontext count exceeded maximum supported", timeout=240)
    lab.cancel_jobs()
    assert job.wait().returncode != 0


def test_54_ranks_get_one_refusal_whose_advice_works(start_lab):
    lab = start_lab(cpus=54, contexts=[6, 20])
    ran = lab.new_path()
    refused = lab.run("srun", *CROWDED, "--mpi=pmix", "touch", ran, check=False)
    assert refused.returncode == NEVER
    assert said(refused) == [
        "berth: step 1.0 refused: n0 hfi1_0 needs 14 contexts for 54 ranks (max_share=4),"
        " and has 6.",
        "berth: try --ntasks-per-node=24 --exclusive, or --hfi-contexts=0 if the program does not"
        " use Omni-Path, or --exclude=n0. An admin can raise num_user_contexts.",
    ]

    batch = lab.sbatch(f"srun --mpi=pmix touch {ran}", *CROWDED, check=False)
    assert batch.returncode == NEVER
    assert batch.stdout.count("refused") == 1
    assert not ran.exists()

    advice = re.search("try (.*?), or", refused.stderr)[1].split()
    assert lab.run("srun", "-N2", *advice, "--mpi=pmix", "hostname").stdout.count("n0") == 24


def test_fifty_ranks_of_libberth_pass_on_uneven_nodes_and_leave_nothing(start_lab):
    lab = start_lab(nodes=3, cpus=20, contexts=[6, 20, 20])
    done = lab.command("exec", "srun", "--berth-pmi", "-N3", "-n50", BIN / "berth-hello")
    assert re.search("ok ranks=50 transports=.*psm2", done.stdout)
    wait_until_clean(lab)


def test_open_mpi_runs_across_nodes_on_berths_pmi(lab):
    done = lab.run("srun", "--berth-pmi", "-N2", "--ntasks-per-node=3", MPI_ALLREDUCE)
    assert "ok ranks=6 sum=21" in done.stdout

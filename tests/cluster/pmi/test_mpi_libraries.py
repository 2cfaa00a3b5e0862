"""Unmodified MPI libraries and programs, all under the same srun line."""

import re

import pytest
from support.hpcc import OVER_PSM2, assert_hpcc_passes
from support.lab import BIN
from support.pmi import MPIS, PMI2, SOURCES, SRUN, compile_with, mpi_client, server_release

CLIENTS = [*MPIS, "pmi2"]
LAYOUTS = ["block", "cyclic", "arbitrary", "multi-prog", "heterogeneous"]


def step(lab, layout, program):
    """The words of a step of 5 ranks on 3 nodes."""
    if layout == "arbitrary":
        return [*SRUN, "-n5", "-marbitrary", "-wn2,n0,n1,n2,n0", program]
    if layout == "multi-prog":
        programs = lab.write("programs", f"0,3 {program} hello\n1-2,4 {program} hello %t\n")
        return [*SRUN, "-N3", "-n5", "--multi-prog", programs]
    if layout == "heterogeneous":
        parts = [*SRUN, "-N1", "-n2", program, ":", "-N2", "-n3", program]
        return ["salloc", "-Q", "-N3", "-n9", "--ntasks-per-node=3", *parts]
    return [*SRUN, "-N3", "-n5", f"-m{layout}", program]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("client", CLIENTS)
def test_every_client_runs_as_one_job_in_every_layout(lab, client, layout):
    done = lab.run(*step(lab, layout, PMI2 if client == "pmi2" else mpi_client(client)))
    assert done.stdout.startswith("ok ranks=5")
    assert done.stdout.count("ok") == 1
    if client != "pmi2":
        assert " nodes=3 " in done.stdout
        assert done.stdout.endswith(f"apps={3 if layout == 'heterogeneous' else 0}\n")


def test_debians_mpich_finalizes_on_one_node_with_no_barrier_of_the_clients(lab):
    assert lab.run(*SRUN, "-N1", "-n3", mpi_client("mpich4")).stdout.startswith(
        "ok ranks=3 nodes=1"
    )


@pytest.mark.parametrize(("mpi", "client"), [("pmi2", "openmpi4"), ("pmix", "mpich4")])
def test_the_wrong_mpi_option_does_no_harm(lab, mpi, client):
    done = lab.run(*SRUN, f"--mpi={mpi}", "-N3", "-n4", mpi_client(client))
    assert done.stdout.startswith("ok ranks=4 nodes=3")


@pytest.mark.parametrize("layout", ["cyclic", "heterogeneous"])
@pytest.mark.parametrize("client", ["openmpi4", "openmpi5"])
def test_open_mpi_runs_without_the_map_that_large_steps_lack(lab, client, layout):
    done = lab.run(*step(lab, layout, mpi_client(client)), env={"BERTH_PMIX_MAP_RANKS": "0"})
    assert done.stdout.startswith("ok ranks=5 nodes=3 ")
    assert done.stdout.endswith(f"apps={3 if layout == 'heterogeneous' else 0}\n")


def test_the_sites_default_mpi_type_does_no_harm(start_lab):
    lab = start_lab(nodes=3, hfis=0, conf="MpiDefault=pmix")
    for client in ("openmpi4", "mpich4"):
        assert lab.run(*SRUN, "-N3", "-n4", mpi_client(client)).stdout.startswith("ok ranks=4 ")


def test_the_components_of_a_heterogeneous_job_are_one_world(lab):
    program = mpi_client("openmpi4")
    done = lab.run(*SRUN, "-N1", "-n1", program, ":", "-N2", "-n2", program)
    assert re.fullmatch(r"ok ranks=3 nodes=3 universe=3 apps=2\n", done.stdout)


def test_the_users_choice_of_mpichs_protocol_stands(lab):
    words = [*SRUN, "-N3", "-n3", "printenv", "MPIR_CVAR_PMI_VERSION"]
    assert lab.run(*words, env={"MPIR_CVAR_PMI_VERSION": "x"}).stdout.split() == ["x"] * 3


def test_a_pmix_client_built_without_munge_connects_with_no_warning(lab):
    done = lab.run(*SRUN, "-N3", "-n3", mpi_client("openmpi5"))
    assert done.stdout.startswith("ok ranks=3 ")
    assert done.stderr == ""


def test_a_session_makes_a_communicator_across_nodes(lab):
    assert lab.run(*SRUN, "-N3", "-n4", mpi_client("mpich5"), "session").stdout == "ok ranks=4\n"


def test_a_session_of_open_mpi_5_makes_a_communicator_across_nodes(lab, request):
    if server_release() < (5,):
        reason = "an OpenPMIx 5 client cannot read a 4.2.2 server's reply to a group's construction"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert lab.run(*SRUN, "-N3", "-n4", mpi_client("openmpi5"), "session").stdout == "ok ranks=4\n"


@pytest.mark.parametrize("mpi", ["openmpi4", "mpich4"])
def test_mpi_abort_ends_the_step_with_its_code(lab, mpi):
    done = lab.run(*SRUN, "-N3", "-n3", mpi_client(mpi), "abort", check=False)
    assert done.returncode == 42
    assert "berth: rank 2 on n2 aborted the step with code 42" in done.stderr


@pytest.mark.parametrize("mpi", ["openmpi4", "mpich4"])
def test_a_crashed_rank_ends_a_step_that_waits_for_it_inside_mpi(lab, mpi):
    done = lab.run(*SRUN, "-N3", "-n3", mpi_client(mpi), "crash", check=False)
    assert done.returncode != 0
    assert "ok" not in done.stdout


def test_the_survivors_of_a_death_shrink_the_world_with_ulfm(lab):
    program = compile_with("openmpi5", SOURCES / "ulfm_client.c")
    env = {"OMPI_MCA_mpi_ft_enable": "1", "BERTH_ON_RANK_DEATH": "continue"}
    assert lab.run(*SRUN, "-N3", "-n4", program, env=env, check=False).stdout == "ok ranks=3\n"


def test_openshmem_runs_as_one_job(lab):
    program = compile_with("openmpi5", SOURCES / "shmem_client.c", "-Wl,--no-as-needed", "-loshmem")
    assert lab.run(*SRUN, "-N3", "-n4", program).stdout == "ok ranks=4 sum=10\n"


def test_netpipe_finds_every_byte_intact_over_psm2(lab):
    words = ["NPopenmpi", "-i", "-n", "3", "-u", "1048576", "-o", lab.new_path()]
    done = lab.run(*SRUN, "-N2", "-n2", *words, env=OVER_PSM2)
    output = done.stdout + done.stderr
    assert "0: n0" in output and "1: n1" in output
    assert output.count("Integrity check passed") >= 30
    assert "failed" not in output


def test_hpcc_passes_over_psm2(lab):
    assert_hpcc_passes(lab, [*SRUN, "-N3", "-n3"], rows=1, columns=3)


def test_libberth_and_the_server_both_take_a_stall_time_with_a_fraction(lab):
    done = lab.run(*SRUN, "-N2", "-n2", BIN / "berth-hello", env={"BERTH_STALL_SECONDS": "600.5"})
    assert "ok ranks=2" in done.stdout
    assert "BERTH_STALL_SECONDS" not in done.stderr

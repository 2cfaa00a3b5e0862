"""Berth's PMI in site configurations that Slurm's own servers work in."""

import subprocess

import pytest
from support.lab import ALLREDUCE_SOURCE, MPI_ALLREDUCE, needs_root
from support.steps import said


def test_a_step_waits_for_a_node_whose_prolog_outlasts_the_vote(start_lab, shared_folder):
    release, prolog = shared_folder / "release", shared_folder / "prolog"
    wait = f"until [ $SLURMD_NODENAME = n0 ] || [ -e {release} ]; do /bin/sleep 0.1; done"
    prolog.write_text(f"#!/bin/sh\n{wait}\n")
    prolog.chmod(0o755)
    lab = start_lab(conf=f"Prolog={prolog}")
    plain = ("-N2", "-n2", MPI_ALLREDUCE)
    heterogeneous = ("-n1", "-wn0", MPI_ALLREDUCE, ":", "-n1", "-wn1", MPI_ALLREDUCE)
    job = ("salloc", "-Q", "-N2", "--ntasks-per-node=2")
    steps = [
        lab.start("srun", "--berth-pmi", *plain),
        lab.start(*job, "srun", "--berth-pmi", *heterogeneous),
    ]
    for step in steps:
        step.wait_for_output("waits for Slurm to start it on")
    release.touch()
    for step in steps:
        done = step.wait(check=True)
        assert ("ok ranks=2" in done.stdout, len(said(done))) == (True, 1)


def test_as_the_sites_default_it_serves_every_mpi_program_that_does_not_decline(start_lab):
    lab = start_lab(plugin="pmi=berth")
    for shape in (("-N1", "-n2"), ("-N2", "-n2")):
        done = lab.run("srun", *shape, MPI_ALLREDUCE)
        assert (done.stdout, done.stderr) == ("ok ranks=2 sum=3\n", "")
    show = ("sh", "-c", "echo ${PMI_SIZE-none}")
    four = ("srun", "-N2", "--ntasks-per-node=2")
    assert lab.run(*four, *show).stdout.split() == ["4"] * 4
    assert lab.run(*four, "--mpi=none", *show).stdout.split() == ["none"] * 4
    assert lab.run("srun", "-N2", "-n2", *show).stdout.split() == ["none"] * 2


@needs_root
def test_ranks_with_a_private_tmp_start_cleanly(start_lab):
    private = {"job_container.conf": "AutoBasePath=true\nBasePath=/run/containers\n"}
    conf = ["JobContainerType=job_container/tmpfs", "PrologFlags=Contain"]
    lab = start_lab(conf=conf, files=private)
    step = ("srun", "--berth-pmi", "--chdir=/", "-N2", "-n4")
    done = lab.run(*step, MPI_ALLREDUCE)
    assert ("ok ranks=4" in done.stdout, done.stderr) == (True, "")
    # Its /tmp has the server's folder, and not the lab's.
    lab.run(*step, "sh", "-c", f"ls -d /tmp/berth-$SLURM_JOB_ID.* && ! test -e {lab.folder}")


def test_a_step_on_a_terminal_gets_the_pmi_that_it_asks_for(lab):
    terminal = lab.write("terminal", "#!/usr/bin/python3\nimport pty, sys\npty.spawn(sys.argv[1:])")
    step = ("srun", "--berth-pmi", "--pty", "-N2", "-n4", "bash", "-c", MPI_ALLREDUCE)
    assert "ok ranks=4 sum=10" in lab.run(terminal, *step).stdout


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_an_mpi_program_with_no_pmi_at_all_is_told_of_berths(lab, mpi):
    program = lab.folder / f"hello-{mpi}"
    subprocess.run([f"mpicc.{mpi}", ALLREDUCE_SOURCE, "-o", program], check=True)
    env = {"PATH": f"{lab.folder}:/usr/bin:/bin"}
    (line,) = said(lab.run("srun", "-n2", "--mpi=none", program.name, env=env, check=False))
    assert f"{program.name} is an MPI program" in line and "srun --berth-pmi" in line
    for quiet in (("-n1", program), ("-n2", "--berth=off", program), ("-n2", "hostname")):
        assert said(lab.run("srun", *quiet, check=False)) == []

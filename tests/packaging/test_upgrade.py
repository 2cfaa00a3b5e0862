"""An upgrade from each release to today's code, under running jobs, as rollout.md has it."""

import io
import os
import re
import shutil
import subprocess
import tarfile
from types import SimpleNamespace

import pytest
from support.lab import BUILD, MPI_ALLREDUCE, OPEN_ENDPOINTS, ROOT, make_shared_folder, wait_until
from support.pmi import PMIX, SRUN, all_ok, mpi_client, results
from support.steps import BUSY, NEVER, Holder, allocate, granted, status, wait_until_clean

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1800)]  # The first test waits for the build.

FIRST_RELEASE = "6964705"
# Each with the targets that it installs beside those that all have.
RELEASES = {FIRST_RELEASE: [], "480e96c": ["berth_opx_hook"]}
TWO_BY_TWO = ("salloc", "-Q", "-N2", "--ntasks-per-node=2")
SIX_ON_FOUR = ("--overlap", "-n6", "--hfi-contexts=4")


def install(build, prefix):
    words = ["cmake", "--install", build, "--component", "plugin", "--prefix", prefix]
    subprocess.run(words, check=True)


@pytest.fixture(scope="module", params=list(RELEASES))
def commit(request):
    return request.param


@pytest.fixture(scope="module")
def released(commit):
    """The build folder of that commit, which is kept beside today's."""
    home = BUILD / f"released-{commit}"
    source, build = home / "source", home / "build"
    if not source.exists():
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        assert archive.returncode == 0, f"this needs the history: {archive.stderr.decode()}"
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(home / "unpacking")
        (home / "unpacking").rename(source)
    settings = ["-DBERTH_TESTS=OFF", "-DBERTH_LAB=OFF", "-DCMAKE_BUILD_TYPE=None"]
    subprocess.run(["cmake", "-GNinja", "-S", source, "-B", build, *settings], check=True)
    targets = ["spank_berth", "berth_command", "docs/all", *RELEASES[commit]]
    subprocess.run(["ninja", "-C", build, f"-j{os.cpu_count()}", *targets], check=True)
    return build


@pytest.fixture
def site(released, start_lab):
    """A lab that runs the released Berth until `upgrade()` is called."""
    prefix = make_shared_folder()
    install(released, prefix)
    log = prefix / "decisions.log"
    lab = start_lab(cpus=16, contexts=[6, 20], prefix=prefix, plugin=f"log={log}")

    def upgrade():
        install(BUILD, prefix)
        keepers = lab.on("n0", "pgrep", "-x", "berth-keeper", check=False).stdout.split()
        for pid in keepers:
            program = lab.on("n0", "readlink", f"/proc/{pid}/exe", check=False).stdout
            assert not program or program.endswith(" (deleted)\n")

    yield SimpleNamespace(lab=lab, upgrade=upgrade)
    lab.cancel_jobs()
    wait_until_clean(lab)
    lab.on("n1", "berth", "doctor")
    shutil.rmtree(prefix)


def test_old_and_new_steps_of_a_job_take_turns_on_one_grant(site):
    lab = site.lab
    job = allocate(lab, "-w", "n0", "--exclusive")
    holder = Holder(lab, *job, *SIX_ON_FOUR, ranks=6)
    release = lab.new_path()
    old_waiter = lab.start(*job, *SIX_ON_FOUR, OPEN_ENDPOINTS, f"--hold={release}")
    wait_until(lambda: status(lab, "n0")["waiters"])
    site.upgrade()

    assert (granted(lab, "n0"), len(status(lab, "n0")["waiters"])) == (4, 1)
    refused = lab.run(*job, *SIX_ON_FOUR, "--berth-wait=0", "true", check=False)
    assert refused.returncode == BUSY
    holder.release()
    old_waiter.wait_for_output("ok endpoints=1", 6)
    assert lab.contexts("n0") == 4

    new_waiter = lab.start(*job, *SIX_ON_FOUR, OPEN_ENDPOINTS)
    wait_until(lambda: status(lab, "n0")["waiters"])
    release.touch()
    old_waiter.wait(check=True)
    assert new_waiter.wait(check=True).stdout.count("ok endpoints=1") == 6


@pytest.mark.parametrize("commit", [FIRST_RELEASE], indirect=True)
def test_an_old_waiter_honours_a_new_steps_grant(site):
    """Only a waiter of the first release has no place in the queue, and can be overtaken."""
    lab = site.lab
    job = allocate(lab, "-w", "n0", "--exclusive")
    old_holder = Holder(lab, *job, "--overlap", "-n3", "--hfi-contexts=3", ranks=3)
    old_waiter = lab.start(*job, "--overlap", "-n6", "--hfi-contexts=6", OPEN_ENDPOINTS)
    wait_until(lambda: status(lab, "n0")["waiters"])
    site.upgrade()

    # It opens nothing, so the old keeper can learn of its grant only from the ledger.
    release = lab.new_path()
    stay = f"echo up; until [ -e {release} ]; do sleep 0.1; done"
    new_holder = lab.start(*job, "--overlap", "-n1", "--hfi-contexts=1", "sh", "-c", stay)
    new_holder.wait_for_output("up")
    old_holder.release()
    wait_until(lambda: granted(lab, "n0") != 4)
    assert granted(lab, "n0") == 1
    assert old_waiter.running()
    release.touch()
    new_holder.wait(check=True)
    assert old_waiter.wait(check=True).stdout.count("ok endpoints=1") == 6


@pytest.mark.parametrize("commit", list(RELEASES)[1:], indirect=True)
def test_an_old_waiter_keeps_its_place_ahead_of_a_new_step(site):
    lab = site.lab
    job = allocate(lab, "-w", "n0", "--exclusive")
    old_holder = Holder(lab, *job, "--overlap", "-n3", "--hfi-contexts=3", ranks=3)
    release = lab.new_path()
    old_waiter = lab.start(
        *job, "--overlap", "-n6", "--hfi-contexts=6", OPEN_ENDPOINTS, f"--hold={release}"
    )
    wait_until(lambda: status(lab, "n0")["waiters"])
    site.upgrade()

    new_waiter = lab.start(*job, "--overlap", "-n1", "--hfi-contexts=1", "true")
    wait_until(lambda: len(status(lab, "n0")["waiters"]) == 2)
    old_holder.release()
    old_waiter.wait_for_output("ok endpoints=1", 6)
    assert granted(lab, "n0") == 6
    assert new_waiter.running()
    release.touch()
    old_waiter.wait(check=True)
    new_waiter.wait(check=True)


def test_an_old_mpirun_and_a_new_job_share_a_node(site):
    lab = site.lab
    release, half = lab.new_path(), ("-N2", "--ntasks-per-node=8")
    script = f"mpirun {MPI_ALLREDUCE} {release} && srun --mpi=pmix {MPI_ALLREDUCE}"
    old = lab.submit(script, *half)
    old.wait_for_output("ok ranks=16")
    assert lab.contexts("n0") == 3
    site.upgrade()

    new = lab.start("srun", *half, "--mpi=pmix", MPI_ALLREDUCE, release)
    new.wait_for_output("ok ranks=16")
    assert lab.contexts("n0") == 6
    release.touch()
    new.wait(check=True)
    assert old.wait(check=True).stdout.count("ok ranks=16") == 2


@pytest.mark.parametrize("connects", ["before", "after"])
def test_an_old_step_goes_on_using_pmi(site, connects):
    lab = site.lab
    go = lab.new_path()
    start = ["init", f"await:{go}"] if connects == "before" else [f"await:{go}", "init"]
    client = [PMIX, "sleep:0", *start, "put:k:100", "collect", "check:k:100"]
    step = lab.start(*SRUN, "-N2", "--ntasks-per-node=2", *client)
    step.wait_for_output("init size=4" if connects == "before" else "sleep ok", 4)
    site.upgrade()
    go.touch()
    done = step.wait(check=True)
    all_ok(done, 4)
    assert len(results(done.stdout, "check")) == 4


def test_an_old_step_spawns_a_new_one(site):
    lab = site.lab
    go = lab.new_path()
    child = lab.write("child", f"#!/bin/sh\nexec {PMIX} init get:pmix.parent:job\n")
    parent = [*SRUN, "-N1", "-n1", "-wn0", PMIX, "init", f"await:{go}", f"spawn:2:n1:{child}"]
    step = lab.start(*TWO_BY_TWO, *parent)
    step.wait_for_output("init size=1")
    site.upgrade()
    go.touch()
    done = step.wait(check=True)
    assert done.stdout.count("init size=2") == 2
    assert "failed" not in done.stdout


@pytest.mark.parametrize("mpi", ["openmpi4", "mpich5"])
def test_an_old_step_spawns_mpi_ranks_and_talks_to_them(site, mpi):
    lab = site.lab
    go = lab.new_path()
    script = f"echo old; until [ -e {go} ]; do sleep 0.1; done; exec {mpi_client(mpi)} spawn n1 2"
    parent = [*SRUN, "-N1", "-n2", "-wn0", "sh", "-c", script]
    step = lab.start(*TWO_BY_TWO, *parent, env={"OMPI_MCA_pml": "ob1"})
    step.wait_for_output("old\n", 2)
    site.upgrade()
    go.touch()
    done = step.wait(check=True)
    assert "parent ranks=2 others=2\n" in done.stdout
    assert "children ranks=2 others=2\n" in done.stdout


@pytest.mark.parametrize("caller", ["old", "new"])
def test_an_old_and_a_new_step_read_each_others_data(site, commit, caller):
    lab = site.lab
    job = allocate(lab, "-N2", "--ntasks-per-node=2")
    go = {"old": lab.new_path(), "new": lab.new_path()}

    def start(own, other, node, *more):
        meet = [f"await:{go[own]}", f"0@publish:{own}:self", f"connect:{other}"]
        reads = ["get:berth.job_key:1", "0@get:pmix.cpuset:1", "check:k:300:0,1"]
        client = [PMIX, "init", "put:k:300", *meet, *reads, *more, "disconnect"]
        step = lab.start(*job, "--berth-pmi", "--overlap", "-N1", "-n2", f"-w{node}", *client)
        step.wait_for_output("put ok", 2)
        return step

    steps = {"old": start("old", "new", "n0")}
    site.upgrade()
    steps["new"] = start("new", "old", "n1", "0@signal:pmix.jctrl.resume:all")
    called = "new" if caller == "old" else "old"
    go[called].touch()
    steps[called].wait_for_output("publish ok")
    go[caller].touch()
    for step in steps.values():
        output = step.wait(check=True).stdout
        assert results(output, "check") == results(output, "disconnect") == {0: "ok", 1: "ok"}
        assert len(re.findall(r"get [0-9a-f]{32}\n", output)) == 2, output
        assert "0 get hwloc:" in output
    signalled = "failed UNREACHABLE" if commit == FIRST_RELEASE else "ok"
    assert results(steps["new"].stdout, "signal") == {0: signalled}


def test_an_old_refusal_is_explained(site):
    lab = site.lab
    refused = lab.run("srun", "-w", "n0", "-n16", "--hfi-contexts=7", "true", check=False)
    assert refused.returncode == NEVER
    site.upgrade()
    assert "needs 7 contexts for 16 ranks" in lab.on("n0", "berth", "explain", "1.0").stdout

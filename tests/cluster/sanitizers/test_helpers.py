"""The keeper, the agent and the hub under ASan and UBSan.

The hub is part of the plugin, so srun loads a sanitized plugin, with the sanitizers' runtime before
it. slurmd and slurmstepd have no such runtime, and load the plain one.
"""

import shlex
import shutil
import subprocess

import pytest
from support.builds import build
from support.lab import BIN, BUILD, MPI_ALLREDUCE, OPEN_ENDPOINTS, make_shared_folder, wait_until
from support.pmi import PMI2, PMIX, SRUN, WIRE, all_ok, results
from support.steps import BUSY, NEVER, Holder, allocate, decisions, status, wait_until_clean

pytestmark = [pytest.mark.extra, pytest.mark.timeout(1200)]  # The first test waits for the build.

PLUGIN = "lib/spank_berth.so"
# {helper: whether leaks count}. LeakSanitizer must trace its process, which the agent forbids.
HELPERS = {"berth-keeper": True, "berth-agent": False, "berth-probe": False}
SIX = (*SRUN, "-N3", "-n6", "--ntasks-per-node=2")
JOB = ("salloc", "-Q", "-N3", "-n9", "--ntasks-per-node=3")
INIT = "cmd=init pmi_version=1 pmi_subversion=1"


class Sanitized:
    """An installation for the lab, whose programs write their reports into one folder."""

    def __init__(self):
        self.build = build("asan", "spank_berth")
        self.prefix = make_shared_folder()
        self._reports = self.prefix / "reports"
        self._reports.mkdir()
        self._reports.chmod(0o777)
        shutil.copytree(BUILD / "lib", self.prefix / "lib", symlinks=True)
        shutil.copytree(BIN, self.prefix / "bin")
        shutil.copytree(self.build / "bin", self.prefix / "sanitized")
        # The helpers start with a clean environment, and find each other beside their argv[0].
        for name, leaks in HELPERS.items():
            options = shlex.quote(self.options(name, leaks))
            program = shlex.quote(str(self.prefix / "sanitized" / name))
            script = f'#!/bin/bash\nASAN_OPTIONS={options} exec -a "$0" {program} "$@"\n'
            (self.prefix / "bin" / name).write_text(script)

    def options(self, name, leaks=False):
        """UBSan shares ASan's runtime, and so its log."""
        return f"log_path={self._reports / name}:detect_leaks={leaks:d}:handle_abort=1"

    def reports(self):
        return {file.name: file.read_text(errors="replace") for file in self._reports.iterdir()}

    def take_reports(self):
        found = self.reports()
        for name in found:
            (self._reports / name).unlink()
        return found


@pytest.fixture(scope="module")
def sanitized():
    installed = Sanitized()
    yield installed
    shutil.rmtree(installed.prefix)


@pytest.fixture(scope="module")
def sanitized_lab(sanitized, start_module_lab):
    lab = start_module_lab(
        nodes=3,
        cpus=8,
        contexts=[6, 20],
        prefix=sanitized.prefix,
        plugin="on_fault=closed mode@strict=enforce mode@watch=observe metrics=/run/berth.prom",
        conf=["PartitionName=strict Nodes=ALL", "PartitionName=watch Nodes=ALL"],
    )
    # The head has its own mounts and its own ld.so.preload. LD_PRELOAD would reach the tasks.
    ask = ["clang++", "-print-file-name=libclang_rt.asan-x86_64.so"]
    runtime = subprocess.run(ask, check=True, capture_output=True, text=True).stdout
    lab.environment["ASAN_OPTIONS"] = sanitized.options("srun")
    lab.on("head", "mount", "--bind", sanitized.build / PLUGIN, sanitized.prefix / PLUGIN)
    lab.on("head", "tee", "/etc/ld.so.preload", input=runtime)
    return lab


@pytest.fixture
def lab(sanitized, sanitized_lab):
    """Fails its test on any report, once every helper has ended."""
    yield sanitized_lab
    sanitized_lab.cancel_jobs()
    wait_until_clean(sanitized_lab)
    reports = sanitized.take_reports()
    assert not reports, "\n".join(f"{name}:\n{text}" for name, text in reports.items())


@pytest.mark.parametrize(
    ("node", "name"), [("n1", "berth-keeper"), ("n1", "berth-agent"), ("head", "srun")]
)
def test_a_crash_of_each_would_be_reported(lab, sanitized, node, name):
    step = lab.start(*SIX, PMIX, "init", "await:/never")
    step.wait_for_output("init size=6", 6)
    # pgrep hangs where ASan's runtime is preloaded.
    files = lab.on(node, "sh", "-c", 'grep -lsx "$0" /proc/[0-9]*/comm', name, check=False).stdout
    oldest = min(int(file.split("/")[2]) for file in files.split())
    lab.on(node, "sh", "-c", f"kill -SEGV {oldest}")
    wait_until(lambda: "ABORTING" in "".join(sanitized.reports().values()), "a whole report")
    ((file, text),) = sanitized.take_reports().items()
    assert file.startswith(f"{name}.")
    assert "AddressSanitizer: SEGV" in text


def on_two_whole_nodes(lab):
    return (*allocate(lab, "-N2", "-w", "n[0-1]", "--exclusive"), "--overlap", "-n12", "-mcyclic")


def refuse_cancel_and_serve_waiters(lab, step, refused_program):
    holder = Holder(lab, *step, ranks=12)
    assert lab.run(*step, "--berth-wait=0", refused_program, check=False).returncode == BUSY
    cancelled, waiter = (lab.start(*step, OPEN_ENDPOINTS) for _ in range(2))
    wait_until(lambda: len(status(lab, "n0")["waiters"]) == 2)
    cancelled.process.terminate()
    assert cancelled.wait().returncode != 0
    holder.release()
    assert waiter.wait(check=True).stdout.count("ok endpoints=1") == 12


def test_grants_refusals_and_waits(lab):
    step = on_two_whole_nodes(lab)
    assert lab.run(*step, "--hfi-contexts=7", "true", check=False).returncode == NEVER
    refuse_cancel_and_serve_waiters(lab, (*step, "--hfi-contexts=6", "--berth=verbose"), "true")


def test_a_batch_job_with_mpirun(lab):
    done = lab.sbatch(f"mpirun {MPI_ALLREDUCE}", "-N2", "--ntasks-per-node=2")
    assert "ok ranks=4" in done.stdout


def test_claims_that_wait_and_that_are_refused(lab):
    refuse_cancel_and_serve_waiters(lab, on_two_whole_nodes(lab), OPEN_ENDPOINTS)


def test_the_gate_and_observe(lab):
    unhooked = ("env", "-u", "LD_LIBRARY_PATH", "PSM2_SHAREDCONTEXTS=0")
    greedy = ("-w", "n0", "-n4", *unhooked, OPEN_ENDPOINTS)
    release = lab.new_path()
    step = lab.start("srun", "-p", "strict", *greedy, f"--hold={release}")
    step.wait_for_output("endpoints=", 4)
    release.touch()
    assert "refused a context" in step.wait().stderr
    lab.run("srun", "-p", "watch", "-w", "n0", "-n8", "--hfi-contexts=7", "true")
    wait_until(lambda: any(decision["mode"] == "observe" for decision in decisions(lab)))


def test_each_protocol_exchanges(lab):
    big = 1 << 20
    data = [f"put:a:{big}", "collect", f"check:a:{big}", "put:b:9", "expect:b:9", "group:g:all"]
    names = ["0@publish:k:7", "4@lookup:k:100", "get:berth.job_key"]
    events = ["listen:-5000", "fence", "0@notify:-5000", "3@event", "fence"]
    all_ok(lab.run(*SIX, PMIX, "init", *data, *names, *events), 6)
    assert lab.run(*SIX, PMI2).stdout.startswith("ok ranks=6")
    done = lab.run(*SIX, *WIRE, INIT, "cmd=barrier_in", "cmd=finalize")
    assert done.stdout.count("cmd=barrier_out") == 6
    assert "ok ranks=6" in lab.run(*SIX, MPI_ALLREDUCE).stdout


def test_spawns_that_work_and_that_fail(lab):
    child = lab.write("child", f"#!/bin/sh\nexec {PMIX} init fence\n")
    spawns = [f"0@spawn:2:n1:{child}", "1@spawn:40::true", "fence"]
    done = lab.run(*JOB, *SRUN, "-N1", "-n2", "-wn0", PMIX, "init", *spawns)
    spawned = results(done.stdout, "spawn")
    assert not spawned[0].startswith("failed")
    assert spawned[1].startswith("failed")


def test_the_keeper_hears_of_an_mpi_that_takes_the_provider_and_of_one_that_does_not(lab):
    step = ("srun", "--berth-fabric", "-N2", "-n2", "--exclusive")
    assert lab.run(*step, MPI_ALLREDUCE).stdout == "ok ranks=2 sum=3\n"
    failed = lab.run(*step, "env", "FI_PROVIDER=missing", MPI_ALLREDUCE, check=False)
    assert "FI_PROVIDER=missing was set" in failed.stderr


def test_a_stall_is_reported(lab):
    late = lab.new_path()
    step = lab.start(*SIX, PMIX, f"5@await:{late}", "init", "fence", env={"BERTH_STALL_SECONDS": 1})
    step.wait_for_output("rank 5 on n2: never connected")
    late.touch()
    step.wait(check=True)


@pytest.mark.parametrize(
    ("client", "said"),
    [
        ((PMIX, "init", "fence", "3@die", "fence"), "rank 3 on n1"),
        ((PMIX, "init", "fence", "4@abort:7:no cheese", "fence"), "aborted the step with code 7"),
        ((PMIX, "init", "fence", "2@garble", "await:/never"), "malformed PMIx message"),
        ((*WIRE, INIT, "2@nonsense", "cmd=barrier_in"), "malformed PMI message"),
    ],
    ids=["death", "abort", "bad PMIx message", "bad PMI-1 message"],
)
def test_a_step_that_fails(lab, client, said):
    done = lab.run(*SIX, *client, check=False)
    assert done.returncode != 0
    assert said in done.stderr

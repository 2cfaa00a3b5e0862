"""Driving a lab from a test. The fixtures are in tests/conftest.py:

    start_lab           starts labs that end with the test
    start_module_lab    the same, for a module-scoped fixture
    shared_folder       a folder that every lab user can write, for files that `up` must know

Both factories take the arguments of `Lab`. At tear-down they assert that no node is drained.

    from support.lab import MPI_ALLREDUCE, wait_until

    @pytest.fixture(scope="module")
    def lab(start_module_lab):
        return start_module_lab(nodes=2, cpus=16, contexts=[6, 20], plugin="keep_free=1")

    def test_a_job_gives_its_contexts_back(lab):
        release = lab.new_path()
        job = lab.start("srun", "-N2", "-n4", "--mpi=pmix", MPI_ALLREDUCE, release)
        job.wait_for_output("ok ranks=4 sum=10")
        assert lab.contexts("n0") == 2
        release.touch()
        assert job.wait().returncode == 0
        wait_until(lambda: lab.contexts("n0") == 0)

Commands are lists of words, never shell text. They run in `lab.folder`, which is at the same
path on every node and outside the lab. `run`, `on` and `sbatch` assert success unless given
`check=False`. The logs of a lab are shown when a test fails. Each node has its own processes,
/run and /dev/shm, so a task's process id means something only to `lab.on(its node, ...)`.

OPEN_ENDPOINTS and MPI_ALLREDUCE are described at the top of their sources, in
tests/programs/lab/ and contrib/lab/.
"""

import itertools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from support.forked_lab import in_place_of_exec

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BERTH_BUILD") or ROOT / "build").resolve()
BIN = BUILD / "bin"
TEST_BIN = BUILD / "tests/bin"
LAB = ROOT / "contrib/lab/lab"
OPEN_ENDPOINTS = TEST_BIN / "open_endpoints"
MPI_ALLREDUCE = TEST_BIN / "mpi_allreduce"
ALLREDUCE_SOURCE = ROOT / "contrib/lab/mpi_allreduce.c"

DEADLINE = 120

# For Open MPI 4 and 5, whose mpirun finds fewer cores than a lab's nodes claim.
UNBOUND = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}

# In a step of fewer nodes than TreeWidth, the tree that Slurm's PMIx uses for a fence without data
# waits for no other node, and Open MPI 5 then crashes now and then in MPI_Init. So labs use the
# ring, and a test of what Berth does about that fault asks for the default.
SOUND_FENCE = {"SLURM_PMIX_FENCE": "ring"}
SLURMS_DEFAULT_FENCE = dict.fromkeys(SOUND_FENCE)

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root's lab has distinct users")


def wait_until(condition, what=None, timeout=DEADLINE):
    """Returns the first true value of `condition()`. `what` is text, or a function giving it."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            what = what() if callable(what) else what or "a condition"
            pytest.fail(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value


def make_shared_folder():
    # pytest's own folders are closed to other users.
    folder = Path(tempfile.mkdtemp(prefix="berth-test-"))
    folder.chmod(0o777)
    return folder


def _read(path):
    return path.read_text(errors="replace") if path.exists() else ""


def _checked(done, check):
    assert not check or done.returncode == 0, (
        f"{done.args} exited {done.returncode}\n{done.stdout}{done.stderr}"
    )
    return done


class Background:
    """A command that is still running. `stdout` and `stderr` are what it has written so far."""

    def __init__(self, words, stem, **options):
        self._out, self._err = stem.with_suffix(".stdout"), stem.with_suffix(".stderr")
        with self._out.open("ab") as out, self._err.open("ab") as err:
            self.process = subprocess.Popen(words, stdout=out, stderr=err, **options)

    @property
    def stdout(self):
        return _read(self._out)

    @property
    def stderr(self):
        return _read(self._err)

    def running(self):
        return self.process.poll() is None

    def signal(self, number):
        """SIGKILL ends the command, and INT, TERM, HUP, QUIT, USR1 and USR2 are passed to it."""
        self.process.send_signal(number)

    def wait_for_output(self, text, count=1, timeout=DEADLINE):
        """Until stdout and stderr hold `text` that many times. Fails if the command ends first."""

        def state():
            return f"{count} of {text!r} from {self.process.args}:\n{self.stdout}{self.stderr}"

        def seen():
            running = self.running()
            found = (self.stdout + self.stderr).count(text) >= count
            assert found or running, f"exit {self.process.returncode} before {state()}"
            return found

        wait_until(seen, state, timeout)

    def wait(self, timeout=DEADLINE, check=False):
        """Returns a subprocess.CompletedProcess."""
        try:
            code = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.terminate()
            pytest.fail(f"{self.process.args} ran for {timeout} s:\n{self.stdout}{self.stderr}")
        done = subprocess.CompletedProcess(self.process.args, code, self.stdout, self.stderr)
        return _checked(done, check)


class BatchJob:
    """A submitted job. `output` is its stdout and stderr so far."""

    def __init__(self, lab, job_id, path):
        self._lab, self.id, self._path = lab, job_id, path

    @property
    def output(self):
        return _read(self._path)

    def _records(self):
        lines = self._lab.run("scontrol", "--oneliner", "show", "job", self.id).stdout.splitlines()
        return [dict(word.partition("=")[::2] for word in line.split()) for line in lines if line]

    def state(self):
        """Such as PENDING, RUNNING or COMPLETED."""
        return self._records()[0]["JobState"]

    def wait_for_output(self, text, count=1, timeout=DEADLINE):
        wait_until(
            lambda: self.output.count(text) >= count,
            lambda: f"{count} of {text!r} from job {self.id}:\n{self.output}",
            timeout,
        )

    def wait(self, timeout=DEADLINE, check=False):
        """Waits for every part of the job. The CompletedProcess has all output as `stdout`."""

        def ended():
            records = self._records()
            active = {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED"}
            return all(record["JobState"] not in active for record in records) and records

        records = wait_until(ended, lambda: f"the end of job {self.id}:\n{self.output}", timeout)
        ends = [[*map(int, record["ExitCode"].split(":"))] for record in records]
        code = max(128 + signal if signal else status for status, signal in ends)
        return _checked(subprocess.CompletedProcess(f"job {self.id}", code, self.output, ""), check)


class Lab:
    """One lab. `cpus`, `contexts` and `hfis` are a number, or a list whose last value repeats.

    plugin          Berth's keys, as "mode=enforce wait=0". None runs Slurm without Berth.
    no_plugin_on    nodes that lack the plugin
    conf            lines for slurm.conf. The lab has a partition `debug` and a GRES `hfi`.
    files           {name: text} for /etc/slurm, such as job_submit.lua
    prefix          an installed Berth, in place of the build
    slurm           the prefix of a Slurm, in place of LAB_SLURM's or the machine's own
    """

    def __init__(
        self,
        nodes=2,
        cpus=16,
        contexts=16,
        hfis=1,
        plugin="",
        no_plugin_on=(),
        conf=(),
        files=None,
        prefix=None,
        slurm=None,
    ):
        self.nodes = [f"n{number}" for number in range(nodes)]
        self.folder = make_shared_folder()
        self.may_drain = False  # Set by a test that drains a node on purpose.
        self._numbers = itertools.count()
        self._started = []
        outer = ("SLURM_", "SBATCH_", "SALLOC_", "SRUN_")
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(outer)}
        self.environment |= {"LAB_DIR": str(self.folder / "lab"), "BERTH_BUILD": str(BUILD)}
        self.environment |= SOUND_FENCE

        words = [f"--nodes={nodes}", f"--owner={os.getpid()}"]
        for name, value in {"cpus": cpus, "contexts": contexts, "hfis": hfis}.items():
            values = value if isinstance(value, list | tuple) else [value]
            words.append(f"--{name}={','.join(map(str, values))}")
        words.append("--no-plugin" if plugin is None else f"--plugin={plugin}")
        words += [f"--no-plugin-on={node}" for node in no_plugin_on]
        words += [f"--conf={line}" for line in ([conf] if isinstance(conf, str) else conf)]
        words += [f"--conf-file={self.write(name, text)}" for name, text in (files or {}).items()]
        words += [f"--prefix={prefix}"] if prefix else []
        words += [f"--slurm={slurm}"] if slurm else []
        try:
            self.command("up", *words)
        except BaseException:
            shutil.rmtree(self.folder)
            raise

    def new_path(self, suffix=""):
        """A path in `folder` that does not exist yet."""
        return self.folder / f"file-{next(self._numbers)}{suffix}"

    def write(self, name, text):
        """Makes a file in `folder` that every user can read and run."""
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o755)
        return path

    def _spawn(self, words, env=None, cwd=None, input="", forked=False):
        stem = self.new_path()
        stem.write_text(input)
        words = [str(word) for word in words]
        variables = {**self.environment, **(env or {})}
        variables = {name: str(value) for name, value in variables.items() if value is not None}
        with stem.open() as stdin:
            started = Background(
                [str(LAB), *words],
                stem,
                stdin=stdin,
                cwd=cwd or self.folder,
                env=variables,
                preexec_fn=in_place_of_exec(words, variables) if forked else None,
            )
        self._started.append(started)
        return started

    def command(self, *words, check=True, timeout=DEADLINE, **options):
        """Runs `lab WORDS`, such as ("port", "n0", "hfi1_0", "down") or ("restart", "n0")."""
        return self._spawn(words, **options).wait(timeout, check)

    def run(self, *command, user=1, **options):
        """Runs a command on the head as user 1 or 2, and returns a CompletedProcess with text.

        Options: check, timeout, cwd, input, and env, which adds variables (None removes one).
        """
        return self.command("exec", f"--user={user}", *command, forked=True, **options)

    def on(self, node, *command, **options):
        """Like `run`, but as root on a node, or on "head" (where scontrol may change things)."""
        return self.command("on", node, *command, forked=True, **options)

    def start(self, *command, user=1, node=None, **options):
        """Like `run`, or like `on` when given a node, but returns a Background at once."""
        where = ["on", node] if node else ["exec", f"--user={user}"]
        return self._spawn([*where, *command], forked=True, **options)

    def submit(self, script, *arguments, **options):
        """Submits shell text with sbatch's `arguments`, and returns a BatchJob."""
        output = self.new_path(".out")
        text = script if script.startswith("#!") else f"#!/bin/bash\n{script}\n"
        words = ["sbatch", "--parsable", f"--output={output}", "--open-mode=append", *arguments]
        return BatchJob(self, self.run(*words, input=text, **options).stdout.strip(), output)

    def sbatch(self, script, *arguments, check=True, timeout=DEADLINE, **options):
        """Submits a job and waits for it."""
        return self.submit(script, *arguments, **options).wait(timeout, check)

    def endless_input(self):
        """A shell's redirection to a stdin that never ends, for a launcher of a brief command.

        Hydra's mpiexec dies of SIGPIPE if it passes on the end after its ranks have exited.
        """
        pipe = self.new_path()
        os.mkfifo(pipe)
        pipe.chmod(0o666)
        return f"0<>{pipe}"

    def contexts(self, node):
        """How many contexts the emulated driver has handed out on the node."""
        return sum(self.contexts_by_hfi(node))

    def contexts_by_hfi(self, node):
        counts = self.command("contexts", "--each", node, forked=True).stdout
        return [int(word) for word in counts.split()]

    def log(self, name):
        """The log of a node's slurmd, or of "slurmctld", "munged", "driver" or "syslog"."""
        return self.command("log", name).stdout

    def drained(self):
        """{node: reason} for the nodes that are drained, draining or down."""
        listing = self.run("sinfo", "-h", "-a", "-N", "-t", "drain,down,fail", "-o", "%N %E").stdout
        return dict(line.split(" ", 1) for line in listing.splitlines())

    def cancel_jobs(self):
        """Ends every job and waits until the nodes are free."""
        if jobs := self.run("squeue", "-h", "-a", "-o", "%A").stdout.split():
            self.on("head", "scancel", *jobs, check=False)
            wait_until(lambda: not self.run("squeue", "-h", "-a").stdout, "an empty queue")

    def down(self):
        """Ends the lab, and asserts that no node was drained. A second call does nothing."""
        if not self.folder.exists():
            return
        try:
            drained = {} if self.may_drain else self.drained()
        finally:
            self.command("down")
            for started in self._started:
                started.process.wait(DEADLINE)
            shutil.rmtree(self.folder)
        assert not drained, f"nodes were drained: {drained}"

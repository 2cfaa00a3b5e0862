"""Driving one boot of contrib/lab/guest from many tests.

    @pytest.fixture(scope="module")
    def guest():
        with Guest("--loss=5") as booted:
            yield booted

    def test_the_device_is_there(guest):
        assert "rxe0" in guest.run("rdma", "link").stdout

Commands are lists of words. They run as root, or with `user=True` as the user "lab", in
`guest.folder`, which the host sees too. `run` asserts success unless given `check=False`.
"""

import itertools
import os
import re
import shlex
import shutil
import subprocess
from collections import Counter

from support.lab import BIN, BUILD, ROOT, Background, make_shared_folder, wait_until

GUEST = ROOT / "contrib/lab/guest"

# Seconds. Emulation is slow, and only a failing test waits this long.
TIMEOUT = 600

# Runs each script whose name it reads, in the background.
SERVER = """while read -r stem; do
    { (source $stem.sh) </dev/null >$stem.stdout 2>$stem.stderr; echo $? >$stem.status; } &
done"""


class _Remote:
    """What Background needs of a subprocess.Popen, for a command in the guest."""

    def __init__(self, guest, words, stem):
        self._guest, self._status = guest, stem.with_suffix(".status")
        self.args, self.returncode = words, None

    def poll(self):
        self._guest.assert_running()
        if self._status.exists() and (text := self._status.read_text()).endswith("\n"):
            self.returncode = int(text)
        return self.returncode

    def wait(self, _timeout):
        wait_until(lambda: self.poll() is not None, f"the end of {self.args}", self._guest.timeout)
        return self.returncode


class GuestCommand(Background):
    def __init__(self, guest, words, stem):
        self._out, self._err = stem.with_suffix(".stdout"), stem.with_suffix(".stderr")
        self._timeout = guest.timeout
        self.process = _Remote(guest, words, stem)

    def wait_for_output(self, text, count=1):
        super().wait_for_output(text, count, self._timeout)


class Guest:
    def __init__(self, *options, timeout=TIMEOUT):
        self.folder = make_shared_folder()
        self.timeout = timeout
        self._numbers = itertools.count()
        outer = ("SLURM_", "SBATCH_", "SALLOC_", "SRUN_", "BERTH_")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(outer)}
        self._machine = Background(
            [GUEST, *options, "bash", "-c", SERVER],
            self.new_path(),
            stdin=subprocess.PIPE,
            cwd=self.folder,
            # Linux may share the CPUs out by session, and each of a lab's daemons has its own.
            start_new_session=True,
            env=environment | {"BERTH_BUILD": str(BUILD)},
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._machine.process.terminate()
        self._machine.process.wait(self.timeout)
        shutil.rmtree(self.folder)

    def warm_up(self):
        """For a guest with the plugin. A node's first step probes it under a time limit, in which
        an emulated CPU cannot also fetch the programs from the host."""
        self.run("true")
        self.run("berth", "inventory")
        self.shell(f"cat {BIN}/berth-{{keeper,probe,agent}} >/dev/null")
        self.run("srun", "true", user=True)
        self.shell("while pgrep ^berth >/dev/null; do sleep 0.2; done")

    def assert_running(self):
        assert self._machine.running(), f"the guest has stopped:\n{self._machine.stderr}"

    def new_path(self):
        """A path in `folder` that does not exist yet."""
        return self.folder / f"file-{next(self._numbers)}"

    def start(self, *command, user=False, env=None, before=":"):
        """Returns a Background at once. `before` is shell text for limits that it inherits."""
        words = [str(word) for word in command]
        become = ["setpriv", "--reuid=lab", "--regid=lab", "--clear-groups"] if user else []
        variables = {**({"HOME": "/run/lab"} if user else {}), **(env or {})}
        exports = [f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()]
        stem = self.new_path()
        stem.with_suffix(".sh").write_text(
            "\n".join(["set -e", before, *exports, f"exec {shlex.join(become + words)}\n"])
        )
        self.assert_running()
        self._machine.process.stdin.write(f"./{stem.name}\n".encode())
        self._machine.process.stdin.flush()
        return GuestCommand(self, words, stem)

    def run(self, *command, check=True, **options):
        return self.start(*command, **options).wait(check=check)

    def shell(self, text, **options):
        return self.run("bash", "-ec", text, **options)

    def counter(self, name, device="rxe0"):
        """One of the kernel's counts for a device, such as "rdma_recvs"."""
        path = f"/sys/class/infiniband/{device}/ports/1/hw_counters/{name}"
        return int(self.run("cat", path).stdout)

    def queue_pairs(self):
        """{protection domain: its queue pairs}, as the kernel counts them. A rank has one domain.

        The kernel's "pid" would not do: it is that of the thread that made the queue pair.
        """
        # A listing takes time, and can show a queue pair beside its successor. Those that are in
        # two listings all existed at the moment between them.
        # The JSON of iproute2 6.15 lacks its closing bracket.
        text = self.shell("rdma resource show qp; echo again; rdma resource show qp").stdout
        first, second = (
            set(re.findall(r"lqpn (\d+) .*pdn (\d+) pid ", listing))
            for listing in text.split("again\n")
        )
        return Counter(domain for _, domain in first & second)

    def most_queue_pairs_until(self, condition):
        """The most that each rank was seen to hold, the last look being after `condition()`."""
        most = Counter()

        def look():
            nonlocal most
            done = condition()
            most |= self.queue_pairs()
            return done

        wait_until(look, "the end of a job's traffic", self.timeout)
        return most

"""Running steps under Berth's plugin in a lab, and seeing what they got."""

import json

from support.lab import OPEN_ENDPOINTS, wait_until

BUSY = 75
NEVER = 69

PRINT_ENVIRONMENT = ("/usr/bin/python3", "-ESc", """
import json, os
mask = ",".join(map(str, sorted(os.sched_getaffinity(0))))
with open(f"{os.environ['SEEN']}/{os.environ['SLURM_PROCID']}", "w") as file:
    json.dump({**os.environ, "mask": mask}, file)
""")  # fmt: skip


def until(path):
    """A command that says "up", and ends once `path` exists."""
    return ("sh", "-c", 'echo up; until [ -e "$0" ]; do sleep 0.1; done', path)


def said(done):
    """Berth's lines among what a command wrote."""
    lines = (done.stdout + done.stderr).splitlines()
    return [line for line in lines if line.startswith("berth: ")]


def environments(lab, *srun, env=None, **options):
    """Runs `srun`, and returns each task's environment by rank, with its CPU mask as "mask"."""
    seen = lab.new_path()
    seen.mkdir()
    seen.chmod(0o777)
    lab.run(*srun, *PRINT_ENVIRONMENT, env={"SEEN": seen, **(env or {})}, **options)
    files = sorted(seen.iterdir(), key=lambda file: int(file.name))
    return [json.loads(file.read_text()) for file in files]


def status(lab, node):
    return json.loads(lab.on(node, "berth", "status", "--json").stdout)


def granted(lab, node):
    return sum(step["contexts"] for step in status(lab, node)["steps"])


def claimed(lab, node):
    """The contexts of each launch's claim."""
    return sorted(claim["contexts"] for claim in status(lab, node)["claims"])


def promised(lab, node):
    return sum(device["promised"] for device in status(lab, node)["devices"])


def decisions(lab, node=None):
    """The decision log, from the lab's syslog."""
    lines = (line.partition(" berth: ")[2] for line in lab.log("syslog").splitlines())
    found = [json.loads(line) for line in lines if line.startswith("{")]
    return [decision for decision in found if node in (None, decision["node"])]


def wait_until_clean(lab):
    """Until no node has a context open, an entry in its ledger or a helper program."""

    def leftovers():
        for node in lab.nodes:
            seen = status(lab, node)
            helpers = lab.on(node, "pgrep", "-a", "^berth-(keeper|agent)", check=False).stdout
            entries = [seen[kind] for kind in ("steps", "claims", "waiters", "quotas")]
            left = [lab.contexts(node), *entries, helpers]
            if any(left):
                return f"{node} to let go of {left}"
        return None

    wait_until(lambda: not leftovers(), leftovers)


def allocate(lab, *salloc, **options):
    """Makes a job with no step, and returns the words that start a step in it."""
    granted_line = lab.run("salloc", "--no-shell", *salloc, **options).stderr
    job = granted_line.split("Granted job allocation ")[1].split()[0]
    return ("srun", f"--jobid={job}")


def in_job(srun):
    """The environment that salloc's shell would have had, as far as Berth reads it."""
    return {"SLURM_JOB_ID": srun[1].removeprefix("--jobid=")}


class Holder:
    """A step whose `ranks` have opened their endpoints, and keep them until `release`."""

    def __init__(self, lab, *srun, ranks, count=1, **options):
        self._file = lab.new_path()
        program = (OPEN_ENDPOINTS, f"--count={count}", f"--hold={self._file}")
        self.step = lab.start(*srun, *program, **options)
        self.step.wait_for_output(f"ok endpoints={count}", ranks)

    def release(self):
        self._file.touch()
        return self.step.wait(check=True)


def kill_all(lab, node, name):
    """Kills the processes of that name on one of the lab's nodes."""
    lab.on(node, "kill", "-KILL", *lab.on(node, "pgrep", "-x", name).stdout.split(), check=False)

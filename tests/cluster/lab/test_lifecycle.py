"""Starting and ending labs, and what `lab` says when it cannot."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support.lab import BUILD, DEADLINE, LAB, MPI_ALLREDUCE, needs_root, wait_until

NOBODY = 65534


@pytest.fixture
def cli(shared_folder):
    """Runs `lab` as a person would. The state folder is shared_folder/state."""
    callers = []

    def run(*words, program=LAB, user=None, **env):
        environment = {**os.environ, "LAB_DIR": str(shared_folder / "state"), **env}
        options = {"user": user, "group": user, "extra_groups": []} if user else {}
        options |= {"env": environment, "cwd": shared_folder, "timeout": DEADLINE}
        if words[:1] == ("up",):
            callers.append((program, options))
        words = [str(word) for word in (program, *words)]
        return subprocess.run(words, capture_output=True, text=True, **options)

    yield run
    for program, options in callers:
        subprocess.run([program, "down"], capture_output=True, **options)


def install_lab(prefix):
    install = ["cmake", "--install", BUILD, "--component", "lab", "--prefix", prefix]
    subprocess.run(install, check=True, capture_output=True)
    shutil.copy(MPI_ALLREDUCE, prefix)
    return prefix / "libexec/berth/lab/lab"


def processes_in(namespaces):
    found = []
    for link in Path("/proc").glob("[0-9]*/ns/net"):
        with contextlib.suppress(OSError):
            found += [link.parts[2]] if os.readlink(link) in namespaces else []
    return found


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--nodes 0", "--nodes: '0' is not a number from 1 to 250"),
        ("--cpus 4,,8", "--cpus: '' is not a number from 1 to 1024"),
        ("--contexts 161", "--contexts: '161' is not a number from 0 to 160"),
        ("--nodes 2 --contexts 1,2,3", "--contexts has 3 values for 2 nodes"),
        ("--plugin wait=0 --no-plugin", "not allowed with argument --plugin"),
        ("--no-plugin-on n2", "there is no node 'n2'"),
        ("--no-plugin --prefix absent", "absent is not a folder"),
        ("--slurm absent", "absent has no sinfo, slurmctld, slurmd in bin/ or sbin/"),
        ("--no-plugin --conf-file absent", "absent: No such file or directory"),
        ("--no-plugin --conf NoSuchKey=1", "NoSuchKey"),
    ],
)
def test_bad_arguments_are_named_and_start_nothing(cli, shared_folder, arguments, message):
    done = cli("up", *arguments.split())
    assert done.returncode != 0
    assert message in done.stderr
    assert list(shared_folder.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "no spank_berth.so"), (["--no-plugin"], "use --hfis 0")]
)
def test_a_missing_build_is_named(cli, shared_folder, arguments, message):
    done = cli("up", *arguments, BERTH_BUILD=str(shared_folder))
    assert done.returncode == 1
    assert message in done.stderr


def test_a_missing_package_is_named(start_lab):
    lab = start_lab(nodes=1, hfis=0, plugin=None)
    lab.on("n0", "mount", "--bind", os.devnull, "/usr/sbin/slurmctld")
    done = lab.on("n0", LAB, "up", check=False, env={"LAB_SLURM": None})
    assert done.stderr == "lab: packages are missing: run `apt-get install slurmctld`\n"


def test_commands_say_when_the_lab_is_down_or_already_up(cli):
    for command in (["exec", "true"], ["on", "n0", "true"], ["contexts", "n0"], ["down"]):
        done = cli(*command)
        assert done.returncode == (0 if command == ["down"] else 1)
        assert "no lab is up" in done.stderr
    assert cli("up", "--no-plugin").returncode == 0
    again = cli("up", "--no-plugin")
    assert (again.returncode, "already up" in again.stderr) == (1, True)
    assert "there is no node 'n9'" in cli("contexts", "n9").stderr
    assert "it has hfi1_0" in cli("port", "n0", "hfi1_1", "down").stderr
    assert cli("exec", "srun", "-N2", "true").returncode == 0


def test_down_leaves_no_process_and_no_file(cli, shared_folder):
    cli("up", "--no-plugin")
    cli("on", "n1", "setsid", "--fork", "sh", "-c", "exec sleep 1000 >/dev/null 2>&1")
    links = [cli("on", name, "readlink", "/proc/self/ns/net") for name in ("head", "n0", "n1")]
    namespaces = {link.stdout.strip() for link in links}
    processes = processes_in(namespaces)
    assert len(processes) >= 9
    assert cli("down").returncode == 0
    assert not set(processes) & set(processes_in(namespaces))
    assert list(shared_folder.iterdir()) == []


def test_down_keeps_the_users_files_in_the_state_folder(cli, shared_folder):
    cli("up", "--no-plugin")
    (shared_folder / "state/notes").touch()
    cli("down")
    assert os.listdir(shared_folder / "state") == ["notes"]


def test_down_keeps_a_state_folder_that_the_user_made(cli, shared_folder):
    (shared_folder / "state").mkdir()
    cli("up", "--no-plugin")
    cli("down")
    assert os.listdir(shared_folder / "state") == []


def test_the_folder_of_a_lab_that_was_killed_serves_again(cli, shared_folder):
    cli("up", "--no-plugin")
    os.kill(json.loads((shared_folder / "state/berth-lab.json").read_text())["pid"], signal.SIGKILL)
    wait_until(lambda: "no lab is up" in cli("contexts", "n0").stderr)
    assert cli("up", "--no-plugin").returncode == 0


def test_a_lab_ends_with_its_owner(cli, shared_folder):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as owner:
        assert cli("up", "--no-plugin", "--owner", owner.pid).returncode == 0
        assert (shared_folder / "state").exists()
    wait_until(lambda: not (shared_folder / "state").exists())


def test_two_labs_run_at_once(start_lab):
    labs = [start_lab(plugin=None) for _ in range(2)]
    jobs = [lab.start("srun", "-N2", "--mpi=pmix", MPI_ALLREDUCE) for lab in labs]
    assert [job.wait().stdout for job in jobs] == ["ok ranks=2 sum=3\n"] * 2


@pytest.mark.parametrize("nodes", [64, pytest.param(250, marks=pytest.mark.soak)])
def test_a_large_lab_runs_a_step_on_every_node(start_lab, nodes):
    lab = start_lab(nodes=nodes, plugin=None)
    assert sorted(lab.run("srun", f"-N{nodes}", "hostname").stdout.split()) == sorted(lab.nodes)


def test_the_plugin_gets_its_keys_on_every_node_that_has_it(start_lab, shared_folder):
    (shared_folder / "lib/slurm").mkdir(parents=True)
    plugin = shared_folder / "lib/slurm/spank_berth.so"
    plugin.touch()
    lab = start_lab(plugin="wait=0  bind=no", no_plugin_on=["n1"], prefix=shared_folder)
    stacks = [lab.on(node, "cat", "/etc/slurm/plugstack.conf").stdout for node in lab.nodes]
    assert stacks == [f"optional {plugin} wait=0 bind=no\n", ""]


@needs_root
@pytest.mark.parametrize(("user", "mode"), [(None, 0o700), (NOBODY, 0o755)])
def test_an_installed_lab_runs_for_root_below_a_closed_folder_and_for_an_ordinary_user(
    cli, shared_folder, user, mode
):
    prefix = shared_folder / "outer/with a space"
    caller = {"program": install_lab(prefix), "user": user, "BERTH_BUILD": ""}
    prefix.parent.chmod(mode)
    assert cli("up", "--no-plugin", **caller).stderr == ""
    srun = ["srun", "-N2", "--mpi=pmix", "--export=OMPI_MCA_pml=cm", prefix / "mpi_allreduce"]
    assert cli("exec", *srun, **caller).stdout == "ok ranks=2 sum=3\n"
    assert cli("on", "n1", "hostname", **caller).stdout == "n1\n"
    assert cli("contexts", "n1", **caller).stdout == "0\n"
    assert cli("restart", "n1", **caller).returncode == 0
    assert cli("down", **caller).returncode == 0

"""A hostfile that names mixed nodes by their addresses on a second network."""

import json

import pytest
from support import intel
from support.lab import MPI_ALLREDUCE, UNBOUND, needs_root
from support.manual import PRELUDE, block_with
from support.pmi import conda_prefix, mpi_client, mpirun_of

pytestmark = needs_root

HOSTS = "n0-ce.lab.example.org slots=2\nn1-ce.lab.example.org slots=6\n"
JOB = ["salloc", "-Q", "--exclusive", "-w", "n[0-1]"]


@pytest.fixture(scope="module")
def lab(start_module_lab):
    lab = start_module_lab(cpus=[2, 6], contexts=[6, 20])
    for number, node in enumerate(lab.nodes, 1):
        lab.on(node, "ip", "address", "add", f"10.77.0.{number}/24", "dev", "eth0")
        entry = f"10.77.0.{number} {node}-ce.lab.example.org\n"
        lab.on("head", "tee", "-a", "/etc/hosts", input=entry)
    lab.write("hosts", HOSTS)
    return lab


@pytest.fixture(scope="module")
def inventory(lab):
    return lab.write("inventory", lab.run("srun", "-w", "n[0-1]", "berth", "inventory").stdout)


def test_mpirun_rejects_the_hostfile_until_the_manuals_commands_rewrite_it(lab):
    (lab.folder / "program").symlink_to(MPI_ALLREDUCE)
    done = lab.run(*JOB, "mpirun", "--hostfile", "hosts", "-np", 8, "./program", check=False)
    assert done.returncode != 0
    assert "at least one node not present in the allocation" in " ".join(done.stderr.split())

    done = lab.run("bash", "-c", PRELUDE + block_with("failures.md", "hosts.new"), env=UNBOUND)
    assert (lab.folder / "hosts.new").read_text() == "n0 slots=2\nn1 slots=6\n"
    assert "ok ranks=8 sum=36" in done.stdout


# Under its own mpiexec, MPICH 4.0 often hangs in MPI_Finalize between nodes, without Berth too.
@pytest.mark.parametrize("launcher", ["openmpi5", "mpich5", "intel"])
def test_other_launchers_place_ranks_as_the_rewritten_hostfile_says(lab, inventory, launcher):
    written, environment = lab.new_path(), {}
    if launcher == "openmpi5":
        form = "openmpi"
        mpirun = [conda_prefix(launcher) / "bin/mpirun", "--bind-to", "none", "--hostfile"]
        environment = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"}
    elif launcher == "intel":
        form, mpirun, environment = "hydra", ["mpirun", "-machinefile"], intel.environment()
    else:
        form, mpirun = "hydra", [mpirun_of(launcher), "-f"]
    words = ["--inventory", inventory, "--write-hostfile", written, "--format", form]
    lab.run("berth", "plan", "--hostfile=hosts", "--ranks=7", *words)
    program = ["sh", "-c", 'hostname && exec "$0"', mpi_client(launcher)]
    done = lab.run(*JOB, *mpirun, written, "-np", 7, *program, env=environment)
    assert "ok ranks=7 nodes=2" in done.stdout
    assert [done.stdout.splitlines().count(node) for node in lab.nodes] == [2, 5]


def test_without_an_inventory_the_error_says_how_to_make_one(lab):
    done = lab.run("berth", "plan", "--hostfile=hosts", check=False)
    assert done.returncode == 1
    assert "n0-ce.lab.example.org is not a node" in done.stderr
    assert "`srun -w NODES berth inventory`" in done.stderr


def test_a_node_knows_its_own_addresses_without_an_inventory(lab):
    done = lab.on("n1", "berth", "plan", "--json", "-n2", "-w", "n1-ce.lab.example.org,10.77.0.2")
    assert [node["name"] for node in json.loads(done.stdout)["nodes"]] == ["n1"]


def test_the_sites_inventory_serves_every_plan(lab, inventory):
    topology = lab.new_path(".xml")
    lab.run("lstopo-no-graphics", "-i", "package:1 core:8 pu:1", topology)
    lab.on("head", "cp", inventory, "/etc/slurm/berth-nodes.json")
    try:
        for words in ([], ["--topology", topology]):
            done = lab.run("berth", "plan", "--json", "--hostfile=hosts", *words)
            nodes = json.loads(done.stdout)["nodes"]
            assert [(node["name"], node["ranks"]) for node in nodes] == [("n0", 2), ("n1", 6)]
    finally:
        lab.on("head", "rm", "/etc/slurm/berth-nodes.json")

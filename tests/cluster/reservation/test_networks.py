"""Nodes whose fabrics differ, bad ports, and a bridge that has the same address on every node."""

import functools
import shlex

import pytest
from support.lab import ALLREDUCE_SOURCE, MPI_ALLREDUCE, UNBOUND, needs_root
from support.pmi import compile_with, conda_prefix, mpi_client, mpirun_of
from support.steps import environments, said

pytestmark = needs_root

STEP = ("srun", "-N2", "-n4", "--ntasks-per-node=2")
JOB = ("-N2", "--ntasks-per-node=2")
DEFAULT, OTHER = "fe80:0000:0000:0000", "fec0:0000:0000:0001"


@functools.cache
def allreduce(mpi):
    return compile_with(mpi, ALLREDUCE_SOURCE)


class TestOneNodeHasNoHfi:
    @pytest.fixture(scope="class")
    def lab(self, start_module_lab):
        return start_module_lab(hfis=[1, 0])

    def test_open_mpi_runs_over_tcp_and_the_node_is_named(self, lab):
        release = lab.new_path()
        step = lab.start(*STEP, "--mpi=pmix", MPI_ALLREDUCE, release)
        step.wait_for_output("ok ranks=4")
        assert lab.contexts("n0") == 0
        release.touch()
        (line,) = said(step.wait(check=True))
        assert "no fabric is on all nodes, so the ranks use TCP" in line
        assert "n1 has no live port" in line

    @pytest.mark.parametrize("sized", [[], ["--hfi-contexts=2"]], ids=["unsized", "sized"])
    def test_libberth_runs(self, lab, sized):
        done = lab.run(*STEP, "--berth-pmi", *sized, "berth-hello")
        assert "ok ranks=4 transports=shm,tcp" in done.stdout

    def test_mpich_over_libfabric_runs(self, lab):
        over_ofi = {"MPIR_CVAR_CH4_NETMOD": "ofi"}
        done = lab.run(*STEP, "--berth-pmi", mpi_client("mpich5"), env=over_ofi)
        assert done.stdout.startswith("ok ranks=4 nodes=2")

    def test_a_step_on_one_of_them_hears_nothing(self, lab):
        done = lab.run("srun", "-wn0", "-n2", "--mpi=pmix", "printenv", "BERTH_HFI_CONTEXTS")
        assert (done.stdout.split(), said(done)) == (["2", "2"], [])


def set_cards(lab, node, **cards):
    """Lists verbs devices in a node's sysfs. Each is (link layer, Gbit/s, GID prefix)."""
    script = ["rm -rf /sys/class/infiniband"]
    for name, (link_layer, gbps, prefix) in cards.items():
        port = f"/sys/class/infiniband/{name}/ports/1"
        script.append(f"mkdir -p {port}/gids")
        files = {"state": "4: ACTIVE", "link_layer": link_layer, "rate": f"{gbps} Gb/sec"}
        files["gids/0"] = f"{prefix}:0002:c903:0000:0001"
        script += [f"echo {shlex.quote(text)} >{port}/{file}" for file, text in files.items()]
    lab.on(node, "sh", "-ec", "\n".join(script))


# These cards exist only in sysfs. The guest's tests show what libraries do with real ones.
class TestVerbsDevices:
    FAST, SLOW = ("InfiniBand", 200, DEFAULT), ("Ethernet", 25, DEFAULT)

    @pytest.fixture(scope="class")
    def lab(self, start_module_lab):
        return start_module_lab(hfis=0, plugin="qps=64")

    def test_the_ranks_get_the_fabric_that_both_nodes_are_on(self, lab):
        set_cards(lab, "n0", mlx5_0=self.FAST, mlx5_1=("InfiniBand", 100, OTHER))
        set_cards(lab, "n1", mlx4_0=("InfiniBand", 100, OTHER))
        tasks = environments(lab, *STEP, "--mpi=pmix")
        assert [task["BERTH_RANK_VERBS_DEVICE"] for task in tasks] == 2 * ["mlx5_1"] + 2 * [
            "mlx4_0"
        ]
        assert [task.get("NCCL_IB_HCA") for task in tasks] == 2 * ["=mlx5_1:1"] + 2 * [None]
        (line,) = said(lab.run(*STEP, "--mpi=pmix", "true"))
        assert "the best fabric on all nodes is InfiniBand at 100 Gbit/s" in line
        assert "n0 has InfiniBand subnet fe80:0000:0000:0000 at 200 Gbit/s" in line

    @pytest.mark.parametrize("launcher", ["srun", "mpiexec.hydra", "mpirun.openmpi --bind-to none"])
    def test_ucx_on_each_node_is_told_that_nodes_own_good_port(self, lab, launcher):
        set_cards(lab, "n0", mlx5_0=self.FAST, mlx5_1=self.SLOW)
        set_cards(lab, "n1", mlx5_0=self.SLOW, mlx5_1=self.FAST)
        ucx_info = conda_prefix("mpich5") / "bin/ucx_info"
        show = f"echo $(hostname) $({ucx_info} -c | grep ^UCX_NET_DEVICES)"
        done = lab.sbatch(f"{launcher} sh -c {shlex.quote(show)} {lab.endless_input()}", *JOB)
        assert set(done.stdout.splitlines()) == {
            "n0 UCX_NET_DEVICES=mlx5_0:1,eth0",
            "n1 UCX_NET_DEVICES=mlx5_1:1,eth0",
        }

    def test_with_no_vote_a_ucx_that_cannot_fall_back_to_tcp_keeps_its_slow_port(self, lab):
        set_cards(lab, "n0", mlx5_0=self.FAST, mlx5_1=self.SLOW)
        set_cards(lab, "n1", mlx5_0=self.SLOW)
        for transports, told in {"rc,sm": None, "^tcp": None, "rc,tcp": "mlx5_0:1,eth0"}.items():
            first, *_ = environments(lab, "env", f"UCX_TLS={transports}", *STEP)
            assert first.get("UCX_NET_DEVICES") == told

    def test_a_users_variable_and_a_sites_file_stand(self, lab):
        set_cards(lab, "n0", mlx5_0=self.FAST, mlx5_1=self.SLOW)
        lab.on("n0", "tee", "/etc/nccl.conf", input="NCCL_IB_HCA=mlx5_1\n")
        try:
            (task,) = environments(lab, "env", "UCX_NET_DEVICES=all", "srun", "-wn0")
        finally:
            lab.on("n0", "rm", "/etc/nccl.conf")
        assert [task.get(name) for name in ("UCX_NET_DEVICES", "NCCL_IB_HCA", "PSM3_NIC")] == [
            "all",
            None,
            "mlx5_0",
        ]

    def test_a_one_node_batch_job_is_told_by_name(self, lab):
        set_cards(lab, "n0", mlx5_0=self.FAST, mlx5_1=self.SLOW)
        assert lab.sbatch("printenv NCCL_IB_HCA", "-wn0").stdout == "=mlx5_0:1\n"


class TestABridgeWithOneAddressOnAllNodes:
    @pytest.fixture(scope="class")
    def lab(self, start_module_lab):
        lab = start_module_lab(hfis=0)
        # As with a container running. Libraries take the first of equally fast interfaces, so eth0
        # must not be the faster.
        commands = """link add docker0 type bridge
            link add inner type veth peer name outer
            link set outer master docker0 up
            link set inner up
            address add 172.17.0.1/16 dev docker0
            link set docker0 up"""
        for node in lab.nodes:
            lab.on(node, "ip", "-batch", "-", input=commands + "\n")
        return lab

    @staticmethod
    def sockets_on_the_bridge(lab, *words, **options):
        """While all ranks have their endpoints open."""
        release = lab.new_path()
        job = lab.start(*words, release, **options)
        job.wait_for_output("ok ranks=4")
        listings = [lab.on(node, "ss", "-Hatn").stdout for node in lab.nodes]
        release.touch()
        assert said(job.wait(check=True)) == []
        return sum(listing.count("172.17.0.1") for listing in listings)

    def test_open_mpi_under_srun(self, lab):
        words = (*STEP, "--mpi=pmix", MPI_ALLREDUCE)
        assert self.sockets_on_the_bridge(lab, *words) == 0

    @pytest.mark.parametrize("launcher", ["srun --mpi=pmix", "mpirun.openmpi --bind-to none"])
    def test_a_wrapper_with_its_own_list_still_runs(self, lab, launcher):
        lab.write("module", "export OMPI_MCA_btl_tcp_if_include=eth0\n")
        lab.write("wrapper", f"#!/bin/sh\n. {lab.folder}/module\nexec {MPI_ALLREDUCE}\n")
        done = lab.sbatch(f"PATH={lab.folder}:$PATH {launcher} wrapper", *JOB)
        assert done.stdout == "ok ranks=4 sum=10\n"

    @pytest.mark.parametrize("netmod", ["ofi", "ucx"])
    def test_mpich_under_its_mpiexec(self, lab, netmod):
        words = ("salloc", "-Q", *JOB, mpirun_of("mpich5"), allreduce("mpich5"))
        env = {"MPIR_CVAR_CH4_NETMOD": netmod}
        assert self.sockets_on_the_bridge(lab, *words, env=env) == 0

    @pytest.mark.parametrize("mpi", ["openmpi4", "openmpi5"])
    @pytest.mark.parametrize(
        "own", ["", "--mca btl_tcp_if_include eth0"], ids=["plain", "own list"]
    )
    def test_open_mpis_mpirun(self, lab, mpi, own):
        script = f"{mpirun_of(mpi)} --mca pml ob1 --mca btl self,tcp {own} {allreduce(mpi)}"
        assert lab.sbatch(script, *JOB, env=UNBOUND).stdout == "ok ranks=4 sum=10\n"

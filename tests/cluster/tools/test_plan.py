"""`berth plan` against what the plugin then grants, and against hostfiles as people write them."""

import json
import resource
import subprocess
from pathlib import Path

import pytest
from support.lab import BIN, OPEN_ENDPOINTS, needs_root, wait_until

# Each rank prints its number, node, the step's contexts there, its sharers, HFIs and CPUs.
SHOW_GRANT = (
    "echo $SLURM_PROCID $SLURMD_NODENAME $BERTH_HFI_CONTEXTS $BERTH_RANK_SHARERS"
    " ${BERTH_RANK_HFI_UNITS:--} $BERTH_RANK_CPUS"
)


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab(
        nodes=4,
        cpus=[8, 12, 6, 4],
        contexts=[3, 12, 4],
        hfis=[1, 1, 2, 0],
        plugin="max_share=2 max_share@debug=3",
    )


def plan(lab, *words, node=None, **options):
    command = ["berth", "plan", "--json", *words]
    done = (
        lab.on(node, *command, check=False) if node else lab.run(*command, check=False, **options)
    )
    assert done.returncode in (0, 69), done.stderr
    answer = json.loads(done.stdout)
    assert answer["fits"] == (done.returncode == 0)
    return answer


def launch(lab, hostfile, *options):
    """Runs a step on whole nodes, with a rank for each line of `hostfile`."""
    hosts = hostfile.read_text().split()
    job = ["salloc", "-Q", "--exclusive", "-w", ",".join(sorted(set(hosts)))]
    step = ["env", f"SLURM_HOSTFILE={hostfile}", "srun", "-O", f"-n{len(hosts)}", "-m", "arbitrary"]
    return lab.run(*job, *step, "--mpi=pmi2", *options, "sh", "-c", SHOW_GRANT, check=False)


def granted(done, columns):
    assert done.returncode == 0, done.stderr
    return sorted(line.split()[:columns] for line in done.stdout.splitlines())


def planned(answer, columns):
    def ranges(cpus):
        whole = len(cpus) > 1 and cpus == list(range(cpus[0], cpus[-1] + 1))
        return f"{cpus[0]}-{cpus[-1]}" if whole else ",".join(map(str, cpus))

    def row(node, place):
        units = ranges([int(name[-1]) for name in place["devices"]]) or "-"
        words = place["rank"], node["name"], node["contexts"], place["sharers"], units
        return [*map(str, words), ranges(place["cpus"])][:columns]

    return sorted(row(node, place) for node in answer["nodes"] for place in node["placement"])


def test_a_plan_is_the_same_from_every_node_and_the_plugin_grants_it(lab):
    hostfile = lab.write("mixed", "n0\n" * 8 + "n1\n" * 14 + "n2\n" * 5 + "n3\n" * 2)
    answer = plan(lab, "--hostfile", hostfile)
    for node in lab.nodes:
        assert plan(lab, "--hostfile", hostfile, node=node) == answer
    assert [node["max_ranks"] for node in answer["nodes"]] == [9, 36, 24, 65535]
    assert granted(launch(lab, hostfile), 4) == planned(answer, 4)


@pytest.mark.parametrize(
    ("hosts", "options"),
    [
        ({"n0": 7, "n1": 3, "n2": 11}, []),
        ({"n1": 4, "n2": 3}, ["--hfi-endpoints-per-task=2"]),
        ({"n2": 5}, ["--hfi-rails=2"]),
        ({"n0": 10}, []),
    ],
)
def test_with_the_nodes_inventories_a_plan_has_each_ranks_hfi_and_cpus(lab, hosts, options):
    lines = "".join(lab.on(node, "berth", "inventory").stdout for node in hosts)
    hostfile = lab.write("hosts", "".join(f"{node}\n" * count for node, count in hosts.items()))
    answer = plan(lab, "--hostfile", hostfile, "--inventory", lab.write("nodes", lines), *options)
    assert granted(launch(lab, hostfile, *options), 6) == planned(answer, 6)


def test_srun_with_whole_nodes_of_its_own_is_granted_the_plan(lab):
    answer = plan(lab, "-n12", "-w", "n[0-1]")
    step = ["srun", "--exclusive", "-w", "n[0-1]", "--ntasks-per-node=6", "--mpi=pmi2"]
    assert granted(lab.run(*step, "sh", "-c", SHOW_GRANT), 4) == planned(answer, 4)


def test_what_a_plan_refuses_the_plugin_refuses_and_its_spread_then_runs(lab):
    hostfile = lab.write("even", "n0\n" * 10 + "n1\n" * 10)
    refused = plan(lab, "--hostfile", hostfile)["nodes"][0]
    done = launch(lab, hostfile)
    assert (done.returncode, done.stdout) == (69, "")
    assert refused["reason"] in done.stderr

    spread = lab.new_path()
    answer = plan(lab, "--hostfile", hostfile, "--ranks=21", "--write-hostfile", spread)
    assert [node["ranks"] for node in answer["nodes"]] == [9, 12]
    assert granted(launch(lab, spread), 4) == planned(answer, 4)


@pytest.mark.parametrize(
    ("form", "mpirun"),
    [
        ("openmpi", ["mpirun.openmpi", "--bind-to", "none", "--hostfile"]),
        ("hydra", ["mpirun.mpich", "-f"]),
    ],
)
def test_mpirun_places_ranks_as_the_written_hostfile_says(lab, form, mpirun):
    hostfile = lab.new_path()
    round_robin = lab.write("turns", "n1\nn3\n" * 4 + "n1:3\n")
    plan(lab, "--hostfile", round_robin, "--write-hostfile", hostfile, "--format", form)
    # Open MPI 5.0.7's mpirun may never exit if its ranks end while it is still starting them.
    release = lab.new_path()
    rank = ["sh", "-c", f"hostname; until [ -e {release} ]; do sleep 0.1; done"]
    job = lab.start(
        "salloc", "-Q", "--exclusive", "-w", "n[1,3]", *mpirun, hostfile, "-n", 11, *rank
    )
    wait_until(lambda: len(job.stdout.split()) == 11 or not job.running(), lambda: job.stdout)
    release.touch()
    assert sorted(job.wait(check=True).stdout.split()) == ["n1"] * 7 + ["n3"] * 4


def mpirun_on_n0_and_n1(ranks, *arguments):
    job = ["salloc", "-Q", "--exclusive", "-w", "n[0-1]", f"--ntasks-per-node={min(ranks, 8)}"]
    return [*job, "mpirun.mpich", "-ppn", ranks, "-n", 2 * ranks, OPEN_ENDPOINTS, *arguments]


@pytest.mark.parametrize(("ranks", "declared_fits"), [(5, True), (11, False)])
def test_an_mpirun_claims_what_the_plan_says(lab, ranks, declared_fits):
    answer = plan(lab, "--hostfile", lab.write("claims", f"n0:{ranks}\nn1:{ranks}\n"))
    assert (answer["fits"], answer["mpirun_fits"]) == (declared_fits, True)
    release = lab.new_path()
    job = lab.start(*mpirun_on_n0_and_n1(ranks, "--hold", release))
    job.wait_for_output("ok endpoints=1", 2 * ranks)
    for node in answer["nodes"]:
        (claim,) = json.loads(lab.on(node["name"], "berth", "status", "--json").stdout)["claims"]
        assert claim["grant"] == node["mpirun"]["claim"]
        assert lab.contexts(node["name"]) == node["mpirun"]["contexts"]
    release.touch()
    job.wait(check=True)


def test_an_mpirun_is_refused_for_the_plans_reason(lab):
    answer = plan(lab, "--hostfile", lab.write("too-many", "n0:25\nn1:25\n"))
    assert [node["mpirun"]["fits"] for node in answer["nodes"]] == [False, True]
    done = lab.run(*mpirun_on_n0_and_n1(25), check=False)
    assert done.returncode != 0
    assert answer["nodes"][0]["mpirun"]["reason"] in done.stderr


def test_bare_hosts_are_not_rewritten_as_one_slot_each_for_open_mpi(lab):
    words = ["--hostfile", lab.write("bare", "n1\nn3\n"), "--format=openmpi"]
    words += ["--write-hostfile", written := lab.new_path()]
    done = lab.run("berth", "plan", *words, check=False)
    assert "give the total with --ranks" in done.stderr and not written.exists()
    plan(lab, *words, "--ranks=11")
    assert written.read_text() == "n1 slots=7\nn3 slots=4\n"


def test_on_a_login_node_a_plan_is_for_the_partitions_tightest_node(lab):
    assert [node["max_ranks"] for node in plan(lab, "-N2", "-n18")["nodes"]] == [9, 9]
    assert not plan(lab, "-N2", "-n19")["fits"]
    assert plan(lab, "-n40", node="n1")["nodes"][0]["max_ranks"] == 36


def test_a_node_is_taken_to_have_the_hfis_that_the_rails_ask_for(lab):
    answer = plan(lab, "-n4", "-w", "n2", "--hfi-rails=2")
    assert answer["nodes"][0]["placement"][0]["devices"] == ["hfi1_0", "hfi1_1"]


def test_a_partition_has_its_own_policy(lab):
    answer = plan(lab, "-n2", "-w", "n[0-1]", "--partition=other")
    assert answer["nodes"][0]["max_ranks"] == 6


@needs_root
def test_names_are_matched_by_the_resolver_and_never_guessed(lab):
    address = lab.on("head", "getent", "hosts", "n1").stdout.split()[0]
    entries = f"{address} n1-ce.lab.example.org\n192.0.2.1 n1.other.example.org\n"
    lab.on("head", "tee", "-a", "/etc/hosts", input=entries)
    hostfile = lab.write("names", "N0:2\nn1-ce.lab.example.org slots=3\nn1\n")
    nodes = plan(lab, "--hostfile", hostfile)["nodes"]
    assert [(node["name"], node["ranks"]) for node in nodes] == [("n0", 2), ("n1", 4)]
    for name in ("n1.other.example.org", "n1-ib"):
        done = lab.run("berth", "plan", "-n1", "-w", name, check=False)
        assert done.returncode == 1
        assert f"{name} is not a node" in done.stderr


def offline(*words):
    """Runs `berth plan` on a machine without Slurm, and returns it with its CPU time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [BIN / "berth", "plan", "--no-slurm", "--plugstack=/dev/null", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env={"SLURM_CONF": "/dev/null"})
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return done, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@pytest.fixture
def topology(tmp_path):
    shape = "package:2 numa:1 core:4 pu:2"
    subprocess.run(["lstopo-no-graphics", "-i", shape, tmp_path / "node.xml"], check=True)
    return tmp_path / "node.xml"


def test_a_topology_file_gives_its_own_cpus(topology):
    done, _ = offline("--topology", topology, "--contexts=2", "-N2", "-n16", "--json")
    node = json.loads(done.stdout)["nodes"][1]
    assert (node["contexts"], node["max_ranks"], node["mesh_qps"]) == (2, 8, 120)
    last = node["placement"][-1]
    assert (last["rank"], last["cpus"], last["device"]) == (15, [14, 15], "hfi1_0")
    assert offline("--topology", topology, "--contexts=2", "-N2", "-n17")[0].returncode == 69


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 1, "needs --ranks N or --hostfile FILE"),
        (["--ranks=0"], 64, "--ranks=0"),
        (["-n1", "--hfi-rails=x"], 1, "--hfi-rails=x"),
        (["-n1", "--topology", __file__], 1, "is not a topology"),
        (["--hostfile=/dev/zero"], 1, "longer than the limit"),
        (["-n1", "-w", "n[0-999][0-9999]"], 1, "limit of 1000000"),
    ],
)
def test_bad_input_is_named(words, status, message):
    done, _ = offline(*words)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


def test_a_hostfile_past_the_limit_of_ranks_is_refused(tmp_path, topology):
    (tmp_path / "hosts").write_text("a:4000000\nb\n")
    done, _ = offline("--hostfile", tmp_path / "hosts", "--topology", topology)
    assert "more ranks than the limit of 4000000" in done.stderr


def test_a_hostfile_of_100000_lines_takes_work_in_proportion(tmp_path, topology):
    def seconds(lines):
        hostfile = Path(tmp_path, str(lines))
        hostfile.write_text("".join(f"n{n // 2}.example.org slots=2\r\n" for n in range(lines)))
        done, spent = offline("--hostfile", hostfile, "--topology", topology, "--contexts=4")
        assert f"{2 * lines} ranks on {lines // 2} nodes fits" in done.stdout
        return spent

    # CPU time, with room for noise: a quadratic reader would take 100 times as long.
    assert seconds(100_000) < 40 * max(seconds(10_000), 0.01)

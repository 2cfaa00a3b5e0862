"""Rails, `berth plan` and `berth doctor` in a lab whose nodes differ."""

import json
import re

import pytest
from support.lab import needs_root
from support.steps import NEVER, environments, said

pytestmark = needs_root


@pytest.fixture(scope="module")
def lab(start_module_lab):
    # HFIs are verbs devices too, once the policy gives them queue pairs.
    lab = start_module_lab(nodes=4, cpus=4, hfis=[2, 2, 2, 0], contexts=[4, 4, 2], plugin="qps=64")
    for node in lab.nodes:
        script = "ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0"
        lab.on(node, "sh", "-ec", f"{script}; ip link set docker0 up")
    return lab


@pytest.fixture(scope="module")
def inventory(lab):
    text = "".join(lab.on(node, "berth", "inventory").stdout for node in lab.nodes)
    return lab.write("inventory", text)


def plan(lab, *words, **options):
    return json.loads(lab.run("berth", "plan", "--json", *words, **options).stdout)


def test_the_option_alone_declares_a_step_which_gets_the_planned_rails(lab, inventory):
    job = ("srun", "--exclusive", "-w", "n[0-1]", "--ntasks-per-node=4")
    for words, variables in (["--verbs-rails=2"], {}), ([], {"SLURM_BERTH_VERBS_RAILS": "1"}):
        answer = plan(lab, "-n8", "-w", "n[0-1]", "--inventory", inventory, *words, env=variables)
        planned = [place for node in answer["nodes"] for place in node["placement"]]
        tasks = environments(lab, *job, *words, env=variables)
        assert [
            (task["BERTH_RANK_VERBS_RAILS"].split(","), int(task["BERTH_RANK_QPS"]))
            for task in tasks
        ] == [(place["verbs_rails"], place["qps"]) for place in planned]
        firsts = sorted(task["BERTH_RANK_VERBS_DEVICE"] for task in tasks[:4])
        assert firsts == ["hfi1_0"] * 2 + ["hfi1_1"] * 2


def test_a_node_with_too_few_devices_refuses_as_the_plan_says(lab, inventory):
    words = ("-n1", "-w", "n0", "--verbs-rails=3")
    (node,) = plan(lab, *words, "--inventory", inventory, check=False)["nodes"]
    done = lab.run("srun", *words, "true", check=False)
    assert done.returncode == NEVER
    assert "n0 needs 3 verbs devices for --verbs-rails, and has 2" in node["reason"]
    assert node["reason"] in done.stderr and "try --verbs-rails=2" in done.stderr


def test_the_keeper_follows_the_stored_pcie_tree_from_a_tasks_gpu(lab):
    lab.run("srun", "-w", "n1", "--verbs-rails=1", "true")
    stored = lab.on("n1", "cat", "/run/berth/node.json").stdout
    facts = json.loads(stored)
    assert set(facts["topology"]["device_bridges"]) == {"hfi1_0", "hfi1_1"}
    cpus = [cpu for core in facts["topology"]["cores"] for cpu in core["cpus"]]
    facts["topology"] |= {
        "gpus": [cpus, cpus],
        "gpu_bridges": [[0, 1, 2, 3], [0, 5, 6, 7]],
        "device_bridges": {"hfi1_1": [0, 1, 2, 4], "hfi1_0": [0, 5, 6, 8]},
    }
    lab.on("n1", "tee", "/run/berth/node.json", input=json.dumps(facts))
    try:
        for gpu, unit in ((0, "1"), (1, "0")):
            step = ("srun", "-n2", "-w", "n1", "--verbs-rails=1")
            for task in environments(lab, *step, env={"CUDA_VISIBLE_DEVICES": str(gpu)}):
                assert task["BERTH_RANK_VERBS_RAILS"] == f"hfi1_{unit}"
                assert task["BERTH_RANK_HFI_UNITS"] == unit
    finally:
        lab.on("n1", "tee", "/run/berth/node.json", input=stored)


@pytest.mark.parametrize("recorded", [True, False], ids=["from the inventory", "from the GRES"])
def test_a_plan_names_the_node_without_an_hfi_as_srun_does(lab, inventory, recorded):
    words = ("-n2", "-w", "n0,n3")
    known = ["--inventory", inventory] if recorded else []
    answer = plan(lab, *words, *known)
    assert answer["fabric"] == "TCP"
    assert "n3 has no live port" in answer["nodes_differ"]
    assert [node["contexts"] for node in answer["nodes"]] == [0, 0]
    assert "runs only over TCP" in lab.run("berth", "plan", *words, *known).stdout
    if recorded:
        (line,) = said(lab.run("srun", *words, "--mpi=pmi2", "true"))
        assert answer["nodes_differ"] in line


def test_doctor_names_the_odd_nodes_and_the_bridge(lab, inventory):
    words = ("berth", "doctor", "--only=nodes,addresses")
    alone = lab.on("n0", *words).stdout
    assert "docker0 (172.17.0.1) leads to no other node" in alone

    lab.on("head", "cp", inventory, "/etc/slurm/berth-nodes.json")
    try:
        done = lab.run(*words, check=False)
    finally:
        lab.on("head", "rm", "/etc/slurm/berth-nodes.json")
    assert done.returncode == 1
    assert re.findall(r"^warning (.*?),? (?:where|so)", done.stdout, re.MULTILINE) == [
        "nodes: n2 has 2 contexts on an HFI (hfi1_0)",
        "nodes: n3 has no live Omni-Path port",
        "addresses: docker0 has the same address, 172.17.0.1, on every node",
    ]
    assert lab.run(*words, "--inventory", inventory, check=False).stdout == done.stdout


def test_with_the_controller_down_a_plan_is_from_the_recorded_nodes_or_is_one_line(lab, inventory):
    folder = lab.new_path()
    folder.mkdir()
    conf = lab.run("cat", "/etc/slurm/slurm.conf").stdout
    (folder / "slurm.conf").write_text(re.sub(r"SlurmctldPort=\d+", "SlurmctldPort=9", conf))

    def while_down(*words):
        command = ("env", f"SLURM_CONF={folder}/slurm.conf", "berth", "plan", "--json")
        return lab.run(*command, *words, check=False)

    done = while_down("-n4", "-w", "n[1-2]")
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert "controller does not answer" in line and "there is no berth-nodes.json" in line

    (folder / "berth-nodes.json").write_text(inventory.read_text())
    done = while_down("-n4", "-w", "n[1-2]")
    assert done.stderr == ""
    answer = json.loads(done.stdout)
    assert [node["max_ranks"] for node in answer["nodes"]] == [32, 16]
    assert any("controller does not answer" in line for line in answer["assumed"])
    assert [node["name"] for node in json.loads(while_down("-n4").stdout)["nodes"]] == ["n2"]
    assert "n9 is not among the recorded nodes" in while_down("-n1", "-wn9").stderr

"""`berth plan` on machines with several GPUs and NICs, and on damaged records of machines."""

import json
import re
import resource

import pytest
from support.machines import Gpu, Nic, machine_xml, without_slurm

# Each GPU shares a switch with a NIC. The second package has the lower addresses, as on an EPYC.
PAIRED = [
    [[Gpu(0xC1), Nic("mlx5_1")], [Gpu(0xC2), Nic("mlx5_0")]],
    [[Gpu(0x81), Nic("mlx5_2")], [Gpu(0x82), Nic("mlx5_3")]],
]
MIXED = [
    [Nic("mlx5_0", ("down",)), Nic("mlx5_1", ("ethernet",))],
    [Nic("mlx5_2"), Nic("mlx4_0", ("down", "ib"))],
]


@pytest.fixture
def plan(tmp_path):
    def run(text, *words, kind="--topology", **options):
        file = tmp_path / "node.txt"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return without_slurm("plan", kind, file, *words, **options)

    return run


def answer_of(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def column(done, name):
    return [place[name] for place in answer_of(done)["nodes"][0]["placement"]]


@pytest.mark.parametrize("version", ["2.0", "3.0"])
def test_each_rank_gets_the_nic_on_its_gpus_switch(plan, version):
    done = plan(machine_xml(PAIRED, version), "-n4", "--verbs-rails=1", "--json")
    assert column(done, "gpus") == [[2], [3], [0], [1]]
    assert column(done, "verbs_rails") == [["mlx5_1"], ["mlx5_0"], ["mlx5_2"], ["mlx5_3"]]


def test_a_second_rail_is_the_other_nic_of_the_package_and_has_its_own_queue_pairs(plan):
    done = plan(machine_xml(PAIRED), "-n4", "--verbs-rails=2", "--verbs-qps=80", "--json")
    assert [[name[-1] for name in rails] for rails in column(done, "devices")] == [
        list(pair) for pair in ("10", "01", "23", "32")
    ]
    assert column(done, "qps") == [10] * 4
    assert answer_of(done)["nodes"][0]["grant"]["qps"] == {f"mlx5_{n}": 20 for n in range(4)}


def test_without_gpus_ranks_are_spread_over_the_nics_beside_their_cores(plan):
    done = plan(machine_xml(PAIRED), "-n8", "--verbs-rails=1", "--gpus-per-task=0", "--json")
    assert "".join(name[-1] for name in column(done, "device")) == "01012323"
    assert column(done, "gpus") == [[]] * 8


def test_a_gpu_in_the_other_package_counts_for_more_than_the_cores(plan):
    xml = machine_xml([[Nic("mlx5_0")], [Gpu(0x81), Gpu(0x82), Nic("mlx5_1")]])
    assert column(plan(xml, "-n2", "--verbs-rails=1", "--json"), "device") == ["mlx5_1"] * 2
    # So many ranks are taken to leave the GPUs alone.
    assert column(plan(xml, "-n4", "--json"), "device") == ["mlx5_0"] * 2 + ["mlx5_1"] * 2


def test_the_pcie_tree_chooses_hfis_too(plan):
    xml = machine_xml([[[Gpu(0x81), Nic("hfi1_1")], [Gpu(0x82), Nic("hfi1_0")]]])
    done = plan(xml, "-N2", "-n4", "--json")
    assert column(done, "device") == ["hfi1_1", "hfi1_0"]
    assert answer_of(done)["nodes"][0]["notes"] == []


def test_gpus_and_nics_are_drawn_with_their_ranks(plan):
    text = plan(machine_xml(PAIRED), "-n8", "--verbs-rails=1").stdout
    assert "GPU 2 (socket 0, NUMA 0), on a PCIe switch with mlx5_1: ranks 0,2\n" in text
    assert re.search(r"mlx5_1 \(socket 0, NUMA 0\): InfiniBand, .*\n.* verbs: ranks 0,2\n", text)
    assert "Each rank has 1 GPU, the nearest to its cores" in text


@pytest.mark.parametrize("words", [[], ["--qps=1000"]])
def test_only_the_live_ports_of_the_best_fabric_count(plan, words):
    done = plan(machine_xml(MIXED), "-N2", "-n16", "--json", *words)
    assert set(column(done, "device")) == {"mlx4_0", "mlx5_2"}
    answer = answer_of(done)
    devices = {device["name"]: device for device in answer["nodes"][0]["devices"]}
    assert [name for name in devices if not devices[name]["used"]] == ["mlx5_0", "mlx5_1"]
    assert [port["active"] for port in devices["mlx4_0"]["ports"]] == [False, True]
    assert devices["mlx5_1"]["ports"][0]["link_layer"] == "Ethernet"
    assert answer["fabric"] == "InfiniBand"
    assert any("(--qps sets it)" in line for line in answer["assumed"]) == (not words)
    assert any("equally fast" in line for line in answer["assumed"])


def test_rails_keep_to_one_subnet_if_it_has_enough(plan):
    storage = Nic("mlx5_0", ("fec0:0000:0000:0001",))
    xml = machine_xml([[storage, Nic("mlx5_1")], [Nic("mlx5_2")]])
    assert column(plan(xml, "-n1", "--verbs-rails=2", "--json"), "devices") == [
        ["mlx5_1", "mlx5_2"]
    ]


def test_dual_rails_on_a_subnet_each_come_in_the_same_order_on_every_rank(plan):
    xml = machine_xml([[Nic("mlx5_0")], [Nic("mlx5_1", ("fec0:0000:0000:0001",))]])
    both = column(plan(xml, "-n4", "--verbs-rails=2", "--json"), "devices")
    assert both == [["mlx5_0", "mlx5_1"]] * 4
    assert column(plan(xml, "-n4", "--verbs-rails=1", "--json"), "devices") == [["mlx5_0"]] * 4


def test_more_rails_than_live_devices_are_refused_with_the_cause(plan):
    done = plan(machine_xml(MIXED), "-n2", "--verbs-rails=3")
    assert done.returncode == 69
    assert "needs 3 verbs devices for --verbs-rails, and has 2 (mlx4_0, mlx5_2)." in done.stdout
    assert "mlx5_0 is down. mlx5_1 is not on the step's fabric." in done.stdout
    assert "Try --verbs-rails=2." in done.stdout


@pytest.mark.parametrize(
    ("packages", "word", "assumed"),
    [
        (MIXED, "--contexts=4", "For --contexts, a node has 1 HFI that nothing else shows"),
        ([[]], "--qps=64", "For --qps, a node has 1 verbs device that nothing else shows"),
    ],
)
def test_a_device_that_an_option_adds_is_an_assumption(plan, packages, word, assumed):
    answer = answer_of(plan(machine_xml(packages), "-n2", word, "--json"))
    assert any(assumed in line for line in answer["assumed"])


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: re.sub(r' complete_\w+="\w+"', "", xml),
        lambda xml: "\ufeff" + xml.replace("\n", "\r\n\t").replace('"', "'"),
        lambda xml: xml.replace("\n", "").replace("</object>", "<!-- <object> --></object >"),
    ],
    ids=["no complete sets", "as on Windows", "one line with comments"],
)
def test_a_topology_is_read_however_it_was_saved(plan, change):
    words = ("-n4", "--verbs-rails=2", "--json")
    xml = machine_xml(PAIRED)
    assert answer_of(plan(change(xml), *words)) == answer_of(plan(xml, *words))


def in_500_mib():
    resource.setrlimit(resource.RLIMIT_AS, (500 << 20, 500 << 20))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"PU" os_index="0"', '"PU" os_index="2000000000"', "line 8: a PU has the os_index '2000"),
        ('"NUMANode" os_index="0"', '"NUMANode"', "a NUMANode has the os_index ''"),
        (' cpuset="0x1"', ' cpuset="0xf...f"', "a cpuset has more than the limit of 131072"),
        ('version="2.0"', 'version="4.0"', "its format is 4.0"),
        ("</object>\n</topology>", "", "the file is cut short"),
        ("</object>\n</topology>", "</topology>", "</topology> closes nothing"),
        ('type="Core"', "type=Core", "line 7: a tag is malformed"),
        ("</topology>", "<a>" * 200, "nest deeper than the limit of 128"),
        ('"Machine"', '"Bridge"', "hwloc cannot load its objects"),
        ("<", "\0<", "UTF-16"),
        ("<", "", "it has no <topology>"),
    ],
)
def test_a_damaged_topology_gets_one_line_with_the_cause(plan, old, new, cause):
    xml = machine_xml(PAIRED)
    assert old in xml
    done = plan(xml.replace(old, new), "-n1", preexec_fn=in_500_mib)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr


def node(name, contexts=0, fabrics=()):
    """A node's record. `fabrics` are (device, link layer, Gbit/s)."""
    devices = [("hfi1_0", "Omni-Path", 100)] * (contexts > 0) + list(fabrics)
    return {
        "version": 1,
        "node": name,
        "schedulable_cores": 4,
        "topology": {
            "cores": [{"cpus": [n], "package": 0, "numa": 0} for n in range(4)],
            "gpus": [],
        },
        "devices": [
            {
                "name": device,
                "hfi": device == "hfi1_0",
                "unit": 0,
                "active": True,
                "contexts": contexts if device == "hfi1_0" else 0,
                "qps": 1000,
                "cpus": [],
                "outclassed": False,
                "ports": [
                    {
                        "number": 1,
                        "active": True,
                        "fabric": {"driver": "", "link_layer": layer, "subnet": "s"},
                        "gbps": gbps,
                        "netdev": 'a "#} name',
                        "contexts": 0,
                    }
                ],
            }
            for device, layer, gbps in devices
        ],
    }


def lines(*nodes):
    return "".join(json.dumps(each) + "\n" for each in nodes)


def test_nodes_that_differ_use_the_fabric_that_all_have(plan):
    roce = [("mlx5_0", "Ethernet", 25)]
    text = lines(node("a", 6, roce), node("b", 6, roce), node("c", 0, roce))
    answer = answer_of(plan(text, "-n6", "-w", "a,b,c", "--json", kind="--inventory"))
    assert answer["fabric"] == "Ethernet"
    assert "c has RoCE at 25 Gbit/s" in answer["nodes_differ"]
    assert {place["device"] for each in answer["nodes"] for place in each["placement"]} == {
        "mlx5_0"
    }

    answer = answer_of(plan(text, "-n6", "-w", "a,b", "--json", kind="--inventory"))
    assert (answer["fabric"], answer["nodes_differ"]) == ("Omni-Path", None)


@pytest.mark.parametrize(
    "form",
    [
        lambda nodes: "".join(json.dumps(each, indent=2) + "\n" for each in nodes),
        lambda nodes: "\ufeff" + json.dumps(nodes, indent="\t").replace("\n", "\r\n"),
        lambda nodes: "# ours\n" + "".join(f"  {each['node']}: {lines(each)}" for each in nodes),
    ],
    ids=["indented", "an array", "labelled"],
)
def test_an_inventory_is_read_however_it_was_saved(plan, form):
    text = form([node("a", 3), node("b", 5)])
    answer = answer_of(plan(text, "-n8", "-w", "a,b", "--json", kind="--inventory"))
    assert [each["max_ranks"] for each in answer["nodes"]] == [12, 20]


def test_an_inventory_with_no_hosts_stands_for_the_partition(plan):
    answer = answer_of(plan(lines(node("a", 5), node("b", 3)), "-n4", "--json", kind="--inventory"))
    assert [(each["name"], each["max_ranks"]) for each in answer["nodes"]] == [("b", 12)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no nodes"),
        ("\n# none yet\n[]\n", "has no nodes"),
        (lines(node("a")) + "srun: error: b: timed out\n", ":2: .*srun: error: b: timed out"),
        (lines(node("a")) + json.dumps(node("b"), indent=1)[:-2], ":2: .*cut short"),
        (lines(node("a")).encode("utf-16"), "UTF-16"),
        ('{"version":' + "[" * 100, "nests deeper than the limit of 16"),
        ("{\n" + '"a": 1,\n' * 200_000, "longer than the limit of 1048576 bytes"),
    ],
    ids=["empty", "no nodes", "srun's error", "cut short", "UTF-16", "deep", "long"],
)
def test_a_damaged_inventory_gets_one_line_with_the_cause(plan, text, cause):
    done = plan(text, "-n1", kind="--inventory")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert re.search(cause, done.stderr)

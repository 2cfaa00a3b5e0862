"""Berth's metrics through the real node_exporter and Prometheus, on a lab node's own loopback."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from support.lab import OPEN_ENDPOINTS, ROOT, wait_until
from support.manual import page

SITE_FILES = ROOT / "contrib/prometheus"
EXPORTER, PROMETHEUS = "127.0.0.1:9100", "127.0.0.1:9090"
SCRAPING = f"""
scrape_configs:
  - job_name: node
    scrape_interval: 2s
    static_configs: [{{targets: ["{EXPORTER}"]}}]
"""


def test_each_alert_fires_on_a_bad_node_and_none_on_a_good_one():
    subprocess.run(["promtool", "check", "rules", SITE_FILES / "berth-alerts.yml"], check=True)
    rules = Path(__file__).with_name("alerts_test.yml")
    subprocess.run(["promtool", "test", "rules", rules], check=True)


@pytest.fixture
def lab(shared_folder, start_lab):
    lab = start_lab(nodes=1, contexts=6, plugin=f"qps=100 metrics={shared_folder}/berth.prom")
    lab.start(
        "prometheus-node-exporter",
        f"--web.listen-address={EXPORTER}",
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--collector.textfile.directory={shared_folder}",
        node="n0",
    )
    lab.start(
        "prometheus",
        f"--web.listen-address={PROMETHEUS}",
        f"--config.file={lab.write('prometheus.yml', SCRAPING)}",
        "--storage.tsdb.path=/run/prometheus",
        node="n0",
    )
    return lab


def query(lab, expression, check=False, at=None):
    url = f"http://{PROMETHEUS}/api/v1/query"
    words = ["curl", "-fsS", "--noproxy", "*", "--data-urlencode", f"query={expression}", url]
    if at is not None:
        words += ["--data-urlencode", f"time={at:.3f}"]
    answer = lab.on("n0", *words, check=check).stdout
    samples = json.loads(answer)["data"]["result"] if answer else []
    return [float(sample["value"][1]) for sample in samples]


def contexts(lab, at=None):
    kinds = ("quota", "promised", "granted", "claimed", "open")
    return [count for kind in kinds for count in query(lab, f"berth_hfi_contexts_{kind}", at=at)]


def test_prometheus_sees_promises_grants_claims_refusals_and_a_dead_port(lab, shared_folder):
    release = lab.new_path()
    stay = f"echo started; until [ -e {release} ]; do sleep 0.1; done"
    idle = lab.submit(stay, "-c3", "--hfi-quota=1")
    idle.wait_for_output("started")
    step = lab.start("srun", "-n8", "--hfi-contexts=3", OPEN_ENDPOINTS, "--hold", release)
    step.wait_for_output("ok endpoints=1", 8)
    launch = lab.start("srun", "-n1", OPEN_ENDPOINTS, "--hold", release)
    launch.wait_for_output("ok endpoints=1")
    assert lab.run("srun", "--hfi-contexts=7", "true", check=False).returncode == 69
    # A scrape that times out empties every answer, so all is asked of one that did not.
    never = 'berth_decisions_total{mode="manage",outcome="never"}'
    (at,) = wait_until(lambda: query(lab, f"timestamp({never}) and {never} == 1"))
    assert contexts(lab, at) == [5, 4, 3, 1, 4]
    assert query(lab, 'berth_steps{state="granted"}', at=at) == [1]
    assert query(lab, 'berth_launches{state="claimed"}', at=at) == [1]
    assert query(lab, 'berth_decisions_total{mode="manage",outcome="claimed"}', at=at) == [1]
    assert query(lab, "node_textfile_scrape_error", at=at) == [0]

    text = (shared_folder / "berth.prom").read_text()
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    names = set(re.findall(r"^berth_\w+", text, re.MULTILINE))
    assert names == set(re.findall(r"\bberth_\w+", page("monitoring.md")))
    for file in SITE_FILES.iterdir():
        assert set(re.findall(r"\bberth_\w+", file.read_text())) <= names

    for panel in json.loads((SITE_FILES / "berth-dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            values = query(lab, target["expr"].replace("$instance", ".*"), check=True, at=at)
            assert values or "increase(" in target["expr"], panel["title"]

    release.touch()
    for each in (idle, step, launch):
        each.wait(check=True)
    wait_until(lambda: contexts(lab) == [0] * 5)
    lab.command("port", "n0", "hfi1_0", "down")
    lab.on("n0", "berth", "doctor", check=False)
    wait_until(lambda: query(lab, "berth_device_active") == [0])

"""What berth-agent costs a node."""

import json
import re
import tempfile
from collections.abc import Mapping

from harness import BUILD, PEERS, Bench, Lab, lab, output_of

RANKS = 16
IDLE_SECONDS = 5


def start_agent(nodes: int, each: int, env: Mapping[str, str] | None = None) -> dict[str, float]:
    """What one real agent, and then one PMIx_Init, cost in a step of that size."""
    with tempfile.NamedTemporaryFile(suffix=".xml") as topology:
        output_of("lstopo-no-graphics", "--force", topology.name)
        words = (
            BUILD / "bin/berth-agent",
            topology.name,
            str(nodes),
            str(each),
            PEERS / "pmix_init",
        )
        return dict(json.loads(output_of(PEERS / "agent_start", *words, env=env)))


def look_at_an_idle_agent(cluster: Lab) -> tuple[float, int]:
    """Its resident MiB and its wake-ups, while all its ranks are connected and none asks."""
    seen = cluster.folder / "seen"
    # Rank 0's shell looks at the agent, and the ranks wait until it has.
    status = "/proc/$(pgrep -n berth-agent)/task/*/status"
    look = f"sleep 2; cat {status}; echo later; sleep {IDLE_SECONDS}; cat {status}; touch {seen}"
    client = f"{BUILD}/tests/bin/pmix_client init put:card:64 collect check:card:64 await:{seen}"
    script = f"[ $PMI_RANK != 0 ] || {{ {look}; }} & {client} >/dev/null; wait"
    output = cluster.run("srun", "--berth-pmi", f"-n{RANKS}", "sh", "-c", script)
    seen.unlink()
    before, after = (
        sum(map(int, re.findall(r"^voluntary_ctxt_switches:\s+(\d+)", part, re.MULTILINE)))
        for part in output.split("later\n")
    )
    return int(re.findall(r"VmHWM:\s+(\d+)", output)[-1]) / 1024, after - before


def agent(bench: Bench) -> None:
    with lab("--nodes=1", f"--cpus={RANKS}") as cluster:
        bench.bound(
            "Agent: ready after exec", "ms", lambda: start_agent(1, RANKS)["agent_ms"], 10, 21
        )
        resident, wake_ups = look_at_an_idle_agent(cluster)
        bench.bound(f"Agent: peak resident memory at {RANKS} ranks", "MiB", lambda: resident, 10, 1)
        # In some releases the PMIx library's listener wakes every two seconds.
        bench.bound(f"Agent: wake-ups in {IDLE_SECONDS} idle seconds", "", lambda: wake_ups, 3, 1)


GROUPS = {"agent": agent}

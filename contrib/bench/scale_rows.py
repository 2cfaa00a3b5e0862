"""What cannot be run on real Slurm here: very large nodes, and very many of them."""

import json
import math
import statistics

from agent_rows import start_agent
from harness import PEERS, Bench, output_of

RANKS_EACH = 128
MODEL_NODES = 8192
# The model's assumptions. None is measured.
HOP_MS = 0.1
BYTES_PER_MS = 10e9 / 8 / 1000
CARD_BYTES = 64


def reservation(_bench: Bench) -> None:
    figures = json.loads(output_of(PEERS / "reservation_scale"))
    for part, noun in (("planner", "ranks on a node"), ("ledger", "live steps")):
        (usual, before), (large, after) = figures[part].items()
        print(
            f"The {part}: {before:.3g} ms at {usual} {noun}, {after:.3g} ms at {large},"
            f" ratio {after / before:.1f}"
        )


def simulate(nodes: int) -> dict[str, dict[str, int]]:
    """With one byte from each rank in the fence that carries data."""
    return dict(json.loads(output_of(PEERS / "scale_simulation", str(nodes), str(RANKS_EACH))))


def simulation(_bench: Bench) -> None:
    for nodes in (64, 512, 4096):
        figures = simulate(nodes)
        links, memory = figures["connections"], figures["memory_bytes"]
        print(f"{nodes} simulated nodes of {RANKS_EACH} ranks")
        for phase in ("vote", "layout", "fence", "fence_with_data"):
            rounds, at_srun, at_agent = figures[phase].values()
            print(
                f"    {phase:16}{rounds:2} rounds,{at_srun:10,} bytes at srun,"
                f"{at_agent:10,} at the busiest agent"
            )
        print(f"    connections     {links['srun']} at srun, {links['busiest_agent']} at an agent")
        print(
            f"    heap            {memory['srun']:,} bytes at srun, {memory['agent']:,} at an agent"
        )


def one_node_of(bench: Bench, nodes: int, most_mapped: str = "") -> dict[str, float]:
    env = {"BERTH_PMIX_MAP_RANKS": most_mapped}
    runs = [start_agent(nodes, RANKS_EACH, env) for _ in range(bench.rounds or 3)]
    medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    print(
        f"    {nodes * RANKS_EACH:9,} ranks{', all mapped' if most_mapped else '':12}",
        "agent {agent_ms:5.0f} ms,{agent_mib:5.0f} MiB;".format(**medians),
        "PMIx_Init {client_ms:5.0f} ms,{client_mib:5.0f} MiB".format(**medians),
        flush=True,
    )
    return medians


def model(bench: Bench) -> None:
    print(f"One real agent and its first client, in steps of {RANKS_EACH} ranks a node")
    for nodes in (1, 32, 512):
        one_node_of(bench, nodes)
    one_node_of(bench, 512, str(512 * RANKS_EACH))
    node = one_node_of(bench, MODEL_NODES)
    figures = simulate(MODEL_NODES)

    def on_the_wire(phase: str, scale: int = 1) -> float:
        rounds, at_srun, at_agent = figures[phase].values()
        # Each level of the tree has the whole result before it sends any of it on.
        levels = math.ceil(rounds / 2)
        return rounds * HOP_MS + (at_srun + levels * scale * at_agent) / BYTES_PER_MS

    parts = {
        "vote and layout": on_the_wire("vote") + on_the_wire("layout"),
        "agent ready": node["agent_ms"],
        "PMIx_Init, all of a node's ranks at once": node["client_ms"],
        "a fence with no data": on_the_wire("fence"),
        f"a fence that collects {CARD_BYTES} bytes a rank": on_the_wire(
            "fence_with_data", CARD_BYTES
        ),
    }
    print(
        f"A MODEL of {MODEL_NODES * RANKS_EACH:,} ranks, with {HOP_MS} ms a hop and"
        f" {BYTES_PER_MS * 8e-6:.0f} Gbit/s links. Slurm's own launch is left out."
    )
    for part, milliseconds in parts.items():
        print(f"    {part:44}{milliseconds:7.0f} ms")


GROUPS = {"reservation": reservation, "simulation": simulation, "model": model}

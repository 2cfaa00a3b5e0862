"""What cannot be run on real Slurm here: very large nodes, and very many of them."""

import json
import statistics

from agent_rows import start_agent
from harness import PEERS, Bench, output_of

RANKS_EACH = 128
MODEL_NODES = 8192
MAPPED_BY_DEFAULT = 4096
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
            f"    heap            {memory['srun']:,} bytes of tally and layout at srun,"
            f" {memory['agent']:,} of layout at an agent"
        )


def one_node_of(bench: Bench, nodes: int, most_mapped: int = MAPPED_BY_DEFAULT) -> dict[str, float]:
    env = {"BERTH_PMIX_MAP_RANKS": str(most_mapped)}
    runs = [start_agent(nodes, RANKS_EACH, env) for _ in range(bench.rounds or 3)]
    medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    ranks = nodes * RANKS_EACH
    print(
        f"    {ranks:9,} ranks{', all mapped' if ranks <= most_mapped else '':12}",
        "agent {agent_ms:5.0f} ms,{agent_mib:5.0f} MiB;".format(**medians),
        "PMIx_Init {client_ms:5.0f} ms,{client_mib:5.0f} MiB".format(**medians),
        flush=True,
    )
    return medians


def print_parts(title: str, parts: dict[str, float]) -> None:
    print(
        f"  {title}: {sum(parts.values()):.0f} ms, the most for {max(parts, key=parts.__getitem__)}"
    )
    for part, milliseconds in parts.items():
        print(f"    {part:56}{milliseconds:7.0f} ms")


def model(bench: Bench) -> None:
    print(f"One real agent and its first client, in steps of {RANKS_EACH} ranks a node")
    for nodes in (1, 32):
        one_node_of(bench, nodes)
    ranks = 512 * RANKS_EACH
    unmapped, mapped = one_node_of(bench, 512), one_node_of(bench, 512, ranks)
    # What OpenPMIx spends on each rank that it stores something of.
    ms_each, mib_each = ((mapped[key] - unmapped[key]) / ranks for key in ("agent_ms", "agent_mib"))
    print(f"    Mapping a rank takes {1000 * ms_each:.0f} us and {1024 * mib_each:.1f} KiB")
    node = one_node_of(bench, MODEL_NODES)
    runs = [json.loads(output_of(PEERS / "handshakes")) for _ in range(5)]
    link = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    print(
        f"A link takes {1000 * link['loop_ms']:.0f} us of CPU on srun's loop, and"
        f" {1000 * link['threads_ms']:.0f} us on one of its {link['threads']} handshake threads"
    )
    handshake = max(link["loop_ms"], link["threads_ms"] / link["threads"])
    figures = simulate(MODEL_NODES)
    depth = figures["fence"]["rounds"] // 2

    def on_the_wire(phase: str, scale: int = 1) -> float:
        rounds, at_srun, at_agent = figures[phase].values()
        # Each level of the tree has the whole result before it sends any of it on.
        return rounds * HOP_MS + (at_srun + depth * scale * at_agent) / BYTES_PER_MS

    ranks = MODEL_NODES * RANKS_EACH
    print(
        f"A MODEL of {ranks:,} ranks, with {HOP_MS} ms a hop, {BYTES_PER_MS * 8e-6:.0f} Gbit/s"
        " links and a core for each rank and thread."
        " Slurm's own launch is left out."
    )
    print_parts(
        "To the end of the first fence",
        {
            "srun's links, on its busiest thread": MODEL_NODES * handshake,
            "the vote and the layout": on_the_wire("vote") + on_the_wire("layout"),
            "the agent": node["agent_ms"],
            "PMIx_Init in one rank": node["client_ms"],
            "a fence with no data": on_the_wire("fence"),
        },
    )
    print_parts(
        f"Added if that fence collects {CARD_BYTES} bytes a rank",
        {
            "the network": on_the_wire("fence_with_data", CARD_BYTES),
            f"OpenPMIx's store ({ranks * mib_each:.0f} MiB), at the cost of mapping": ranks
            * ms_each,
        },
    )


GROUPS = {"reservation": reservation, "simulation": simulation, "model": model}

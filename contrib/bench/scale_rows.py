"""What cannot be run on real Slurm here: very large nodes, and very many of them."""

import json

from harness import PEERS, Bench, output_of


def reservation(_bench: Bench) -> None:
    figures = json.loads(output_of(PEERS / "reservation_scale"))
    for part, noun in (("planner", "ranks on a node"), ("ledger", "live steps")):
        (usual, before), (large, after) = figures[part].items()
        print(
            f"The {part}: {before:.3g} ms at {usual} {noun}, {after:.3g} ms at {large},"
            f" ratio {after / before:.1f}"
        )


def simulation(_bench: Bench) -> None:
    for nodes in (64, 512, 4096):
        print(output_of(PEERS / "scale_simulation", str(nodes), "128"), flush=True)


GROUPS = {"reservation": reservation, "simulation": simulation}

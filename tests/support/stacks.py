"""Jobs that hang on purpose, and what `berth stacks` says of them.

POSES and LATE_RANK are described at the top of their sources, in tests/programs/stacks/.
"""

import functools
import json
import re
from typing import NamedTuple

from support.lab import ROOT, TEST_BIN
from support.pmi import compile_with

POSES = TEST_BIN / "poses"
LATE_RANK = TEST_BIN / "late_rank"
LATE_RANK_SOURCE = ROOT / "tests/programs/stacks/late_rank.c"

# Only a failing test waits this long, however busy the machine is.
LONG_TIMEOUT = "--timeout=100"


class Place(NamedTuple):
    node: str
    pid: str


@functools.cache
def late_rank(mpi):
    if mpi == "openmpi4":
        return LATE_RANK
    return compile_with(mpi, LATE_RANK_SOURCE, "-O2")


def await_ranks(job, count, **options):
    """{rank: Place}, once that many ranks of a batch job have said that they are ready."""
    job.wait_for_output("ready ", count, **options)
    found = re.findall(r"^ready (\d+) (\S+) (\d+)$", job.output, re.MULTILINE)
    return {int(rank): Place(node, pid) for rank, node, pid in found}


def signal(lab, place, name="USR1"):
    lab.on(place.node, "kill", f"-{name}", place.pid)


def stacks(lab, *words, **options):
    return lab.run("berth", "stacks", LONG_TIMEOUT, *words, **options)


def groups(lab, *words, **options):
    answer = json.loads(stacks(lab, "--json", *words, **options).stdout)
    assert (answer["version"], answer["silent_nodes"]) == (1, [])
    return answer["groups"]


def lines(done):
    """The text's lines, with single spaces."""
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def assert_late_rank_is_first(found, places, late):
    first, rest = found
    assert (first["ranks"], first["nodes"]) == ([late], [places[late].node])
    assert first["frames"] == ["pause", "read_the_mesh", "main"]
    assert rest["ranks"] == sorted(set(places) - {late})
    assert rest["nodes"] == sorted({places[rank].node for rank in rest["ranks"]})
    assert rest["frames"][-2:] == ["MPI_Barrier", "main"]

"""A small message over Soft-RoCE, in the guest. The ratio means something; the times do not."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness import BUILD, ROOT, Bench, BenchError, Measure
from transport_rows import MPI_BENCH

# Below 200, berth-bench times each round trip by itself, as ib_send_lat does.
ITERATIONS = 199
MPI_ITERATIONS = 2000

# Runs each side whose name it reads, and prints one line for it. All spin, a core for each end.
SIDES = f"""
export BERTH_TRANSPORTS=verbs BERTH_IDLE=spin
pair() {{ mpirun.openmpi -n 2 --bind-to core "$@"; }}
berth() {{ pair berth-bench latency --size 8 --iterations {ITERATIONS} --json; }}
perftest() {{
    local words=(ib_send_lat --ib-dev=rxe0 --gid-index=1 --size=8 --iters={ITERATIONS} --CPU-freq)
    taskset -c 0 "${{words[@]}}" >&2 &
    until [[ $(ss -Hltn) ]]; do kill -0 $! || return; done
    taskset -c 1 "${{words[@]}}" 127.0.0.1 | awk '$1 == 8 {{print "{{\\"median_us\\":" $5 "}}"}}'
    wait
}}
mpi() {{ pair --mca btl self --mca osc sm "$@" {MPI_BENCH} latency 8 {MPI_ITERATIONS}; }}
ofi() {{ FI_PROVIDER=$1 mpi --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include "$1"; }}
provider() {{ FI_PROVIDER_PATH={BUILD}/lib/berth/fabric ofi berth; }}
rxd() {{ ofi 'verbs;ofi_rxd'; }}
ucx() {{
    UCX_TLS=ud_verbs,self UCX_NET_DEVICES=rxe0:1 UCX_UD_VERBS_ETH_DGID_CHECK=n \\
        mpi --mca pml ucx --mca pml_ucx_devices any
}}
while read -r side; do echo $("$side" </dev/null 2>log || cat log); done
"""


@contextmanager
def latencies() -> Iterator[Callable[[str], Measure]]:
    """Boots a guest, and gives a measure for each name in SIDES."""
    words = [str(ROOT / "contrib/lab/guest"), "--user", "--cores=2", "bash", "-c", "cd; " + SIDES]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(words, cwd=folder, stdin=pipe, stdout=pipe, text=True) as guest,
    ):

        def latency(side: str) -> float:
            assert guest.stdin and guest.stdout
            print(side, file=guest.stdin, flush=True)
            line = guest.stdout.readline()
            try:
                return float(json.loads(line)["median_us"])
            except ValueError:
                raise BenchError(f"{side} gave no latency in the guest: {line}") from None

        yield lambda side: lambda: latency(side)


def verbs(bench: Bench) -> None:
    with latencies() as of:
        peers = {"ib_send_lat": (of("perftest"), 1.15)}
        bench.compare("8-byte latency over verbs, in the guest", "us", of("berth"), peers, 15)


def fabric_verbs(bench: Bench) -> None:
    with latencies() as of:
        peers = {"verbs;ofi_rxd": (of("rxd"), 1.00), "UCX's UD": (of("ucx"), 1.00)}
        work = "MPI, 8-byte latency over verbs, in the guest"
        bench.compare(work, "us", of("provider"), peers, 9)


GROUPS = {"verbs": verbs, "fabric_verbs": fabric_verbs}

"""PSM2_MULTIRAIL=2, on a node whose last two HFIs of four are on the ranks' socket."""

import os
from pathlib import Path

import pytest
from support.steps import Holder, claimed, granted, said, wait_until_clean

CPU = min(os.sched_getaffinity(0))
BY_SOCKET = {"PSM2_MULTIRAIL": "2"}


@pytest.fixture(scope="module")
def lab(start_module_lab):
    lab = start_module_lab(nodes=1, cpus=16, contexts=4, hfis=4)
    numa = next(
        (node.name[4:] for node in Path(f"/sys/devices/system/cpu/cpu{CPU}").glob("node*")), 0
    )
    script = """cd /sys/class/infiniband
        for unit in 0 1; do
            echo 63 >hfi1_$unit/device/numa_node; echo 4000 >hfi1_$unit/device/local_cpulist
        done
        for unit in 2 3; do echo "$0" >hfi1_$unit/device/numa_node; done"""
    lab.on("n0", "sh", "-ec", script, numa)
    return lab


def test_a_rank_opens_the_rails_that_libpsm2_alone_would_and_is_counted_for_no_others(lab):
    for options, counts in [
        (["--berth=off"], (0, [])),
        (["--hfi-contexts=4"], (4, [])),
        ([], (0, [4])),
    ]:
        step = ("srun", "-n2", "-c8", *options, "taskset", "-c", CPU)
        holder = Holder(lab, *step, ranks=2, env=BY_SOCKET)
        assert lab.contexts_by_hfi("n0") == [0, 0, 2, 2]
        assert (granted(lab, "n0"), claimed(lab, "n0")) == counts
        assert not said(holder.release())
        wait_until_clean(lab)

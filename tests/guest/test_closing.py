"""libberth's close between two nodes under Slurm's PMIx, over verbs that lose packets."""

import pytest
from support.guest import Guest
from support.runtime import SCENARIO

pytestmark = [pytest.mark.guest, pytest.mark.extra]

# Slurm's PMIx makes a folder of the same name on each node, and the guest's share /tmp.
OWN_TMP = "--conf=TmpFS=/run/slurm/spool/%n"
# Only packets between the two devices are lost.
OWN_DEVICE = ("sh", "-c", 'BERTH_VERBS_DEVICE=rxe$SLURM_NODEID exec "$@"', "-")
VARIABLES = {"BERTH_TRANSPORTS": "verbs", "BERTH_IDLE": "sleep", "BERTH_STALL_SECONDS": 1}


def test_closing_waits_for_the_ranks_of_the_other_node():
    with Guest("--cores=2", "--nodes=2", "--loss=20", "--slurm", OWN_TMP) as guest:
        release = guest.new_path()
        srun = ("srun", "--mpi=pmix", "-N2", "--ntasks-per-node=2", *OWN_DEVICE)
        job = guest.start(*srun, SCENARIO, "uneven", release, user=True, env=VARIABLES)
        job.wait_for_output(" s to close its endpoint, for the other ranks to close theirs", 2)
        assert job.stdout == ""
        release.touch()
        assert job.wait(check=True).stdout == "closed\n" * 4

"""Unmodified MPI programs over libfabric's OPX provider. Nodes have 8 CPUs and 4 contexts."""

import re

import pytest
from support import intel, opx
from support.lab import ALLREDUCE_SOURCE, MPI_ALLREDUCE, needs_root, wait_until
from support.pmi import compile_with, mpi_client, mpirun_of
from support.steps import BUSY, NEVER, claimed, granted, said, status, wait_until_clean

pytestmark = [pytest.mark.extra, pytest.mark.timeout(1800)]  # The first builds libfabric.

LAUNCHERS = ["srun --mpi=pmix", "mpirun"]
HALF = ("-N2", "--ntasks-per-node=2", "--cpus-per-task=2")


@pytest.fixture(scope="module")
def small_lab(start_module_lab):
    opx.prefix()
    return start_module_lab(nodes=2, cpus=8, contexts=4)


@pytest.fixture
def lab(small_lab):
    yield small_lab
    small_lab.cancel_jobs()
    wait_until_clean(small_lab)


class Job:
    """A batch job whose ranks have passed an Allreduce, and keep their endpoints until `finish`."""

    def __init__(self, lab, launcher, *sbatch, program=MPI_ALLREDUCE, user=1, **variables):
        self._release = lab.new_path()
        script = f"{launcher} {program} {self._release}"
        self.batch = lab.submit(script, *sbatch, env=opx.environment(**variables), user=user)

    def up(self, count=1):
        def is_up():
            has_ended = self.batch.state() not in ("PENDING", "RUNNING")
            assert not has_ended, self.batch.output
            return self.batch.output.count("ok ranks=") >= count

        wait_until(is_up, lambda: self.batch.output)
        return self

    def finish(self):
        self._release.touch()
        return self.batch.wait(check=True)


def held(lab, node):
    return granted(lab, node) + sum(claimed(lab, node))


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_two_half_node_jobs_of_one_user_run_together_within_their_contexts(lab, launcher):
    first = Job(lab, launcher, *HALF).up()
    assert [(lab.contexts(node), held(lab, node)) for node in lab.nodes] == [(2, 2)] * 2
    second = Job(lab, launcher, *HALF).up()
    assert [(lab.contexts(node), held(lab, node)) for node in lab.nodes] == [(4, 4)] * 2
    assert opx.keys(lab, "n0") == opx.keys(lab, "n1")
    assert [len(key) for key in opx.keys(lab, "n0")] == [32, 32]
    assert not said(first.finish()) + said(second.finish())


@needs_root
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_killed_job_leaves_nothing_that_fails_the_next(lab, launcher):
    """With the same key, another user's ranks could not replace the files of the killed ones."""
    live = Job(lab, launcher, *HALF).up()
    kept = [opx.files(lab, node) for node in lab.nodes]
    doomed = Job(lab, launcher, *HALF, FI_OPX_UUID="c0ffee").up()
    assert "c0ffee" in opx.keys(lab, "n1")
    # OPX removes its files on any signal that it can catch, so no rank may get one of those first.
    ranks = {}
    for node in lab.nodes:
        maps = lab.on(node, "sh", "-c", "grep -ls opx.shm.c0ffee /proc/[0-9]*/maps", check=False)
        ranks[node] = [path.split("/")[2] for path in maps.stdout.split()]
        lab.on(node, "kill", "-STOP", *ranks[node])
    for node in lab.nodes:
        lab.on(node, "kill", "-KILL", *ranks[node], check=False)
    assert doomed.batch.wait().returncode != 0
    wait_until(lambda: [opx.files(lab, node) for node in lab.nodes] == kept)
    Job(lab, launcher, *HALF, user=2, FI_OPX_UUID="c0ffee").up().finish()
    live.finish()


def other_mpirun(name):
    """Its words for a rank on each node, the program, and the variables that it needs."""
    if name == "system":
        return "mpirun --map-by node -n 2", MPI_ALLREDUCE, {}
    # These MPIs bring a libfabric of their own, which has no OPX.
    ranks = f"-n 2 env LD_PRELOAD={opx.prefix()}/lib/libfabric.so.1"
    mpiexec = mpirun_of(name)
    if name == "openmpi5":
        return f"{mpiexec} --map-by node {ranks}", compile_with(name, ALLREDUCE_SOURCE), {}
    # Of MPICH only the launcher is used, as Intel's library runs under it and over OPX.
    more = intel.environment() | {"FI_PROVIDER": "opx", "I_MPI_OFI_LIBRARY_INTERNAL": "0"}
    return f"{mpiexec} -ppn 1 {ranks}", intel.allreduce(), more


@pytest.mark.parametrize("name", ["system", "openmpi5", "mpich5", "intel"])
def test_each_mpirun_of_a_job_has_one_key_of_its_own_on_all_nodes(lab, name):
    mpirun, program, more = other_mpirun(name)
    twice = f'twice() {{ {mpirun} "$@" & {mpirun} "$@" && wait $!; }}; twice'
    job = Job(lab, twice, "-N2", "--exclusive", program=program, SLURM_OVERLAP="1", **more).up(2)
    assert len(opx.keys(lab, "n0")) == 2
    assert opx.keys(lab, "n0") == opx.keys(lab, "n1")
    assert [(lab.contexts(node), claimed(lab, node)) for node in lab.nodes] == [(2, [1, 1])] * 2
    job.finish()


def test_a_jobs_own_key_reaches_its_mpirun_and_keeps_the_contexts_private(lab):
    key = "0123456789abcdef" * 2
    job = Job(lab, "mpirun", "-N2", "--ntasks-per-node=3", SLURM_BERTH_JOB_KEY=key).up()
    assert [(opx.keys(lab, node), lab.contexts(node)) for node in lab.nodes] == [({key}, 3)] * 2
    job.finish()


def test_spawned_ranks_have_their_parents_key(lab):
    """With another, they could not find their parent's file, and both would wait for ever."""
    script = f"mpirun -n 1 {mpi_client('openmpi4')} spawn any 1"
    done = lab.sbatch(script, "-N1", "--exclusive", env=opx.environment())
    assert "parent" in done.stdout


def test_a_key_that_opx_would_reject_is_replaced_aloud(lab):
    job = Job(lab, "mpirun", "-n2", FI_OPX_UUID="c0ffee-42").up()
    (key,) = opx.keys(lab, "n0")
    assert key != "00112233445566778899aabbccddeeff"  # What OPX falls back on.
    (line,) = said(job.finish())
    assert "FI_OPX_UUID=c0ffee-42 is replaced" in line


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_ranks_that_outnumber_their_share_share_if_opx_can_and_are_counted_if_not(
    start_lab, launcher
):
    lab = start_lab(nodes=2, cpus=10, contexts=[8, 10])  # The job's shares are 4 and 5.
    job = Job(lab, launcher, "-N2", "--ntasks-per-node=5").up()
    contexts = [3 if opx.can_share() else 5, 5]
    assert [lab.contexts(node) for node in lab.nodes] == contexts
    assert [held(lab, node) for node in lab.nodes] == contexts
    job.finish()


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_launch_that_can_never_fit_gets_one_message(lab, launcher):
    ranks = 33 if opx.can_share() else 5
    more = "--oversubscribe" if launcher == "mpirun" else "--overcommit"
    script = f"{launcher} {more} -n {ranks} {MPI_ALLREDUCE}"
    done = lab.sbatch(script, "-N1", "--exclusive", env=opx.environment(), check=False)
    assert done.returncode == NEVER
    *notes, reason, advice = said(done)
    assert not any("refused" in note for note in notes)  # srun's, on how it planned the step.
    assert re.search(rf"refused: n0 hfi1_0 needs \d+ contexts for {ranks} ranks .* has 4", reason)
    assert "try " in advice
    assert "PML cm" not in done.stdout


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_users_own_sharing_sizes_the_launch(lab, launcher):
    sharing = {"FI_OPX_CONTEXT_SHARING": "1", "FI_OPX_ENDPOINTS_PER_HFI_CONTEXT": "3"}
    job = Job(lab, launcher, "-w", "n0", "-n3", "--exclusive", **sharing).up()
    assert lab.contexts("n0") == held(lab, "n0") == (1 if opx.can_share() else 3)
    assert not [line for line in said(job.finish()) if "overridden" in line]


def test_the_users_wish_for_private_contexts_gives_way_aloud_where_it_does_not_fit(lab):
    job = Job(lab, "mpirun", "-w", "n0", "-n4", FI_OPX_CONTEXT_SHARING="0").up()
    assert lab.contexts("n0") == held(lab, "n0") == (2 if opx.can_share() else 4)
    assert len(said(job.finish())) == int(opx.can_share())


def test_a_launch_waits_for_contexts_that_a_neighbour_has_open(lab):
    neighbour = Job(
        lab, "srun --mpi=pmix --hfi-contexts=4", "-w", "n0", "-n4", FI_OPX_CONTEXT_SHARING="0"
    ).up()
    assert lab.contexts("n0") == 4
    script = f"mpirun {MPI_ALLREDUCE}"
    done = lab.sbatch(
        script, "-w", "n0", "-n2", "--berth-wait=0", env=opx.environment(), check=False
    )
    assert done.returncode == BUSY
    assert len(said(done)) == 2
    waiter = Job(lab, "mpirun", "-w", "n0", "-n2")
    waiter.batch.wait_for_output("waits up to")
    neighbour.finish()
    waiter.up().finish()


@pytest.mark.parametrize("own", [{}, {"FI_HOOK": "noop", "FI_PROVIDER_PATH": "/nowhere"}])
def test_a_program_claims_a_context_for_each_endpoint_until_it_closes_that(lab, own):
    first, second = lab.new_path(), lab.new_path()
    step = lab.start(
        "srun", "-w", "n0", opx.FABRIC_ENDPOINTS, first, second, env=opx.environment(**own)
    )
    step.wait_for_output("open=2")
    assert (lab.contexts("n0"), claimed(lab, "n0")) == (2, [2])
    first.touch()
    step.wait_for_output("open=1")
    wait_until(lambda: claimed(lab, "n0") == [1])
    # OPX keeps the context until the process ends, and nobody else may be given it.
    (device,) = status(lab, "n0")["devices"]
    assert (lab.contexts("n0"), device["free"]) == (2, 2)
    second.touch()
    step.wait(check=True)


def test_the_gate_lets_through_what_was_claimed(start_lab):
    lab = start_lab(nodes=1, cpus=8, contexts=4, plugin="mode=enforce")
    job = Job(lab, f"mpirun -n {4 if opx.can_share() else 2}", "-n4").up()
    assert lab.contexts("n0") == held(lab, "n0") == 2
    job.finish()


def test_ranks_that_ask_for_no_contexts_take_another_transport(lab):
    free_choice = {"OMPI_MCA_pml": None, "OMPI_MCA_btl": "self,tcp"}
    job = Job(lab, "srun --mpi=pmix --hfi-contexts=0", "-w", "n0", "-n2", **free_choice).up()
    assert lab.contexts("n0") == 0
    job.finish()


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_users_hfi_stands_and_otherwise_ranks_take_what_is_free(start_lab, launcher):
    lab = start_lab(nodes=1, cpus=8, contexts=3, hfis=2)
    shape = ("-n2", "--cpus-per-task=2")
    first = Job(lab, launcher, "-n1", "--cpus-per-task=4", FI_OPX_HFI_SELECT="1").up()
    assert lab.contexts_by_hfi("n0") == [0, 1]
    lab.command("port", "n0", "hfi1_1", "down")
    second = Job(lab, launcher, *shape, FI_OPX_HFI_SELECT="1").up()
    assert lab.contexts_by_hfi("n0")[1] == 1
    assert any("FI_OPX_HFI_SELECT=1 does not fit" in line for line in said(second.finish()))
    first.finish()

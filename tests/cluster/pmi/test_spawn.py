"""Spawned steps, and connections between the steps of a job."""

import re
import shutil

import pytest
from support.lab import wait_until
from support.manual import PRELUDE, block_with
from support.pmi import PMIX, SRUN, mpi_client, results, system_release

JOB = ["salloc", "-Q", "-N3", "-n9", "--ntasks-per-node=3"]
PARENT = [*JOB, *SRUN, "-N1", "-n2", "-wn0"]
SPAWNERS = ["openmpi4", "openmpi5", "mpich5"]
OVER_PSM2 = {"OMPI_MCA_pml": "cm", "OMPI_MCA_mtl": "psm2"}


class EmptyPsm2Connect(Exception):
    """Open MPI 5 has emptied its list of new peers when it counts them for psm2_ep_connect, which
    refuses an empty one. So it cannot spawn or connect over PSM2, under its own mpirun either."""


@pytest.fixture
def run_mpi(lab, request):
    """Like lab.run, but expects exactly that fault where Debian's Open MPI has it."""

    def run(*command, env):
        if env.get("OMPI_MCA_mtl") == "psm2" and system_release("ompi-c") >= (5,):
            reason = "Open MPI 5 cannot spawn or connect over PSM2"
            request.applymarker(
                pytest.mark.xfail(reason=reason, raises=EmptyPsm2Connect, strict=True)
            )
        done = lab.run(*command, env=env, check=False)
        if "connect error: Error in a function parameter" in done.stderr:
            raise EmptyPsm2Connect(done.stderr)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run


def any_transport():
    """The variables for a test that leaves the transport to Open MPI, unless it would take PSM2 and
    meet EmptyPsm2Connect."""
    return {"OMPI_MCA_pml": "ob1"} if system_release("ompi-c") >= (5,) else {}


def children(output):
    return sorted(line for line in output.splitlines() if line.startswith("child "))


@pytest.mark.parametrize(
    ("mpi", "env"),
    [
        ("openmpi4", {"OMPI_MCA_pml": "ob1"}),
        ("openmpi4", OVER_PSM2),
        ("openmpi4", {**OVER_PSM2, "BERTH_PMIX_MAP_RANKS": "0"}),
        ("openmpi5", {}),
        ("mpich5", {}),
    ],
)
def test_ranks_are_spawned_onto_another_node(lab, run_mpi, mpi, env):
    done = run_mpi(*PARENT, mpi_client(mpi), "spawn", "n2", "3", env=env)
    assert "parent ranks=2 others=3\n" in done.stdout
    assert "children ranks=3 others=2\n" in done.stdout
    assert children(done.stdout) == [f"child {r} app=0 on n2: first|:|two words" for r in range(3)]
    wait_until(lambda: lab.contexts("n2") == 0)


@pytest.mark.parametrize("mpi", SPAWNERS)
def test_several_programs_are_spawned_as_one_world_into_the_free_tasks(lab, mpi):
    done = lab.run(*PARENT, mpi_client(mpi), "spawn", "any", "2", "1", env=any_transport())
    assert "parent ranks=2 others=3\n" in done.stdout
    assert children(done.stdout) == [
        "child 0 app=0 on n0: first|:|two words",
        "child 1 app=0 on n1: first|:|two words",
        "child 2 app=1 on n1: second|:|two words",
    ]


def test_the_failures_page_spawns(lab):
    lab.write("spawner", f"#!/bin/sh\nexec {mpi_client('mpich5')} spawn any 3\n")
    done = lab.run("bash", "-c", PRELUDE + block_with("failures.md", "./spawner"))
    assert "parent ranks=1 others=3\n" in done.stdout


def test_the_room_of_children_that_have_ended_is_used_again(lab):
    # Over PSM2 a later spawn hangs, as docs/pmi.md says.
    done = lab.run(
        *PARENT, mpi_client("openmpi4"), "respawn", "n0", "1", "3", env={"OMPI_MCA_pml": "ob1"}
    )
    assert done.stdout.count("parent ranks=2 others=1\n") == 3


def test_a_pool_of_mpi4py_fills_the_universe(lab):
    script = lab.write(
        "pool.py",
        """
from mpi4py import MPI
from mpi4py.futures import MPIPoolExecutor

def where(_):
    return MPI.COMM_WORLD.size, MPI.Get_processor_name()

if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        answers = set(pool.map(where, range(8)))
    print({size for size, _ in answers}, "n0" in {node for _, node in answers})
""",
    )
    done = lab.run(
        "salloc",
        "-Q",
        "-N3",
        "-n3",
        "--ntasks-per-node=1",
        *SRUN,
        "-N1",
        "-n1",
        "/usr/bin/python3",
        script,
        env=any_transport(),
    )
    assert done.stdout == "{2} False\n"


@pytest.mark.parametrize(
    ("job", "step", "env"),
    [
        (["-n4"], [], {}),
        (["-n3", "--hfi-quota=0"], ["--hfi-contexts=0"], {"OMPI_MCA_pml": "ob1"}),
    ],
    ids=["whole node", "part of a node"],
)
def test_mpi4py_opens_and_closes_three_pools(lab, job, step, env):
    script = lab.write(
        "pools.py",
        """
from mpi4py.futures import MPIPoolExecutor

if __name__ == "__main__":
    for _ in range(3):
        with MPIPoolExecutor() as pool:
            print(sum(pool.map(abs, range(8))))
""",
    )
    parent = ["salloc", "-Q", "-N1", "-wn0", *job, *SRUN, "-n1", *step]
    done = lab.run(*parent, "/usr/bin/python3", script, env=env)
    assert done.stdout == "28\n" * 3
    assert "refused" not in done.stderr


def test_the_universe_is_the_allocations_task_count(lab):
    assert "ranks=2 nodes=1 universe=9" in lab.run(*PARENT, mpi_client("openmpi4")).stdout


@pytest.mark.parametrize(
    ("spawn", "why"),
    [
        ("spawn:40::true", "40 ranks of '/usr/bin/true' need a task's CPUs each"),
        ("spawn:1:elsewhere:true", "'elsewhere' is not a node of the allocation"),
        ("spawn:1::no-such-program", "there is no program 'no-such-program'"),
    ],
)
def test_a_spawn_that_cannot_work_returns_an_error_and_says_why(lab, spawn, why):
    done = lab.run(*PARENT, PMIX, "init", f"0@{spawn}", "fence")
    assert results(done.stdout, "spawn")[0].startswith("failed")
    assert results(done.stdout, "fence") == {0: "ok", 1: "ok"}
    assert why in done.stderr


def test_a_spawn_beyond_the_quota_returns_an_error(lab):
    job = [*JOB, "--hfi-quota=2", *SRUN, "-N1", "-n2", "-wn0"]
    done = lab.run(*job, PMIX, "init", "0@spawn:1:n0:true", "fence")
    assert results(done.stdout, "spawn") == {0: "failed OUT-OF-RESOURCE"}
    assert "rank 0 cannot spawn: the job's quota" in done.stderr


@pytest.mark.parametrize("update", ["cp srun new && mv new srun", "rm srun"])
def test_a_step_spawns_after_its_srun_has_been_replaced_or_removed(lab, update):
    go, srun = lab.new_path(), lab.folder / "srun"
    shutil.copy(lab.run("sh", "-c", "command -v srun").stdout.strip(), srun)
    actions = ["init", f"await:{go}", "spawn:1::true"]
    job = lab.start(*JOB, srun, "--berth-pmi", "-N1", "-n1", PMIX, *actions)
    job.wait_for_output("init size=1")
    lab.run("sh", "-c", update)
    go.touch()
    assert results(job.wait(check=True).stdout, "spawn") == {0: "ok"}


def test_a_child_has_its_parents_key_and_a_private_context(lab):
    gets = "get:berth.job_key get:berth.hfi.sharers get:pmix.parent:job"
    child = lab.write("child", f"#!/bin/sh\nexec {PMIX} init {gets}\n")
    done = lab.run(
        *JOB, *SRUN, "-N1", "-n1", PMIX, "init", "get:berth.job_key", f"spawn:1:n1:{child}"
    )
    keys = re.findall(r"get ([0-9a-f]{32})\n", done.stdout)
    assert len(keys) == 2 and keys[0] == keys[1]
    assert "0 get 1\n" in done.stdout
    assert re.search(r"0 get berth\.\S+:0\n", done.stdout)


@pytest.mark.parametrize("ending", ["exits", "is killed"])
def test_children_end_with_their_parent(lab, ending):
    end, done = lab.new_path(), lab.new_path()
    parent = f"srun --berth-pmi -N1 -n1 {PMIX} init spawn:1:n2:sleep+1234 await:{end}"
    script = f"{parent} & echo srun=$!; wait; echo over; until [ -e {done} ]; do sleep 0.1; done"
    job = lab.start(*JOB, "bash", "-c", script)
    job.wait_for_output("spawn ok")

    def child_runs():
        return lab.on("n2", "pgrep", "-fx", "sleep 1234", check=False).returncode == 0

    wait_until(child_runs)
    if ending == "exits":
        end.touch()
    else:
        lab.on("head", "kill", "-KILL", re.search(r"srun=(\d+)", job.stdout)[1])
    job.wait_for_output("over")
    wait_until(lambda: not child_runs())
    done.touch()
    job.wait(check=True)


def test_a_child_that_fails_ends_a_parent_that_would_wait_for_it(lab):
    done = lab.run(*PARENT, PMIX, "init", "0@spawn:1::false", "lookup:never:1000", check=False)
    assert done.returncode == 1
    assert "the spawned step of '/usr/bin/false' failed with status 1" in done.stderr


@pytest.mark.parametrize("mpi", ["openmpi4", "mpich5"])
def test_a_child_that_is_no_mpi_program_ends_the_parent_that_waits_for_it(lab, mpi):
    done = lab.run(*PARENT, mpi_client(mpi), "other", "true", check=False)
    assert done.returncode == 1
    assert "the spawned program '/usr/bin/true' exited without MPI_Init" in done.stderr


def test_mpi_gets_an_error_from_a_spawn_that_cannot_fit(lab):
    done = lab.run(*JOB, *SRUN, "-N1", "-n1", mpi_client("openmpi4"), "spawn", "any", "40")
    assert done.stdout == "spawn failed\n"


def two_steps(first, second):
    step = "srun --berth-pmi --exact --overlap"
    return (
        f"set -e; {step} -N2 -n2 -wn0,n1 {first} & {second.format(f'{step} -N1 -n3 -wn2')}; wait $!"
    )


@pytest.mark.parametrize(
    ("mpi", "env"),
    [
        ("openmpi4", {"OMPI_MCA_pml": "ob1"}),
        ("openmpi4", {**OVER_PSM2, "SLURM_BERTH_JOB_KEY": "0123456789abcdef" * 2}),
        ("openmpi5", {}),
        (
            "mpich5",
            {"UCX_TLS": "tcp"},
        ),  # With more transports, its port does not fit its own limit.
    ],
)
def test_two_steps_of_a_job_accept_and_connect(lab, run_mpi, mpi, env):
    program, log = mpi_client(mpi), lab.new_path()
    connect = f"until grep -qs published {log}; do sleep 0.05; done; {{}} {program} connect"
    done = run_mpi(*JOB, "bash", "-c", two_steps(f"{program} accept >{log}", connect), env=env)
    assert "connected ranks=3 others=2\n" in done.stdout
    assert "accepted ranks=2 others=3\n" in log.read_text()


def test_connected_steps_read_each_others_data(lab):
    def side(own, other):
        reads = "check:k:300:0,1 get:berth.hfi.devices:1"
        return f"{PMIX} init put:k:300 0@publish:{own}:self connect:{other} {reads} disconnect"

    done = lab.run(*JOB, "bash", "-c", two_steps(side("a", "b"), "{} " + side("b", "a")))
    assert done.stdout.count("check ok") == done.stdout.count("disconnect ok") == 5
    assert done.stdout.count("get hfi1_0") == 5


def test_a_step_reads_the_grant_of_another_that_has_put_nothing(lab):
    def side(own, other):
        reads = "0@get:berth.hfi.devices:1 0@get:pmix.fab.endpt:1"
        return f"{PMIX} init 0@publish:{own}:self connect:{other} {reads} disconnect"

    done = lab.run(*JOB, "bash", "-c", two_steps(side("a", "b"), "{} " + side("b", "a")))
    assert done.stdout.count("0 get hfi1_0") == 4


@pytest.mark.parametrize("connected", [True, False])
def test_a_step_that_fails_ends_those_that_are_still_connected_to_it(lab, connected):
    step, end = "srun --berth-pmi --exact --overlap -N1 -n1", lab.new_path()
    part = "" if connected else "disconnect"
    dying = f"{step} -wn0 {PMIX} init publish:a:self connect:b {part} die await:/never"
    other = f"{step} -wn1 {PMIX} init publish:b:self connect:a {part} await:{end}"
    after = "" if connected else f"touch {end};"
    done = lab.run(*JOB, "bash", "-c", f"{other} & {dying}; {after} wait $!", check=False)
    assert done.returncode == connected
    assert ("since it is connected to berth." in done.stderr) == connected


def test_another_job_does_not_see_a_published_name(lab):
    end = lab.new_path()
    job = lab.start(*SRUN, "-n1", PMIX, "init", "publish:k:private", f"await:{end}")
    job.wait_for_output("publish ok")
    done = lab.run(*SRUN, "-n1", PMIX, "init", "lookup:k")
    assert results(done.stdout, "lookup") == {0: "failed NOT-FOUND"}
    end.touch()
    job.wait(check=True)

"""Gets that are answered from shared memory."""

import pytest
from support.lab import MPI_ALLREDUCE, wait_until
from support.pmi import PMIX, SRUN, agent_on, all_ok, answers, mpi_client, results

# Rank N is on node N % 3.
STEP = [*SRUN, "-n9", "-marbitrary", "-w" + ",".join(["n0", "n1", "n2"] * 3)]
TABLES = {"BERTH_PMIX_TABLE_RANKS": "9"}


def pmix(lab, *actions, env=TABLES):
    return lab.run(*STEP, PMIX, "init", *actions, env=env)


def test_a_rank_reads_other_nodes_values_while_its_agent_is_stopped(lab):
    stopped, resumed = lab.new_path(), lab.new_path()
    first = ["put:k:64", "collect", "0@check:k:64:1,2"]
    rest = [f"await:{stopped}", "0@check:k:64:4,5,7,8", f"await:{resumed}", "check:k:64"]
    job = lab.start(*STEP, PMIX, "init", *first, *rest, env=TABLES)
    job.wait_for_output("0 check ok")
    agent = agent_on(lab, "n0")
    lab.on("n0", "kill", "-STOP", agent)
    try:
        wait_until(lambda: lab.on("n0", "ps", "-o", "state=", agent).stdout.strip() == "T")
        stopped.touch()
        job.wait_for_output("0 check ok", 2)
    finally:
        lab.on("n0", "kill", "-CONT", agent)
    resumed.touch()
    all_ok(job.wait(check=True), 9)


def test_values_of_every_size_arrive_whole(lab):
    sizes = [1, 4096, 4097, 1 << 20]
    puts, checks = ([f"{verb}:k{size}:{size}" for size in sizes] for verb in ("put", "check"))
    all_ok(pmix(lab, *puts, "collect", *checks), 9)


def test_more_keys_than_there_are_tables(lab):
    puts, checks = ([f"{verb}:k{n}:{n + 1}" for n in range(20)] for verb in ("put", "check"))
    all_ok(pmix(lab, *puts, "collect", *checks), 9)


def test_a_get_sees_what_a_later_fence_or_get_has_brought(lab):
    first = ["say:k:first", "collect", "0@get:k:1", "0@get:k:2", "0@get:k:4", "fence"]
    second = ["say:k:second", "collect", "0@get:k:5", "0@get:k:7", "0@get:k:4", "fence"]
    third = ["say:k:third", "say:new:key", "fence", "0@get:new:8", "0@get:k:8", "fence"]
    got = answers(pmix(lab, *first, *second, *third).stdout, 0, "get")
    assert got == [*["first"] * 3, *["second"] * 3, "key", "third"]


def test_open_mpi_over_psm2_reads_a_table(lab):
    release = lab.new_path()
    env = {**TABLES, "OMPI_MCA_pml": "cm", "OMPI_MCA_mtl": "psm2"}
    job = lab.start(*STEP, MPI_ALLREDUCE, release, env=env)
    job.wait_for_output("ok ranks=9")
    ranks = lab.on("n0", "pgrep", "-x", MPI_ALLREDUCE.name).stdout.split()
    assert len(ranks) == 3
    for rank in ranks:
        assert "memfd:berth-values" in lab.on("n0", "cat", f"/proc/{rank}/maps").stdout
    release.touch()
    job.wait(check=True)


@pytest.mark.parametrize("mpi", ["openmpi4", "openmpi5", "mpich5"])
def test_an_mpi_runs_with_the_reader_loaded(lab, mpi):
    done = lab.run(*STEP, mpi_client(mpi), env={**TABLES, "LD_DEBUG": "files"})
    assert "ok ranks=9" in done.stdout
    assert "berth_tables.so" in done.stderr


def test_neither_other_programs_nor_a_ranks_children_load_the_reader(lab):
    assert "berth_tables" not in lab.run(*STEP, "env", env=TABLES).stdout
    done = pmix(lab, "getenv:LD_PRELOAD")
    assert results(done.stdout, "getenv") == dict.fromkeys(range(9), "unset")
    done = pmix(lab, "getenv:LD_PRELOAD", env={**TABLES, "LD_PRELOAD": "libm.so.6"})
    assert results(done.stdout, "getenv") == dict.fromkeys(range(9), "libm.so.6")

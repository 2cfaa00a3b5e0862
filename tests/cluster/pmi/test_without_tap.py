"""With the tap off, the server has only what OpenPMIx tells its host."""

from support.pmi import PMIX, SRUN, all_ok, mpi_client, results, server_release

NO_TAP = {"BERTH_PMIX_TAP": "no"}
SIX = [*SRUN, "-N3", "-n6", "--ntasks-per-node=2"]


def test_gets_wait_for_the_first_commit_and_find_what_no_fence_collected(lab):
    first = ["put:a:10", "expect:a:10", "1@get:berth.grant:2", "collect"]
    later = ["put:b:20", "fence", "0@check:b:20:1,2"]
    all_ok(lab.run(*SRUN, "-N3", "-n3", PMIX, "init", *first, *later, env=NO_TAP), 3)


def test_open_mpi_spawns(lab):
    parent = ["salloc", "-Q", "-N3", "-n9", "--ntasks-per-node=3", *SRUN, "-N1", "-n2", "-wn0"]
    env = {**NO_TAP, "OMPI_MCA_pml": "ob1"}
    done = lab.run(*parent, mpi_client("openmpi4"), "spawn", "n2", "3", env=env)
    assert "parent ranks=2 others=3\n" in done.stdout


def test_a_stall_report_names_all_ranks_of_the_late_node(lab):
    go, late = lab.new_path(), lab.new_path()
    actions = ["init", f"await:{go}", f"2@await:{late}", "fence"]
    job = lab.start(*SIX, PMIX, *actions, env={**NO_TAP, "BERTH_STALL_SECONDS": "1"})
    job.wait_for_output("init size=6", 6)
    go.touch()
    job.wait_for_output("berth:   ranks 2-3 on n1: running")
    late.touch()
    all_ok(job.wait(check=True), 6)


def test_a_crash_behind_a_wrapper_is_noticed(lab):
    script = f"{PMIX} init fence 3@die await:/never; exec sleep 1000"
    done = lab.run(*SIX, "sh", "-c", script, env=NO_TAP, check=False)
    assert "rank 3 on n1 died, or closed its connection, without finalizing" in done.stderr


def test_no_rank_is_told_that_a_fence_without_a_dead_rank_succeeded(lab):
    actions = ["init", "listen:-402", "fence", "3@die", "event", "collect"]
    env = {**NO_TAP, "BERTH_ON_RANK_DEATH": "continue"}
    done = lab.run(*SIX, PMIX, *actions, env=env, check=False)
    assert "ok" not in results(done.stdout, "collect").values()
    if server_release() < (4, 2, 3):
        assert results(done.stdout, "collect") == dict.fromkeys(
            [0, 1, 2, 4, 5], "failed UNREACHABLE"
        )
    else:
        assert "ending the step, since a fence has failed" in done.stderr

"""Fences, direct modex, groups, names and the grant's keys."""

import pytest
from support.lab import wait_until
from support.pmi import PMIX, SRUN, WIRE, all_ok, answers, replies, results

MIB = 1 << 20
INIT = "cmd=init pmi_version=1 pmi_subversion=1"
FINALIZE = "cmd=finalize"


def pmix(lab, *actions, shape=("-N3", "-n5"), **options):
    return lab.run(*SRUN, *shape, PMIX, "init", *actions, **options)


@pytest.mark.parametrize("fence", ["collect", "fence"])
def test_8_mib_from_each_rank_arrive_whole(lab, fence):
    done = pmix(lab, f"put:big:{8 * MIB}", fence, f"check:big:{8 * MIB}", "fence")
    all_ok(done, 5)
    assert len(results(done.stdout, "check")) == 5


@pytest.mark.parametrize("fence", ["collect", "fence"])
def test_a_value_of_64_mib_arrives_whole(lab, fence):
    actions = [f"0@put:big:{64 * MIB}", fence, f"1@check:big:{64 * MIB}:0", "fence"]
    done = pmix(lab, *actions, shape=["-N2", "-n2"])
    all_ok(done, 2)
    assert results(done.stdout, "check") == {1: "ok"}


def test_a_get_with_no_fence_waits_for_the_commit(lab):
    """Rank 0's second key comes late. Its name also ends the job key, which is among its data."""
    late = lab.new_path()
    actions = ["put:a:10", "expect:a:10", f"0@await:{late}", "put:b:20", "expect:b:20"]
    job = lab.start(
        *SRUN, "-N3", "-n5", PMIX, "init", *actions, env={"SLURM_BERTH_JOB_KEY": "ab" * 16}
    )
    job.wait_for_output("put ok", 9)
    late.touch()
    done = job.wait(check=True)
    all_ok(done, 5)
    assert done.stdout.count("expect ok") == 10


def test_fences_over_different_sets_of_ranks_do_not_meet(lab):
    odd = [f"{rank}@{action}" for rank in (1, 3) for action in ("collect:3,1", "check:k:9:1,3")]
    even = [f"{rank}@collect:0,2,4" for rank in (0, 2, 4)]
    done = pmix(lab, "put:k:9", *odd, *even, *even, "fence", shape=["-N3", "-n5", "-mcyclic"])
    all_ok(done, 5)
    assert len(results(done.stdout, "collect")) == 5


def test_a_node_that_finishes_early_breaks_neither_gets_nor_fences(lab):
    """n0 is the root of the tree, and so lies between the other two."""
    gone = lab.new_path()
    late = ["check:k:100", "collect:1,2"]
    actions = ["init", "put:k:100", "0@finish:0", f"await:{gone}", *late]
    job = lab.start(*SRUN, "-N3", "-n3", PMIX, *actions)
    job.wait_for_output("put ok", 3)
    wait_until(lambda: lab.on("n0", "pgrep", "berth-agent", check=False).returncode == 1)
    gone.touch()
    done = job.wait(check=True)
    all_ok(done, 3)
    assert results(done.stdout, "collect") == {1: "ok", 2: "ok"}


def test_gets_that_race_the_end_of_their_node_are_answered(lab):
    for _ in range(10):
        gets = [f"0@check:k:{MIB}:{rank}" for rank in range(1, 9)]
        all_ok(pmix(lab, f"put:k:{MIB}", "fence", *gets, shape=["-N3", "-n9", "-mcyclic"]), 9)


def test_a_fence_that_timed_out_can_be_tried_again(lab):
    go = lab.new_path()
    actions = ["init", "0@fence:all:1", "1@fence:all:1", f"await:{go}", "collect", "collect"]
    job = lab.start(*SRUN, "-N3", "-n3", PMIX, *actions)
    job.wait_for_output("fence failed TIMEOUT", 2)
    go.touch()
    assert job.wait(check=True).stdout.count("collect ok") == 6


def test_a_fence_that_times_out_within_a_node_fails_for_all_its_ranks(lab):
    """The library ends this fence by itself, since rank 3 keeps the node from completing it."""
    go = lab.new_path()
    actions = ["init", "fence", *(f"{rank}@collect:all:1" for rank in range(3)), f"await:{go}"]
    job = lab.start(*SRUN, "-N1", "-n4", PMIX, *actions)
    job.wait_for_output("collect", 3)
    go.touch()
    done = job.wait(check=True)
    assert results(done.stdout, "collect") == dict.fromkeys(range(3), "failed TIMEOUT")


def test_a_fence_that_fails_leaves_the_next_one_alone(lab):
    actions = ["init", "3@finish:0", "collect", "fence:0,1,2"]
    done = lab.run(*SRUN, "-n4", "-marbitrary", "-wn1,n1,n1,n2", PMIX, *actions)
    assert results(done.stdout, "collect") == dict.fromkeys(range(3), "failed UNREACHABLE")
    assert results(done.stdout, "fence") == dict.fromkeys(range(3), "ok")


def test_a_group_has_one_context_id_of_its_own(lab):
    groups = {0: "a:0,2,4", 1: "b:1,3", 2: "a:0,2,4", 3: "b:1,3", 4: "a:0,2,4"}
    actions = [f"{rank}@{verb}:{groups[rank]}" for verb in ("group", "ungroup") for rank in groups]
    done = pmix(lab, *actions)
    all_ok(done, 5)
    ids = results(done.stdout, "group")
    assert ids[0] == ids[2] == ids[4] != ids[1] == ids[3]
    assert int(ids[0]) > 0


@pytest.mark.parametrize(("nodes", "ranks"), [(1, "0,1,2"), (3, "all")])
def test_a_group_that_openpmix_takes_for_local_is_destructed_again_and_again(lab, nodes, ranks):
    """OpenPMIx 5 calls its host twice for each of these destructs."""
    done = pmix(lab, *[f"group:g:{ranks}", "ungroup:g"] * 3, "fence", shape=[f"-N{nodes}", "-n3"])
    all_ok(done, 3)
    assert done.stdout.count("ungroup ok") == 9


def test_each_component_is_a_process_set(lab):
    client = [PMIX, "init", "0@query:pmix.qry.psets", "2@query:pmix.qry.pmems:1"]
    done = lab.run(*SRUN, "-N1", "-n1", *client, ":", "-N2", "-n2", *client)
    assert results(done.stdout, "query") == {0: "berth://app/0,berth://app/1", 2: "1 2"}


def test_an_event_reaches_the_ranks_of_other_nodes(lab):
    done = pmix(lab, "listen:-5000", "fence", "0@notify:-5000", "3@event", "4@event", "fence")
    assert results(done.stdout, "event") == {3: "-5000 from 0", 4: "-5000 from 0"}


def test_a_name_lasts_from_publish_to_unpublish(lab):
    actions = ["4@lookup:k:100", "0@publish:k:7", "fence", "1@publish:k:other", "fence"]
    done = pmix(lab, *actions, "0@unpublish:k", "fence", "2@lookup:k", "3@lookup:k:1")
    assert results(done.stdout, "publish") == {0: "ok", 1: "failed DUPLICATE KEY"}
    assert results(done.stdout, "lookup") == {4: "7", 2: "failed NOT-FOUND", 3: "failed TIMEOUT"}


def test_a_name_that_is_to_be_read_once_is_read_once(lab):
    done = pmix(lab, "0@publish:k:text:once", "fence", "lookup:k")
    assert sorted(results(done.stdout, "lookup").values()) == ["failed NOT-FOUND"] * 4 + ["text"]


def test_a_rank_reads_its_grant_with_no_fence(lab):
    keys = ["berth.hfi.devices", "berth.hfi.contexts", "berth.job_key", "pmix.fab.endpt"]
    keys += ["pmix.dev.dist", "pmix.alloc.net"]
    script = 'echo "$SLURM_PROCID key $BERTH_JOB_KEY"; exec "$@"'
    client = ["sh", "-c", script, "sh", PMIX, "init", *(f"get:{key}" for key in keys)]
    done = lab.run(*SRUN, "-N3", "-n6", "--ntasks-per-node=2", *client)
    all_ok(done, 6)
    key = results(done.stdout, "key")[5]
    got = answers(done.stdout, 5, "get")
    assert got[:5] == ["hfi1_0", "2", key, "hfi1_0", "hfi1_0"]
    assert "pmix.alloc.nettype=psm2" in got[5]
    assert f"pmix.alloc.endpts=1 pmix.alloc.endpts.nd=2 pmix.alloc.nsec={key}" in got[5]


@pytest.mark.parametrize(("most", "first"), [("5", []), ("4", ["berth.hfi.devices"])])
def test_the_standards_keys_are_read_from_another_node_with_no_fence(lab, most, first):
    """Only in a step past the limit must one of Berth's own keys fetch them."""
    keys = [*first, "pmix.fab.endpt", "pmix.dev.dist", "pmix.alloc.net", "pmix.cpuset"]
    gets = [f"0@get:{key}:4" for key in keys]
    done = pmix(lab, *gets, "fence", env={"BERTH_PMIX_GRANT_RANKS": most})
    *devices, fabric, cpus = answers(done.stdout, 0, "get")
    assert devices == ["hfi1_0"] * (len(keys) - 2)
    assert "pmix.alloc.nettype=psm2" in fabric
    assert cpus.startswith("hwloc:")


@pytest.mark.parametrize(("most", "far"), [("3", "n2"), ("2", "failed NOT-FOUND")])
def test_only_a_step_within_the_limit_is_mapped_whole(lab, most, far):
    actions = ["0@get:pmix.hname:2", "1@get:pmix.hname", "put:k:9", "fence", "check:k:9", "fence"]
    done = pmix(lab, *actions, shape=["-N3", "-n3"], env={"BERTH_PMIX_MAP_RANKS": most})
    assert results(done.stdout, "get") == {0: far, 1: "n1"}
    assert results(done.stdout, "check") == dict.fromkeys(range(3), "ok")


def test_all_protocols_read_the_same_grant_of_a_rank_on_another_node(lab):
    shape = ["--exclusive", "-n4", "-marbitrary", "-wn0,n1,n1,n1"]
    done = pmix(lab, "0@get:berth.hfi.contexts:3", "1@get:berth.hfi.contexts", "fence", shape=shape)
    assert results(done.stdout, "get") == {0: "3", 1: "3"}
    gets = ["cmd=get key=berth.hfi.contexts", "cmd=get key=berth.hfi.contexts.3"]
    done = lab.run(*SRUN, *shape, *WIRE, INIT, *gets, "cmd=barrier_in", FINALIZE)
    assert replies(done.stdout, 0)[1:3] == [f"cmd=get_result rc=0 value={n}" for n in (1, 3)]


def test_a_pmi_1_value_is_whole_or_refused_aloud(lab):
    puts = ["1@cmd=put key=fits value={x*1023}", "1@cmd=put key=long value={x*1024}"]
    gets = ["cmd=barrier_in", "cmd=get key=fits", "cmd=get key=long"]
    done = lab.run(*SRUN, "-N3", "-n3", *WIRE, INIT, *puts, *gets, FINALIZE)
    assert "rc=-1" in replies(done.stdout, 1)[2]
    assert replies(done.stdout, 2)[2] == "cmd=get_result rc=0 value={x*1023}"
    assert "rc=-1" in replies(done.stdout, 2)[3]
    assert "berth: rank 1 on n1: the put of key 'long' with 1024 bytes failed" in done.stderr


def test_the_mapping_of_128_cyclic_ranks_a_node_is_compacted(start_lab):
    lab = start_lab(nodes=3, cpus=128, hfis=0)
    get = f"{INIT}\ncmd=get key=PMI_process_mapping\n{FINALIZE}\n"
    script = '[ $PMI_RANK != 383 ] || { printf %s "$0" >&$PMI_FD; head -n3 <&$PMI_FD; }'
    done = lab.run(*SRUN, "-N3", "-n384", "-mcyclic", "bash", "-c", script, get)
    assert "cmd=get_result rc=0 value=(vector,(0,3,1))\n" in done.stdout


def test_a_tree_of_three_levels_carries_fences_and_gets(start_lab):
    lab = start_lab(nodes=11, cpus=1, hfis=0)
    actions = ["put:a:50", "collect", "check:a:50", "put:b:50", "expect:b:50"]
    all_ok(pmix(lab, *actions, "9@fence:9,10", "10@fence:9,10", shape=["-N11", "-n11"]), 11)

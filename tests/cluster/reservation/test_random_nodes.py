"""Random nodes and requests: the real libpsm2 takes no more contexts than were planned."""

import json
import math
import random

from support.lab import OPEN_ENDPOINTS
from support.steps import NEVER, said

NODES = 4
REQUESTS = 24
CPUS = 12


def can_fit(hfis, each, ranks, endpoints, rails, contexts):
    """Whether an idle node has room, by the manual's rules and not by the planner's code."""
    if rails > hfis:
        return False
    on_each = 1 if endpoints > 1 else 8 if contexts else 4
    fewest = math.ceil(ranks / on_each) * endpoints * rails
    # A rank's endpoints are all on the same HFIs.
    places = each // endpoints * (hfis // rails)
    wanted = contexts or fewest
    return fewest <= wanted <= hfis * each and wanted // (endpoints * rails) <= places


def test_libpsm2_keeps_to_the_plan_and_each_refusal_is_right(start_lab):
    dice = random.Random(3)
    hfis = [1 + node % 2 for node in range(NODES)]
    sizes = [dice.randint(2, 7) for _ in hfis]
    lab = start_lab(nodes=NODES, cpus=CPUS, hfis=hfis, contexts=sizes)
    admitted = 0
    for _ in range(REQUESTS):
        number, ranks = dice.randrange(NODES), dice.randint(1, CPUS)
        endpoints, rails = dice.choice([1, 1, 1, 2]), dice.choice([1, 1, 1, 2])
        contexts = dice.choice([None, None, dice.randint(1, 6)])
        node = lab.nodes[number]
        options = ["-w", node, f"-n{ranks}", f"--hfi-endpoints-per-task={endpoints}"]
        options += ["--exclusive"] if dice.random() < 0.5 else []
        options += [f"--hfi-rails={rails}"] if rails > 1 else []
        options += [f"--hfi-contexts={contexts}"] if contexts else []
        if not can_fit(hfis[number], sizes[number], ranks, endpoints, rails, contexts):
            refused = lab.run("srun", *options, "hostname", check=False)
            assert (refused.returncode, refused.stdout) == (NEVER, ""), options
            assert f"refused: {node} " in said(refused)[0]
            continue
        release = lab.new_path()
        hold = f'cat "$BERTH_GRANT"; exec {OPEN_ENDPOINTS} --count={endpoints} --hold={release}'
        step = lab.start("srun", *options, "sh", "-c", hold)
        step.wait_for_output(f"ok endpoints={endpoints}", ranks)
        grant = json.loads(next(line for line in step.stdout.splitlines() if line.startswith("{")))
        for unit, taken in enumerate(lab.contexts_by_hfi(node)):
            assert taken <= grant["devices"]["contexts"].get(f"hfi1_{unit}", 0), options
        assert lab.contexts(node) >= min(grant["contexts"], ranks), options
        release.touch()
        step.wait(check=True)
        admitted += 1
    assert REQUESTS // 4 <= admitted <= REQUESTS - REQUESTS // 4


def test_the_answer_does_not_depend_on_the_launch_node(lab):
    for options in (["-n20", "--mpi=pmi2", "--berth=verbose"], ["-n4", "--hfi-contexts=7"]):
        step = ("srun", "-N2", "--exclusive", *options, "true")
        answers = [lab.run(*step, check=False), *(lab.on(n, *step, check=False) for n in lab.nodes)]
        texts = {tuple(line.split(" ", 3)[3] for line in said(answer)) for answer in answers}
        assert len(texts) == 1
        assert texts != {()}

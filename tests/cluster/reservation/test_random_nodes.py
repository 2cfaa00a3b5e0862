"""Random nodes and requests: the real libpsm2 takes no more contexts than were planned."""

import json
import random

from support.lab import OPEN_ENDPOINTS
from support.steps import NEVER, said

NODES = 4
REQUESTS = 16


def test_libpsm2_keeps_to_the_plan(start_lab):
    dice = random.Random(3)
    hfis = [1 + node % 2 for node in range(NODES)]
    lab = start_lab(nodes=NODES, cpus=12, hfis=hfis, contexts=[dice.randint(2, 7) for _ in hfis])
    admitted = 0
    for _ in range(REQUESTS):
        node, ranks = dice.choice(lab.nodes), dice.randint(1, 12)
        endpoints = dice.choice([1, 1, 1, 2])
        options = [f"-n{ranks}", f"--hfi-endpoints-per-task={endpoints}"]
        for option in ("--exclusive", "--hfi-rails=2", f"--hfi-contexts={dice.randint(1, 6)}"):
            options += (
                [option] if dice.random() < (0.7 if option == "--exclusive" else 0.25) else []
            )
        release = lab.new_path()
        hold = f'cat "$BERTH_GRANT"; exec {OPEN_ENDPOINTS} --count={endpoints} --hold={release}'
        if (trial := lab.run("srun", "-w", node, *options, "true", check=False)).returncode != 0:
            assert trial.returncode == NEVER
            continue
        step = lab.start("srun", "-w", node, *options, "sh", "-c", hold)
        step.wait_for_output(f"ok endpoints={endpoints}", ranks)
        grant = json.loads(next(line for line in step.stdout.splitlines() if line.startswith("{")))
        for unit, taken in enumerate(lab.contexts_by_hfi(node)):
            assert taken <= grant["devices"]["contexts"].get(f"hfi1_{unit}", 0), options
        assert lab.contexts(node) >= min(grant["contexts"], ranks), options
        release.touch()
        step.wait(check=True)
        admitted += 1
    assert admitted >= REQUESTS // 3


def test_the_answer_does_not_depend_on_the_launch_node(lab):
    for options in (["-n20", "--berth=verbose"], ["-n4", "--hfi-contexts=7"]):
        step = ("srun", "-N2", "--exclusive", *options, "true")
        answers = [lab.run(*step, check=False), *(lab.on(n, *step, check=False) for n in lab.nodes)]
        texts = {tuple(line.split(" ", 3)[3] for line in said(answer)) for answer in answers}
        assert len(texts) == 1
        assert texts != {()}

"""What every benchmark shares: labs, taking turns, and the table."""

import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BERTH_BUILD") or ROOT / "build").resolve()
PEERS = BUILD / "bench"

Word = str | Path
Measure = Callable[[], float]


class BenchError(Exception):
    pass


def output_of(*words: Word, env: Mapping[str, str] | None = None) -> str:
    """The command's stdout. `env` adds to the environment."""
    done = subprocess.run(words, env={**os.environ, **(env or {})}, capture_output=True, text=True)
    if done.returncode != 0:
        shown = " ".join(map(str, words))
        raise BenchError(f"{shown} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


@dataclass
class Lab:
    folder: Path  # The lab's users can write to it.

    def command(self, *words: Word) -> str:
        state = {"LAB_DIR": str(self.folder / "lab"), "BERTH_BUILD": str(BUILD)}
        return output_of(ROOT / "contrib/lab/lab", *words, env=state)

    def run(self, *command: Word) -> str:
        return self.command("exec", *command)

    def milliseconds(self, *command: Word, expect: str = "") -> float:
        """The command's wall time on an idle cluster, taken inside the lab."""
        timer = Path(__file__).with_name("stopwatch.py")
        taken, _, output = self.run("/usr/bin/python3", "-ES", timer, *command).partition("\n")
        if expect not in output:
            raise BenchError(f"{' '.join(map(str, command))} did not print {expect!r}:\n{output}")
        return float(taken)


@contextmanager
def lab(*options: str) -> Iterator[Lab]:
    """A lab started with those options of `lab up`."""
    started = Lab(Path(tempfile.mkdtemp(prefix="berth-bench-")))
    started.folder.chmod(0o777)
    try:
        started.command("up", f"--owner={os.getpid()}", *options)
        yield started
    finally:
        started.command("down")
        shutil.rmtree(started.folder)


def rounded(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"


def summary(values: list[float], unit: str) -> str:
    """The median, and the range of the middle half."""
    if len(values) == 1:
        return f"{rounded(values[0])} {unit} (one run)"
    low, high = min(values), max(values)
    if len(values) >= 4:
        low, _, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"{rounded(statistics.median(values))} {unit} ({rounded(low)} to {rounded(high)})"


@dataclass
class Bench:
    rounds: int | None
    plot: str | None

    def in_turn(self, sides: Mapping[str, Measure], rounds: int) -> dict[str, list[float]]:
        """Each round measures every side, starting with another one, so that drift hits all."""
        names = list(sides)
        values: dict[str, list[float]] = {name: [] for name in names}
        for number in range(self.rounds or rounds):
            for name in names[number % len(names) :] + names[: number % len(names)]:
                values[name].append(sides[name]())
        return values

    def compare(
        self,
        work: str,
        unit: str,
        berth: Measure,
        peers: Mapping[str, tuple[Measure, float]],
        rounds: int,
        more_is_better: bool = False,
    ) -> dict[str, float]:
        """Prints Berth's ratio to each peer, against that peer's target. Returns the medians."""
        sides = {"Berth": berth} | {name: measure for name, (measure, _) in peers.items()}
        values = self.in_turn(sides, rounds)
        medians = {name: statistics.median(found) for name, found in values.items()}
        print(f"{work}\n    {'Berth':24}{summary(values['Berth'], unit)}")
        for name, (_, target) in peers.items():
            ratio = medians["Berth"] / medians[name]
            met = ratio >= target if more_is_better else ratio <= target
            aim = f"{'>=' if more_is_better else '<='} {target:.2f}: {'met' if met else 'MISSED'}"
            figures = summary(values[name], unit)
            print(f"    {name:24}{figures:36}ratio {ratio:.2f}, target {aim}", flush=True)
        return medians

    def added(self, work: str, berth: Measure, peer: Measure, most: float, rounds: int) -> None:
        """Prints the milliseconds that Berth adds, as the differences within each round."""
        values = self.in_turn({"Berth": berth, "Without": peer}, rounds)
        more = [ours - theirs for ours, theirs in zip(*values.values(), strict=True)]
        ratio = statistics.median(values["Berth"]) / statistics.median(values["Without"])
        met = "met" if statistics.median(more) <= most else "MISSED"
        print(work)
        for name, found in values.items():
            print(f"    {name:24}{summary(found, 'ms')}")
        figures = summary(more, "ms")
        print(
            f"    {'Added':24}{figures:36}ratio {ratio:.2f}, target <= {most:g}: {met}", flush=True
        )

    def bound(self, work: str, unit: str, measure: Measure, most: float, rounds: int) -> None:
        """Prints a figure that has a limit of its own rather than a peer."""
        values = self.in_turn({"Berth": measure}, rounds)["Berth"]
        met = "met" if statistics.median(values) <= most else "MISSED"
        print(
            f"{work}\n    {'Berth':24}{summary(values, unit):36}target <= {most:g}: {met}",
            flush=True,
        )

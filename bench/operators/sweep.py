"""Runs the sweep, and reports it from the slowest row on."""

import itertools
import statistics
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from bench import figures, machine
from bench.operators import catalog
from bench.operators.case import Case
from bench.operators.measure import Rig, Times
from bench.report import judged
from bench.tables import Row, figure, ratio, table

SECTION = "operators"
FACTOR = 10
SHORTEST_US = 20
"""A row counts only if one of the engines takes longer than this."""
MEAN_TARGET = 1.5
GROWTH_MARGIN = 1.5
PUBLISHED_ROWS = 25


@dataclass(frozen=True)
class Result:
    case: Case
    sizes: list[Times]
    """The times at the case's own size, and then at FACTOR times that size if it was measured."""

    def speeds(self) -> list[float | None]:
        """ONNX Runtime's time over graphrun's, at each size that counts."""
        return [
            times.theirs / times.ours
            if times.theirs and max(times.ours, times.theirs) > SHORTEST_US
            else None
            for times in self.sizes
        ]

    def least_speed(self) -> float:
        return min(filter(None, self.speeds()), default=float("inf"))

    def grows_too_fast(self) -> bool:
        """The larger size is allowed the time of its memory traffic besides, as it may have left a cache."""
        small, large = self.sizes[0], self.sizes[-1]
        return large.ours > GROWTH_MARGIN * (FACTOR * small.ours + large.limit)

    def row(self) -> Row:
        small, large = self.sizes[0], self.sizes[-1]
        speeds = [judged(ratio(speed), speed >= 1) if speed else "" for speed in self.speeds()]
        wrong = ", wrong" if any(times.wrong for times in self.sizes) else ""
        row = {"operator": f"`{self.case.op}`", "case": f"`{self.case.label}`"}
        row |= {"graphrun, µs": figure(small.ours) + wrong}
        row |= {"ONNX Runtime, µs": figure(small.theirs) if small.theirs else ""}
        row |= {"speed": speeds[0], "of the limit": f"{small.limit / small.ours:.0%}"}
        if len(speeds) > 1:
            growth = judged(figure(large.ours / small.ours), not self.grows_too_fast())
            row |= {f"speed at {FACTOR} times the size": speeds[1], "growth": growth}
        return row


def summary(results: list[Result]) -> Row:
    speeds = [speed for result in results for speed in result.speeds() if speed]
    mean = statistics.geometric_mean(speeds or [1])
    return {
        "operators": str(len({result.case.op for result in results})),
        "cases": str(len(results)),
        "ratios": str(len(speeds)),
        "geometric mean": judged(ratio(mean), mean >= MEAN_TARGET),
        "median": ratio(statistics.median(speeds or [1])),
        "below 1": str(sum(speed < 1 for speed in speeds)),
        "below 0.8": str(sum(speed < 0.8 for speed in speeds)),
        "cases that grow too fast": str(sum(result.grows_too_fast() for result in results)),
    }


def measure(
    rig: Rig, operators: Collection[str], grown: bool, keep: Path | None
) -> tuple[list[Result], bool]:
    """Returns the results, and whether every case ran.

    A round goes through all the cases. A busy moment on the machine then spoils only one of a case's turns.
    """
    pairs = enumerate(zip(catalog.cases(1), catalog.cases(FACTOR), strict=True))
    chosen = {number: pair for number, pair in pairs if pair[0].op in operators}
    best: dict[int, list[Times]] = {}
    failed = set()
    for turn, (number, (small, large)) in itertools.product(range(rig.rounds), chosen.items()):
        print(f"{number}: {small.op} {small.label}", file=sys.stderr)
        if folder := keep and keep / f"{small.op}-{number}":
            folder.mkdir(parents=True, exist_ok=True)
        try:
            sizes = [rig.time(small, turn == 0, folder), *([rig.time(large, turn == 0)] if grown else [])]
            best[number] = list(map(Times.best_with, sizes, best.get(number, sizes)))
        except machine.EngineError as error:
            print(f"bench: {small.op} {small.label}: {error}", file=sys.stderr)
            failed.add(number)
    return [Result(chosen[number][0], best[number]) for number in best if number not in failed], not failed


def run(rig: Rig, operators: Collection[str], grown: bool, keep: Path | None) -> bool:
    """Prints the table, and saves its head if the sweep is whole. Returns whether all went well."""
    results, well = measure(rig, operators, grown, keep)
    results.sort(key=Result.least_speed)
    caption = f"Operators, {rig.threads} threads. Machine: {machine.describe()}. "
    caption += f"ONNX Runtime {rig.peer_version}. Rounds: {rig.rounds} of {rig.seconds:g} s."
    rows = [result.row() for result in results]
    print(caption, table(rows), table([summary(results)]), sep="\n\n")
    well &= not any(times.wrong for result in results for times in result.sizes)
    if well and grown and set(operators) == catalog.operators():
        text = "\n\n".join([caption, table([summary(results)]), table(rows[:PUBLISHED_ROWS])])
        figures.save_section(SECTION, text.replace("**", ""))
    return well


def publish(page: Path) -> None:
    """Writes the last whole sweep, if there is one. Its rows are the slowest, so they may replace others."""
    if (saved := figures.SAVED / f"{SECTION}.md").exists():
        figures.write_sections({SECTION: saved.read_text("utf-8")}, page, keeps_rows=False)

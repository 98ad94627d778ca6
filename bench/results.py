"""What was measured, and the file that keeps it from one run to the next."""

import dataclasses
import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path

VERSION = 1


class ResultsError(Exception):
    """A file cannot be read or written as results."""


@dataclass
class Timing:
    """One contender's rounds on one workload."""

    engine: str
    setting: str
    minima_us: list[float] = field(default_factory=list)
    medians_us: list[float] = field(default_factory=list)
    mismatch: str | None = None
    state_bytes: int | None = None
    """The optimiser's state on the last replica."""

    @property
    def min_us(self) -> float:
        return min(self.minima_us)

    @property
    def median_us(self) -> float:
        return statistics.median(self.medians_us)


@dataclass
class Comparison:
    """One workload at one thread count. Its timings took turns, so only they may be compared."""

    workload: str
    threads: int
    seconds: float
    timings: list[Timing]
    flops: float | None = None
    peak_gflops_per_s: float | None = None

    def of(self, engine: str) -> list[Timing]:
        return [timing for timing in self.timings if timing.engine == engine]

    def counted(self, engine: str) -> Timing | None:
        """graphrun's default setting, or the fastest of a peer's settings that gave the right outputs."""
        if engine == "graphrun":
            return next(iter(self.of(engine)), None)
        right = [timing for timing in self.of(engine) if not timing.mismatch]
        return min(right, key=lambda timing: timing.min_us, default=None)

    def speedups(self) -> tuple[float, float] | None:
        """The best correct peer's time over graphrun's, by the minima and by the medians."""
        ours = self.counted("graphrun")
        peers = [t for t in self.timings if t.engine != "graphrun" and not t.mismatch]
        if ours is None or not peers:
            return None
        return min(t.min_us for t in peers) / ours.min_us, min(t.median_us for t in peers) / ours.median_us

    def share_of_peak(self, timing: Timing) -> float | None:
        if not self.flops or not self.peak_gflops_per_s:
            return None
        return self.flops / timing.min_us / 1000 / self.peak_gflops_per_s


@dataclass(frozen=True)
class Start:
    """The least time to the first result, and the most memory, of graphrun and of one peer."""

    workload: str
    ours_ms: float
    theirs_ms: float
    our_bytes: int
    their_bytes: int
    mismatch: str | None


@dataclass(frozen=True)
class Planning:
    """The least times to load one shape of graph, at each of its sizes."""

    workload: str
    suffix: str
    rewrites: bool
    nodes: list[int]
    ours_ms: list[float]
    theirs_ms: float
    """ONNX Runtime's, for the largest."""
    they_finished: bool
    """If not, they were stopped at that time."""
    mismatch: str | None
    peak_rss_bytes: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Footprint:
    """graphrun's peak memory on one workload."""

    workload: str
    data_bytes: int
    """The inputs, outputs and external weights, which any engine must hold."""
    limit_bytes: int
    peak_rss_bytes: int
    mismatch: str | None


@dataclass
class TokenRates:
    """One engine's best figures for one language model."""

    engine: str
    prompt_per_s: float
    decoded_per_s: float
    start_ms: float
    """The time until a new process has its first token, or 0 if that was not measured."""
    peak_rss_bytes: int


@dataclass(frozen=True)
class Generation:
    """One language model, in engines that took turns."""

    workload: str
    threads: int
    rates: list[TokenRates]
    mismatch: str | None


@dataclass
class Results:
    machine: str
    versions: dict[str, str] = field(default_factory=dict)
    comparisons: list[Comparison] = field(default_factory=list)
    starts: list[Start] = field(default_factory=list)
    plannings: list[Planning] = field(default_factory=list)
    footprints: list[Footprint] = field(default_factory=list)
    generations: list[Generation] = field(default_factory=list)

    def merged(self, newer: "Results") -> "Results":
        """A newer measurement replaces the older one whole: no ratio may join two runs."""
        return Results(
            newer.machine,
            self.versions | newer.versions,
            list({(c.workload, c.threads): c for c in self.comparisons + newer.comparisons}.values()),
            list({s.workload: s for s in self.starts + newer.starts}.values()),
            list({(p.workload, p.suffix, p.rewrites): p for p in self.plannings + newer.plannings}.values()),
            list({f.workload: f for f in self.footprints + newer.footprints}.values()),
            list({(g.workload, g.threads): g for g in self.generations + newer.generations}.values()),
        )

    def mismatches(self) -> list[tuple[str, str, str]]:
        """The engine, the workload and the fault, for each run whose outputs were wrong."""
        ours: list[Start | Planning | Footprint] = [*self.starts, *self.plannings, *self.footprints]
        found = [(t.engine, c.workload, t.mismatch) for c in self.comparisons for t in c.timings]
        found += [("graphrun", entry.workload, entry.mismatch) for entry in ours]
        found += [("graphrun", entry.workload, entry.mismatch) for entry in self.generations]
        return [(engine, workload, fault) for engine, workload, fault in dict.fromkeys(found) if fault]


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(text, "utf-8")
    partial.replace(path)


def save(results: Results, path: Path) -> None:
    write_whole(path, json.dumps({"version": VERSION} | dataclasses.asdict(results), indent=1) + "\n")


def read(path: Path) -> Results | None:
    """None if there is no file, or one from before results had a version."""
    if not path.exists():
        return None
    try:
        saved = json.loads(path.read_bytes())
        if "version" not in saved and "comparisons" in saved:
            return None
        if saved["version"] != VERSION:
            raise ResultsError(f"{path}: its version is {saved['version']}, and only {VERSION} is known")
        return Results(
            saved["machine"],
            saved["versions"],
            [
                Comparison(**c | {"timings": [Timing(**t) for t in c["timings"]]})
                for c in saved["comparisons"]
            ],
            [Start(**entry) for entry in saved["starts"]],
            [Planning(**entry) for entry in saved["plannings"]],
            [Footprint(**entry) for entry in saved["footprints"]],
            [
                Generation(**g | {"rates": [TokenRates(**rates) for rates in g["rates"]]})
                for g in saved.get("generations", [])
            ],
        )
    except (ValueError, KeyError, TypeError) as error:
        raise ResultsError(f"{path}: it does not hold the results of a benchmark: {error!r}") from error

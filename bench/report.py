"""The results, and their Markdown form."""

from dataclasses import dataclass, field

from bench.measure import Footprint, Timing


@dataclass
class Report:
    machine: str
    rounds: int
    seconds: float
    versions: dict[str, str] = field(default_factory=dict)
    comparisons: list[list[Timing]] = field(default_factory=list)
    """Each is one workload at one thread count."""
    footprints: list[Footprint] = field(default_factory=list)

    def add(self, timings: list[Timing]) -> None:
        self.comparisons.append(timings)
        self.versions |= {timing.engine: timing.version for timing in timings if timing.version}

    def graphrun_is_right(self) -> bool:
        ours = [timing for timings in self.comparisons for timing in timings if timing.engine == "graphrun"]
        return not any(t.mismatch for t in ours) and not any(f.mismatch for f in self.footprints)

    def markdown(self) -> str:
        versions = ", ".join(f"{engine} {version}" for engine, version in self.versions.items())
        parts = [f"Machine: {self.machine}", f"Versions: {versions}"]
        if self.comparisons:
            rows = [timing_row(timing, timings[0]) for timings in self.comparisons for timing in timings]
            parts += [
                table(rows),
                f"{self.rounds} alternating rounds of {self.seconds:g} s. A ratio is the row's time over"
                " that of the workload's first row, so above 1 the first is faster. Outputs are compared with"
                " ONNX Runtime's, or where it cannot run the graph with numpy's.",
            ]
        if states := [state_row(t) for timings in self.comparisons for t in timings if t.state_bytes]:
            parts.append(table(states))
        if self.footprints:
            parts.append(table([footprint_row(footprint) for footprint in self.footprints]))
        return "\n\n".join(parts)


def milliseconds(microseconds: float) -> str:
    return f"{microseconds / 1000:.4g}"


def megabytes(count: int) -> str:
    return f"{count / 1e6:.0f}"


def timing_row(timing: Timing, first: Timing) -> dict[str, str]:
    return {
        "workload": timing.workload,
        "threads": str(timing.threads),
        "engine": timing.engine,
        "setting": timing.setting,
        "min ms": milliseconds(timing.min_us),
        "median ms": milliseconds(timing.median_us),
        "ratio of minima": f"{timing.min_us / first.min_us:.2f}",
        "ratio of medians": f"{timing.median_us / first.median_us:.2f}",
        "outputs": timing.mismatch or "match",
    }


def state_row(timing: Timing) -> dict[str, str]:
    return {
        "workload": timing.workload,
        "setting": timing.setting,
        "optimiser state on a replica, MB": megabytes(timing.state_bytes or 0),
    }


def footprint_row(footprint: Footprint) -> dict[str, str]:
    return {
        "workload": footprint.workload,
        "inputs, outputs and weights, MB": megabytes(footprint.data_bytes),
        "graphrun's peak, MB": megabytes(footprint.peak_rss_bytes),
        "limit, MB": megabytes(footprint.limit_bytes),
        "within it": "yes" if footprint.peak_rss_bytes < footprint.limit_bytes else "no",
        "outputs": footprint.mismatch or "match",
    }


def table(rows: list[dict[str, str]]) -> str:
    headings = list(rows[0])
    widths = [max(len(heading), *(len(row[heading]) for row in rows)) for heading in headings]
    lines = [headings, ["-" * width for width in widths], *(list(row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in lines)

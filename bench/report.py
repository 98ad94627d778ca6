"""The results as Markdown."""

import statistics
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from bench.engines import ENGINES, TITLES, oversubscribed, start_peer
from bench.results import Comparison, Footprint, Generation, Planning, Results, Start, Timing
from bench.tables import Row, figure, megabytes, ratio, table
from bench.workloads import ALL, LANGUAGE, MEAN_TARGET, MODELS, PLANNED_SIZES, Workload

WORKLOADS = {workload.name: workload for workload in ALL}
HEADINGS = {
    "synthetic": "Synthetic graphs",
    "models": "Models at batch 1",
    "batch8": "Models at batch 8",
    "avx2": "Models capped to AVX2",
    "quantised": "Quantised models at batch 1",
    "quantised-batch8": "Quantised models at batch 8",
    "quantised-avx2": "Quantised models capped to AVX2",
    "tensorflow": "SavedModels at batch 1",
    "loops": "Loops",
    "detectors": "Detectors",
    "others": "Other architectures and shapes",
}
MOST_OVERSUBSCRIBED = 1.15
MOST_OVER_BEST = 1.05
MOST_GROWTH = 12


@dataclass(frozen=True)
class Section:
    """One table. Its name says where it goes on the page of figures."""

    name: str
    title: str
    rows: list[Row]
    engines: set[str]
    comparisons: list[Comparison]


def judged(text: str, met: bool) -> str:
    return text if met else f"**{text}**"


def in_order(comparisons: list[Comparison]) -> list[Comparison]:
    """As in the table of workloads. One that has left it is dropped."""
    known = [comparison for comparison in comparisons if comparison.workload in WORKLOADS]
    return sorted(known, key=lambda c: (-c.threads, list(WORKLOADS).index(c.workload)))


def target_of(comparison: Comparison) -> float | None:
    workload = WORKLOADS[comparison.workload]
    if comparison.threads > 1:
        return workload.target
    return 1 if workload.group in ("models", "quantised") else None


def shown_share(comparison: Comparison, timing: Timing) -> float | None:
    """None for a graph whose work is not floating-point arithmetic."""
    share = comparison.share_of_peak(timing)
    return share if share and WORKLOADS[comparison.workload].nodes != "tiny" else None


def time_cell(comparison: Comparison, timing: Timing) -> str:
    share = shown_share(comparison, timing)
    return figure(timing.min_us / 1000) + (f" ({share:.0%})" if share else "")


def speed_cells(speedups: tuple[float, float], target: float | None) -> Row:
    return {
        "speed": judged(ratio(speedups[0]), speedups[0] >= (target or 0)),
        "by medians": ratio(speedups[1]),
        "target": f"{target:g}" if target else "",
    }


def comparison_row(comparison: Comparison) -> Row:
    row = {"workload": f"`{WORKLOADS[comparison.workload].graph}`"}
    for engine in ENGINES:
        if timing := comparison.counted(engine):
            row[TITLES[engine]] = time_cell(comparison, timing)
        else:
            times = [timing.min_us for timing in comparison.of(engine)]
            row[TITLES[engine]] = f"{figure(min(times) / 1000)}, wrong" if times else ""
    speedups = comparison.speedups()
    return row | (speed_cells(speedups, target_of(comparison)) if speedups else {})


def mean_rows(comparisons: list[Comparison]) -> list[Row]:
    """One row if all the models are there, and none otherwise."""
    graphs = {model.graph for model in MODELS}
    found = [s for c in comparisons if WORKLOADS[c.workload].graph in graphs and (s := c.speedups())]
    if len(found) < len(MODELS):
        return []
    by_minima, by_medians = (statistics.geometric_mean(column) for column in zip(*found, strict=True))
    last = comparisons[-1]
    target = MEAN_TARGET if WORKLOADS[last.workload].group == "models" and last.threads > 1 else 1
    return [{"workload": "the models' geometric mean"} | speed_cells((by_minima, by_medians), target)]


def settings_row(comparison: Comparison) -> Row:
    default, *others = comparison.of("graphrun")
    over_best = default.min_us / min(timing.min_us for timing in (default, *others))
    row = {"workload": f"`{comparison.workload}`", "threads": str(comparison.threads)}
    row["default over the best"] = judged(ratio(over_best), over_best <= MOST_OVER_BEST)
    for timing in others:
        cost = timing.min_us / default.min_us
        bounded = timing.setting == oversubscribed(comparison.threads)
        row[f"`{timing.setting}`"] = judged(ratio(cost), not bounded or cost <= MOST_OVERSUBSCRIBED)
    return row


def flags_row(workload: Workload, timing: Timing) -> Row:
    return {
        "workload": f"`{workload.name}`",
        "flags": f"`{timing.setting}`",
        "ms": figure(timing.min_us / 1000),
        "optimiser state on a replica, MB": megabytes(timing.state_bytes) if timing.state_bytes else "",
    }


def start_row(start: Start) -> Row:
    workload, speed = WORKLOADS[start.workload], start.theirs_ms / start.ours_ms
    peer = TITLES[start_peer(workload)]
    return {
        "model": f"`{workload.graph}`",
        "graphrun, ms": figure(start.ours_ms),
        f"{peer}, ms": figure(start.theirs_ms),
        "speed": judged(ratio(speed), speed >= (workload.target or 0)),
        "target": f"{workload.target:g}" if workload.target else "",
        "graphrun, MB": judged(megabytes(start.our_bytes), start.our_bytes <= start.their_bytes),
        f"{peer}, MB": megabytes(start.their_bytes),
    }


def planning_row(planning: Planning) -> Row:
    (few, many), (quick, slow) = planning.nodes, planning.ours_ms
    less, more = planning.peak_rss_bytes or (0, 0)
    return {
        "shape": f"`{WORKLOADS[planning.workload].graph}`",
        "file": planning.suffix.upper(),
        "level": "`-O2`" if planning.rewrites else "`-O0`",
        f"{few:,} nodes, ms": figure(quick),
        f"{many:,} nodes, ms": judged(figure(slow), slow < planning.theirs_ms),
        "growth": judged(figure(slow / quick), slow / quick < MOST_GROWTH),
        f"{many:,} nodes, MB": megabytes(more) if more else "",
        "growth of memory": judged(figure(more / less), more / less < MOST_GROWTH) if more else "",
        f"ONNX Runtime, {many:,} nodes, ms": ("" if planning.they_finished else "over ")
        + figure(planning.theirs_ms),
    }


def footprint_row(footprint: Footprint) -> Row:
    peak, limit = footprint.peak_rss_bytes, footprint.limit_bytes
    return {
        "workload": f"`{footprint.workload}`",
        "inputs, outputs and weights, MB": megabytes(footprint.data_bytes),
        "graphrun's peak, MB": judged(megabytes(peak), peak < limit),
        "limit, MB": megabytes(limit),
    }


def generation_rows(generation: Generation) -> Iterator[Row]:
    """Rates are set against the better peer's, and the start and the memory against onnxruntime-genai's."""
    model = next(model for model in LANGUAGE if model.name == generation.workload)
    rates, both = generation.rates, ("genai", "llama.cpp")
    for what, figures, peers, target, power in (
        ("prompt, tokens/s", {r.engine: r.prompt_per_s for r in rates}, both, model.prompt_target, 1),
        ("decoding, tokens/s", {r.engine: r.decoded_per_s for r in rates}, both, model.target, 1),
        ("start to first token, ms", {r.engine: r.start_ms for r in rates}, ("genai",), 1, -1),
        ("peak memory, MB", {r.engine: r.peak_rss_bytes / 1e6 for r in rates}, ("genai",), 1, -1),
    ):
        if not figures or not all(figures.values()):
            continue
        row = {"workload": f"`{model.name}`", "measure": what}
        row |= {
            TITLES[engine]: figure(figures[engine]) if engine in figures else ""
            for engine in ("graphrun", *both)
        }
        if "graphrun" in figures and (
            theirs := [figures[peer] ** power for peer in peers if peer in figures]
        ):
            lead = figures["graphrun"] ** power / max(theirs)
            row |= {
                "lead": judged(ratio(lead), lead >= (target or 0)),
                "target": f"{target:g}" if target else "",
            }
        yield row


def generation_sections(generations: list[Generation]) -> Iterator[Section]:
    for threads in sorted({generation.threads for generation in generations}, reverse=True):
        found = {g.workload: g for g in generations if g.threads == threads}
        some = [found[model.name] for model in LANGUAGE if model.name in found]
        yield Section(
            "language" if threads > 1 else "language-1-thread",
            f"Language models, {threads} thread{'s' if threads > 1 else ''}",
            [row for generation in some for row in generation_rows(generation)],
            {rates.engine for generation in some for rates in generation.rates},
            [],
        )


def timed_sections(comparisons: list[Comparison]) -> Iterator[Section]:
    for group, heading in HEADINGS.items():
        chosen = [c for c in comparisons if WORKLOADS[c.workload].group == group]
        for threads in dict.fromkeys(c.threads for c in chosen):
            some = [c for c in chosen if c.threads == threads]
            peak = max(c.peak_gflops_per_s or 0 for c in some)
            title = f"{heading}, {threads} thread{'s' if threads > 1 else ''}"
            title += f" (peak {peak:.0f} GFLOP/s)" if peak else ""
            rows = [*map(comparison_row, some), *mean_rows(some)]
            engines = {timing.engine for c in some for timing in c.timings}
            yield Section(group if threads > 1 else f"{group}-1-thread", title, rows, engines, some)


def sections(results: Results) -> list[Section]:
    """The tables that have rows."""
    comparisons = in_order(results.comparisons)
    with_peers = [c for c in comparisons if not WORKLOADS[c.workload].settings]
    alone = [c for c in comparisons if c not in with_peers]
    found = list(timed_sections(with_peers))
    ours, both = {"graphrun"}, {"graphrun", "onnxruntime"}
    for group in HEADINGS:
        varied = [c for c in with_peers if WORKLOADS[c.workload].group == group and len(c.of("graphrun")) > 1]
        title = f"Thread settings for `{group}`"
        found.append(Section(f"{group}-settings", title, [*map(settings_row, varied)], ours, varied))
    training = [flags_row(WORKLOADS[c.workload], timing) for c in alone for timing in c.timings]
    starts = {
        group: [
            start_row(s)
            for s in results.starts
            if s.workload in WORKLOADS and WORKLOADS[s.workload].group == group
        ]
        for group in ("startup", "quantised-start", "tf-start")
    }
    rivals = {"tf-start": {"graphrun", "tensorflow"}}
    planned = [(WORKLOADS[p.workload].group, p) for p in results.plannings if p.workload in WORKLOADS]
    found += [
        Section("training", "Training", training, ours, alone),
        *generation_sections(results.generations),
        *(
            Section(group, "First result and peak memory", rows, rivals.get(group, both), [])
            for group, rows in starts.items()
        ),
        *(
            Section(group, "Planning", [planning_row(p) for own, p in planned if own == group], both, [])
            for group in PLANNED_SIZES
        ),
        *(Section(f.workload, "Peak memory", [footprint_row(f)], ours, []) for f in results.footprints),
    ]
    return [section for section in found if section.rows]


def caption(results: Results, engines: Collection[str]) -> str:
    """Names the machine, the versions of these engines, and the lengths of the rounds."""
    versions = [
        f"{TITLES[name]} {results.versions[name]}"
        for name in TITLES
        if name in engines
        and name in results.versions
        and name not in ("onnxruntime-exact", "tensorflow-xla")
    ]
    text = f"Machine: {results.machine}. Engines: {', '.join(versions)}."
    if lengths := sorted({(len(c.timings[0].minima_us), c.seconds) for c in results.comparisons}):
        text += f" Rounds: {', or '.join(f'{rounds} of {seconds:g} s' for rounds, seconds in lengths)}."
    return text


def wrong_outputs(results: Results) -> list[str]:
    """The paragraphs that list them, or none."""
    faults = [f"- {TITLES[engine]}, `{name}`: {fault}" for engine, name, fault in results.mismatches()]
    return ["Wrong outputs:", "\n".join(faults)] if faults else []


def markdown(results: Results) -> str:
    """Times are in ms, with their share of the peak. A figure that misses its target is bold."""
    tables = [f"### {section.title}\n\n{table(section.rows)}" for section in sections(results)]
    return "\n\n".join(
        [caption(results, TITLES), *tables, *(wrong_outputs(results) or ["All outputs match."])]
    )

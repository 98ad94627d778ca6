"""Time graphrun beside other engines. Exits with 1 if an engine fails or graphrun's outputs are wrong."""

import argparse
import subprocess
import sys
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

from bench import machine, results
from bench.checkout import BINARY, DEPS, built
from bench.engines import TITLES, contenders
from bench.figures import PAGE
from bench.generation import measure_generation
from bench.loading import measure_memory, measure_planning, measure_start
from bench.measure import peak_gflops_per_s, time_workload
from bench.operators import catalog, sweep
from bench.operators.measure import Rig
from bench.publish import publish, publish_gpu
from bench.report import markdown
from bench.results import Results, ResultsError
from bench.workloads import ALL, MEMORY, PLANNED, QUANTISED, STARTED, LanguageModel, Workload

GROUPS = list(dict.fromkeys(workload.group for workload in ALL))
MAIN_GROUPS = ("synthetic", "models")
OPTIONAL_GROUPS = ("others", "quantised-batch8", "quantised-avx2", "million", sweep.SECTION)
OPERATOR_SHARE = 0.03
"""An operator's turn lasts this share of a workload's."""


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def list_groups() -> str:
    lines = (
        textwrap.fill(
            " ".join(workload.name for workload in ALL if workload.group == group),
            initial_indent=f"  {group:<18}",
            subsequent_indent=" " * 20,
            width=100,
            break_on_hyphens=False,
        )
        for group in GROUPS
    )
    operators = f"  {sweep.SECTION:<18}single nodes; an operator's name, such as MaxPool, selects its own"
    return "\n".join(["groups, and their workloads:", *lines, operators])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./dev bench", None, __doc__, list_groups(), formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"workloads or groups; by default all but {', '.join(OPTIONAL_GROUPS)}",
    )
    add(
        "--engines",
        nargs="+",
        choices=list(TITLES),
        default=list(TITLES),
        metavar="ENGINE",
        help="%(choices)s",
    )
    add(
        "--threads",
        nargs="+",
        type=positive,
        metavar="N",
        help="by default one per core, and also 1 for `synthetic` and `models`",
    )
    add("--rounds", type=positive, default=3, metavar="N", help="turns of each engine (%(default)s)")
    add("--seconds", type=float, default=1.0, metavar="S", help="timed length of a turn (%(default)s)")
    add("--default-only", action="store_true", help="leave out graphrun's other thread settings")
    add("--every-setting", action="store_true", help="also try the thread settings that should not win")
    add("--one-size", action="store_true", help="do not also time operators at ten times the size")
    add("--keep", type=Path, metavar="DIR", help="keep the files of the operators' cases in this folder")
    add("--graphrun", type=Path, metavar="PATH", help="time this binary, and do not build")
    add(
        "--save",
        type=Path,
        default=DEPS / "bench.json",
        metavar="FILE",
        help="add the results to this JSON file (.deps/bench.json)",
    )
    add("--show", action="store_true", help="print all the saved results; with no NAME, measure nothing")
    add("--publish", action="store_true", help="likewise, and write them to docs/reference/benchmarks.md")
    add("--publish-gpu", type=Path, metavar="FILE", help="write a GPU machine's benchmark.json to that page")
    options = parser.parse_args()
    known = {*GROUPS, *(workload.name for workload in ALL), sweep.SECTION, *catalog.operators()}
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no workload or group is named {unknown[0]}\n{list_groups()}")
    if not options.seconds > 0:
        parser.error("--seconds must be above 0")
    if not options.save.parent.is_dir():
        parser.error(f"there is no folder {options.save.parent}")
    if not (options.names or options.show or options.publish or options.publish_gpu):
        options.names = [group for group in GROUPS if group not in OPTIONAL_GROUPS]
    return options


def measure(workload: Workload, options: argparse.Namespace, binary: Path) -> Iterator[Results]:
    """Each result as soon as it is whole."""
    cores, found = len(machine.cpus_by_core()), Results(machine.describe())
    counts = options.threads or list(dict.fromkeys([cores, 1] if workload.group in MAIN_GROUPS else [cores]))
    ours = "graphrun" in options.engines
    if isinstance(workload, LanguageModel):
        for threads in counts:
            found.generations.append(
                measure_generation(workload, options.engines, binary, threads, options.rounds, found.versions)
            )
            yield found
        return
    if workload in (*STARTED, *PLANNED, *MEMORY):
        if not ours:
            return
        if workload in PLANNED:
            found.plannings = measure_planning(workload, binary, max(counts), options.rounds)
        elif workload in STARTED:
            workload.write_files()
            # A row with no target is there for its memory, which does not vary.
            rounds = options.rounds if workload.target else 1
            found.starts = [measure_start(workload, binary, max(counts), rounds)]
        else:
            workload.write_files()
            found.footprints = [measure_memory(workload, binary, max(counts))]
        yield found
        return
    workload.write_files()
    others = workload.group in MAIN_GROUPS and not options.default_only
    for threads in counts:
        rivals = contenders(workload, options.engines, binary, threads, others, options.every_setting)
        if rivals and threads >= workload.min_threads:
            comparison = time_workload(
                workload, rivals, threads, options.rounds, options.seconds, found.versions
            )
            if ours and workload.writer != QUANTISED:
                comparison.peak_gflops_per_s = peak_gflops_per_s(binary, threads, workload.avx2)
            found.comparisons.append(comparison)
            yield found


def measure_all(options: argparse.Namespace, saved: Results | None) -> bool:
    """Saves as it goes, and goes on after a failure. Returns whether all went well."""
    binary = built(options.graphrun) if "graphrun" in options.engines else BINARY
    fresh, failed, start = Results(machine.describe()), False, time.monotonic()
    if saved is None or saved.machine != fresh.machine:
        saved = fresh
    if "graphrun" in options.engines:
        fresh.versions["graphrun"] = subprocess.check_output([binary, "--version"], text=True).split()[1]
    chosen = [
        workload for name in options.names for workload in ALL if name in (workload.name, workload.group)
    ]
    for workload in dict.fromkeys(chosen):
        try:
            for found in measure(workload, options, binary):
                fresh = fresh.merged(found)
                results.save(saved.merged(fresh), options.save)
        except (machine.EngineError, subprocess.CalledProcessError) as error:
            print(f"bench: {workload.name}: {error}", file=sys.stderr)
            failed = True
    if not (options.show or options.publish):
        print(markdown(fresh))
    print(f"saved {options.save} after {time.monotonic() - start:.0f} s", file=sys.stderr)
    return not failed and all(engine != "graphrun" for engine, _, _ in fresh.mismatches())


def sweep_operators(options: argparse.Namespace, operators: set[str]) -> bool:
    threads = max(options.threads or [len(machine.cpus_by_core())])
    rig = Rig(built(options.graphrun), threads, options.rounds, options.seconds * OPERATOR_SHARE)
    return sweep.run(rig, operators, not options.one_size, options.keep)


def main() -> int:
    options = parse_options()
    names = set(options.names)
    operators = catalog.operators() if sweep.SECTION in names else catalog.operators() & names
    try:
        well = not operators or sweep_operators(options, operators)
        if names - operators - {sweep.SECTION}:
            well &= measure_all(options, results.read(options.save))
        if options.publish:
            sweep.publish(PAGE)
        if options.show or options.publish:
            if (saved := results.read(options.save)) is None:
                raise ResultsError(f"{options.save} holds no results yet")
            print(markdown(saved))
            if options.publish:
                publish(saved, PAGE)
        if options.publish_gpu:
            publish_gpu(options.publish_gpu, PAGE)
    except (ResultsError, machine.EngineError, subprocess.CalledProcessError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("bench: interrupted; --show prints what was measured", file=sys.stderr)
        return 130
    return 0 if well else 1


if __name__ == "__main__":
    sys.exit(main())

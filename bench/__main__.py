"""Time graphrun beside other engines. Exits with 1 if an engine fails or graphrun's outputs are wrong."""

import argparse
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

from bench import machine
from bench.checkout import DEPS, ROOT, dev
from bench.engines import ENGINES, contenders
from bench.measure import measure_memory, time_workload
from bench.report import Report
from bench.workloads import MEMORY, TIMED, Workload


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    names = [workload.name for workload in TIMED + MEMORY]
    defaults = [workload.name for workload in TIMED + MEMORY if workload.default]
    others = [name for name in names if name not in defaults]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        default=defaults,
        metavar="WORKLOAD",
        help=f"by default {', '.join(defaults)}; on request {', '.join(others)}",
    )
    add(
        "--engines",
        nargs="+",
        choices=ENGINES,
        default=ENGINES,
        metavar="ENGINE",
        help="by default all: %(choices)s",
    )
    add(
        "--threads",
        nargs="+",
        type=positive,
        default=[len(machine.cpus_by_core())],
        metavar="N",
        help="by default one per core",
    )
    add("--rounds", type=positive, default=3, metavar="N", help="runs of each engine (%(default)s)")
    add("--seconds", type=float, default=2.0, metavar="S", help="timed length of a run (%(default)s)")
    add("--graphrun", type=Path, metavar="PATH", help="time this binary, and do not build")
    add(
        "--save",
        type=Path,
        default=DEPS / "bench.json",
        metavar="FILE",
        help="the results as JSON (.deps/bench.json)",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in names]:
        parser.error(f"no workload is named {unknown[0]}; there are {', '.join(names)}")
    return options


def choose(workloads: list[Workload], names: list[str]) -> list[Workload]:
    """A graph's name brings its variants too."""
    return [workload for workload in workloads if workload.name in names or workload.graph in names]


def measure(options: argparse.Namespace, report: Report) -> None:
    binary = (options.graphrun or ROOT / "build" / "graphrun").resolve()
    if "graphrun" in options.engines:
        if not options.graphrun:
            dev("build")
        report.versions["graphrun"] = subprocess.check_output([binary, "--version"], text=True).split()[-1]
        for workload in choose(MEMORY, options.workloads):
            workload.write_files()
            report.footprints.append(measure_memory(workload, binary, max(options.threads)))
    for workload in choose(TIMED, options.workloads):
        for threads in options.threads:
            rivals = contenders(workload, options.engines, binary, threads)
            if rivals and threads >= workload.min_threads:
                workload.write_files()
                report.add(time_workload(workload, rivals, threads, options.rounds, options.seconds))


def main() -> int:
    options = parse_options()
    report = Report(machine.describe(), options.rounds, options.seconds)
    try:
        measure(options, report)
    except (machine.EngineError, subprocess.CalledProcessError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    finally:
        # What was measured before a failure or an interrupt is still worth having.
        if report.comparisons or report.footprints:
            print(report.markdown())
            options.save.write_text(json.dumps(dataclasses.asdict(report), indent=2) + "\n")
            print(f"saved {options.save}", file=sys.stderr)
    return 0 if report.graphrun_is_right() else 1


if __name__ == "__main__":
    sys.exit(main())

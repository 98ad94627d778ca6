"""Time one call of the example library's operator, beside one of a built-in operator.

Exits with 1 if the library's call costs 100 ns more.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import figures, machine
from bench.checkout import ROOT, built
from bench.tables import figure, table

EXAMPLES = ROOT / "examples" / "operators"
BUILT_IN, EXAMPLE = "Neg", "com.example.Quantile"
SHORT, LONG = 100, 1100
ROUNDS = 5
MOST_EXTRA_NS = 100


def setting(build: Path, name: str) -> str:
    """A variable of the CMake cache in the folder `build`."""
    return str(re.findall(rf"^{name}:\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)[0])


def install_headers(build: Path, prefix: Path) -> Path:
    """Returns the folder that a user gives to the compiler's -I."""
    command = [setting(build, "CMAKE_COMMAND"), "--install", str(build), "--component", "headers"]
    subprocess.run([*command, "--prefix", str(prefix)], stdout=subprocess.DEVNULL, check=True)
    return prefix / "include"


def compile_library(build: Path, include: Path, source: Path, library: Path, *flags: str) -> Path:
    """Uses the build's compiler, for C unless the file's name ends in .cpp."""
    language = ["-std=c++11"] if source.suffix == ".cpp" else ["-xc", "-std=c99"]
    command = [setting(build, "CMAKE_CXX_COMPILER"), *language, "-O2", "-shared", "-fPIC", f"-I{include}"]
    subprocess.run([*command, str(source), "-xnone", "-o", str(library), *flags], check=True)
    return library


def write_chain(folder: Path, op: str, length: int) -> Path:
    nodes = [{"name": f"v{k + 1}", "op": op, "inputs": [f"v{k}"]} for k in range(length)]
    inputs = [{"name": "v0", "dtype": "float32", "shape": [1]}]
    path = folder / f"{op}-{length}.json"
    path.write_text(json.dumps({"inputs": inputs, "nodes": nodes, "outputs": [f"v{length}"]}))
    return path


def call_times_ns(binary: Path, folder: Path) -> dict[str, float]:
    """The difference between two chains leaves out what a step costs by itself. At -O0 nothing is fused."""
    include = install_headers(binary.parent, folder)
    library = compile_library(binary.parent, include, EXAMPLES / "quantile.c", folder / "quantile.so")
    flags = ["--op-library", str(library), "-O0", "--threads=1", "--duration=0.3", "--json"]
    chains = {(op, n): write_chain(folder, op, n) for op in (BUILT_IN, EXAMPLE) for n in (SHORT, LONG)}
    step_us: dict[tuple[str, int], float] = {}
    for _ in range(ROUNDS):
        for key, chain in chains.items():
            median = machine.run([str(binary), "bench", str(chain), *flags], 1).document["latency_us"]["p50"]
            step_us[key] = min(step_us.get(key, median), median)
    return {
        op: 1000 * (step_us[op, LONG] - step_us[op, SHORT]) / (LONG - SHORT) for op in (BUILT_IN, EXAMPLE)
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench-op-library", description=__doc__)
    parser.add_argument("--graphrun", type=Path, metavar="PATH", help="time this binary of a build folder")
    parser.add_argument("--publish", action="store_true", help=figures.PUBLISH_HELP)
    options = parser.parse_args()
    if options.publish:
        return figures.publish_saved(["op-library"])
    try:
        with tempfile.TemporaryDirectory() as folder:
            times = call_times_ns(built(options.graphrun), Path(folder))
    except machine.EngineError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    extra = times[EXAMPLE] - times[BUILT_IN]
    rows = [
        {"operator": f"`{BUILT_IN}`, built in", "one call, ns": figure(times[BUILT_IN])},
        {"operator": f"`{EXAMPLE}`, from a library", "one call, ns": figure(times[EXAMPLE])},
    ]
    text = f"Machine: {machine.describe()}.\n\n{table(rows)}"
    figures.save_section("op-library", text)
    print(text, f"The library's call costs {extra:+.1f} ns; the target is under {MOST_EXTRA_NS}.", sep="\n\n")
    return 0 if extra < MOST_EXTRA_NS else 1


if __name__ == "__main__":
    sys.exit(main())

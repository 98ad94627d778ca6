"""Counts the node cases of the onnx package that graphrun and ONNX Runtime pass, judged alike."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.conformance.operators import page
from tests.conformance.operators.cases import all_cases
from tests.conformance.operators.engines import PASSED, graphrun_outcomes, onnx_runtime_outcomes


def main():
    parser = argparse.ArgumentParser("./dev conformance", description=__doc__)
    parser.add_argument("--list", action="store_true", help="also name each case that does not pass, and why")
    parser.add_argument("--write", action="store_true", help="update the manual's operators and counts")
    parser.add_argument("flags", nargs="*", help="further flags for graphrun, after --")
    options = parser.parse_args()
    binary = os.environ.get("GRAPHRUN", page.ROOT / "build" / "graphrun")
    cases = all_cases()
    # After these cases ONNX Runtime sometimes crashes while Python shuts down, which a worker does not do.
    with ProcessPoolExecutor(1) as worker:
        version, peer = worker.submit(onnx_runtime_outcomes, cases).result()
    engines = {"graphrun": graphrun_outcomes(binary, cases, options.flags), f"ONNX Runtime {version}": peer}
    rows = []
    for engine, outcomes in engines.items():
        faults = {name: next((o for o in each if o != PASSED), None) for name, each in outcomes.items()}
        rows.append(page.count_row(engine, cases, {name for name, fault in faults.items() if not fault}))
        for name, fault in faults.items():
            if fault and options.list:
                print(f"{engine}: {name}: {fault.kind}: {' '.join(fault.detail.split())}", file=sys.stderr)
    print(page.count_table(rows), end="")
    if options.write:
        page.write_table("counts", page.count_table(rows))
        page.write_table("operators", page.operator_table(binary))


if __name__ == "__main__":
    main()

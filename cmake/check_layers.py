"""Check the include order that CMakeLists.txt lays down.

A layer includes only itself and the layers listed above it. The devices come after all of core, and cli is
no layer, so core includes neither and the devices do not include cli.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYER = re.compile(r"^\s*graphrun_layer\(((?:core|devices)/\w+)", re.MULTILINE)
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')
OURS = ("core", "devices", "cli", "tests")


def layer_of(path: Path) -> str:
    return "/".join(path.parts[:2])


def problems_in(file: Path, layers: list[str]) -> Iterator[str]:
    """`file` is relative to the root."""
    layer = layer_of(file)
    if layer not in layers:
        yield f"{file}: {layer} is not a graphrun_layer of CMakeLists.txt"
        return
    allowed = layers[: layers.index(layer) + 1]
    for number, line in enumerate((ROOT / file).read_text().splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        header = Path(match[1])
        if ".." in header.parts or ('"' in match[0] and (ROOT / file.parent / header).exists()):
            yield f"{file}:{number}: name {header} by its path from the root"
        elif header.parts[0] in OURS and layer_of(header) not in allowed:
            yield f"{file}:{number}: {layer} may not include {header}, which is not in a layer above it"


def main() -> int:
    listed = LAYER.findall((ROOT / "CMakeLists.txt").read_text())
    layers = sorted(listed, key=lambda layer: layer.startswith("devices/"))
    files = (path for top in ("core", "devices") for path in sorted((ROOT / top).rglob("*")))
    sources = (path.relative_to(ROOT) for path in files if path.suffix in (".h", ".cpp"))
    problems = [problem for source in sources for problem in problems_in(source, layers)]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())

"""The manual's page of figures. Each benchmark rewrites its own sections, and leaves the others alone.

A section lies between the lines `<!-- NAME -->` and `<!-- end -->`, and names the machine that it comes from.
"""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from bench.checkout import DEPS, ROOT
from bench.results import write_whole

PAGE = ROOT / "docs" / "reference" / "benchmarks.md"
SAVED = DEPS / "figures"
PUBLISH_HELP = "measure nothing, and write the results of the last run to docs/reference/benchmarks.md"


def row_names(text: str) -> set[str]:
    """The first cell of every line of a table, other than its rule."""
    return set(re.findall(r"^\| (?!-)(.*?) *\|", text, re.MULTILINE))


def write_sections(sections: dict[str, str], page: Path, keeps_rows: bool = True) -> list[str]:
    """Returns the names of the sections that it wrote. If `keeps_rows`, it skips one that would lose some."""
    text, written = page.read_text("utf-8"), []
    for name, new in sections.items():
        old = re.search(f"(?<=<!-- {re.escape(name)} -->\n).*?(?=<!-- end -->)", text, re.DOTALL)
        if not old:
            print(f"{page.name} has no section {name}", file=sys.stderr)
        elif keeps_rows and (lost := sorted(row_names(old[0]) - row_names(new))):
            print(f"left the section {name} alone: the results lack {', '.join(lost)}", file=sys.stderr)
        else:
            text = f"{text[: old.start()]}{new}\n{text[old.end() :]}"
            written.append(name)
    write_whole(page, text)
    print(f"wrote to {page.name}: {', '.join(written) or 'nothing'}", file=sys.stderr)
    return written


def save_section(name: str, text: str) -> None:
    """Keeps a section for publish_saved()."""
    SAVED.mkdir(parents=True, exist_ok=True)
    write_whole(SAVED / f"{name}.md", text)


def publish_saved(names: Iterable[str], page: Path = PAGE) -> int:
    """Writes those of the sections that are saved. Returns an exit status, which is 1 if it wrote none."""
    files = [SAVED / f"{name}.md" for name in names]
    sections = {file.stem: file.read_text("utf-8") for file in files if file.exists()}
    return 0 if write_sections(sections, page) else 1

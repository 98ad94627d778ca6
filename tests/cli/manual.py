"""Reads the manual: its pages, their code blocks, links and headings.

An indented block, or one fenced as `sh` or `bash`, holds commands. If its first line starts with `$ `, the
lines that do not are what the commands print.
"""

import re
import textwrap
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tests.cli.support import ROOT

BLOCK = re.compile(
    r"^(?P<margin> *)```(?P<language>\w*)\n(?P<fenced>(?:.*\n)*?)(?P=margin)```$"
    r"|(?<=\n\n)(?P<indented>    .*\n(?:\n*    .*\n)*)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Command:
    text: str
    shown: list | None = None
    """The lines that it prints, if the page gives them."""


@dataclass(frozen=True)
class Block:
    page: "Page" = field(repr=False)
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def commands(self):
        if self.language not in ("sh", "bash"):
            return []
        lines = self.text.replace("\\\n", "").splitlines()
        if not lines[0].startswith("$ "):
            return [Command(line) for line in lines if line.strip() and not line.startswith("#")]
        commands = []
        for line in lines:
            if line.startswith("$ "):
                commands.append(Command(line[2:], []))
            else:
                commands[-1].shown.append(line)
        return commands

    @property
    def file_name(self):
        """A JSON block whose first line is `// NAME` is that file, for the commands of its page."""
        named = re.match(r"// (\S+\.json)\n", self.text)
        return named and named[1]


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.name

    @cached_property
    def text(self):
        return self.path.read_text()

    @cached_property
    def blocks(self):
        return [
            Block(
                self,
                self.text.count("\n", 0, found.start()) + 1,
                "sh" if found["indented"] else found["language"],
                textwrap.dedent(found["indented"] or found["fenced"]),
            )
            for found in BLOCK.finditer(self.text)
        ]

    @cached_property
    def prose(self):
        return BLOCK.sub("", self.text)

    @property
    def spans(self):
        """What stands between backticks."""
        return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", self.prose)]

    @property
    def links(self):
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", self.prose))

    @property
    def anchors(self):
        """Those that GitHub gives the headings."""
        headings = re.findall(r"^#+ (.*)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))]
BLOCKS = [block for page in PAGES for block in page.blocks]

"""The manual's commands work, and print what it shows. docs/internals/testing.md has the conventions."""

import json
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from bench.op_library import EXAMPLES, compile_library, install_headers, setting
from tests.cli.decoders import Decoder
from tests.cli.launchers import Launcher
from tests.cli.manual import BLOCKS, Command, Page
from tests.cli.onnx_text import parse
from tests.cli.support import FIXTURES, GRAPHS, ROOT

TUTORIAL = Page(ROOT / "docs" / "guide" / "tutorial.md")

# A block that has one of these commands is not run.
NOT_RUN = {
    r"\./dev (test|lint|format|sanitize|install|package)\b": "CI does this itself",
    r"\./dev (bench|predictions|models|tensorflow|fuzz|endurance)\b": "it takes minutes",
    r"\./dev conformance\b": "it rewrites the manual",
    r"\./dev pack-gpu": "it is for a GPU machine",
    r"(cmake|pip) ": "it is a second build",
    r"GRAPHRUN_TEST_SEEDS=": "it is a longer run of a unit test",
    r"mpicxx ": "it needs a site's own MPI",
    r"srun ": "it needs Slurm",
    r"git worktree ": "it needs a user's repository; test_install.py runs the example",
}

# What differs from run to run, or from machine to machine.
VARYING = [
    r"[\d.,]+ (ns|us|ms|s)\b",
    r"(under )?[\d.,]+ GFLOP/s",
    r"peaked at [\d.]+ \w+",
    r"cpu:0 \([^\n]*?\)(?=,|$)",
    r"threads +\d+ \(inter-op \d+, intra-op \d+\)",
    r"\b[0-9a-f]{16}\b",
    r"~?[+-]\d+%",
    r"(?<=\.\d{3})\d+",
]

# The last of two values wins, so a command's own flags override these.
GRAPHRUN = """#!/bin/bash
words=("$1")
case $1 in
  bench | sweep) words+=(--warmup=3 --steps=5 --duration=0) ;;
  tune) words+=(--budget=0.2) ;;
esac
[[ $* == *--device=gpu* ]] && words+=(--sim-gpus=1)
exec {binary} "${{words[@]}}" "${{@:2}}"
"""
DEV = """#!/bin/bash
case $1 in
  run) exec graphrun "$@" ;;
  build | build-mpi) ;;
  *) echo "./dev $1 needs a rule in NOT_RUN" && exit 1 ;;
esac
"""
# The tests have already downloaded the tutorial's model, so `curl` only checks its address and links to it.
CURL = """#!/bin/bash
[[ $3 == https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx ]] && ln -s {model} "$2"
"""

MODELS = {
    "model.onnx": """g(float[batch,4] x) => (float[batch,4] y) <float[4] w = {1, 2, 3, 4}> {
        ["encoder/scale"] a = Mul(x, w)
        ["encoder/Softmax"] b = Softmax(a)
        ["decoder/act"] c = Tanh(b)
        ["head/bias"] y = Add(c, w)
    }""",
    "bert.onnx": "g(float[batch_size,sequence_length] x) => (y) { y = Softmax(x) }",
    "quantised.onnx": "g(float[2] x) => (y0) <int2[1] v = {1}, int2[1] w = {1}> {"
    + " ".join(f"[attention_{k}] y{k} = com.example.Attention(x, v, w)" for k in range(12))
    + "}",
}
COPIES = {
    "model.json": GRAPHS / "fusion.json",
    "old.json": GRAPHS / "fusion.json",
    "new.json": GRAPHS / "fusion.json",
    "model.tuning.json": FIXTURES / "tuning_v1.json",
    "before.json": FIXTURES / "before_v1.json",
    "after.json": FIXTURES / "after_v1.json",
}


def rules_for(block):
    return [rule for rule in NOT_RUN if any(re.match(rule, command.text) for command in block.commands)]


def runnable(block):
    """README's first block is worth running, though it ends by starting these very tests."""
    commands = [command for command in block.commands if command.text != "./dev test"]
    return [] if any(re.match(rule, each.text) for rule in NOT_RUN for each in commands) else commands


def write_script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def install_example_operator(build, home):
    """Provides what the guide takes from an installation, a C compiler, and the example's library."""
    include = install_headers(build, home / ".local")
    shutil.copytree(EXAMPLES, home / ".local" / "share" / "graphrun" / "examples" / "operators")
    compile_library(build, include, EXAMPLES / "quantile.c", home / "quantile.so")
    compiler = shlex.quote(setting(build, "CMAKE_CXX_COMPILER"))
    write_script(home / "build" / "cc", f'#!/bin/bash\nexec {compiler} -xc "$@"\n')


@pytest.fixture
def shell(graphrun_binary, command_line, dataset, tmp_path):
    """shell(commands) runs them in one bash, in a stand-in for the checkout. Each gives (status, output)."""
    shutil.copytree(GRAPHS, tmp_path / "graphs")
    for name, text in MODELS.items():
        onnx.save(parse(text), tmp_path / name)
    (tmp_path / "decoder").mkdir()
    Decoder().save(tmp_path / "decoder" / "model.onnx", "grouped")
    for name, source in COPIES.items():
        shutil.copy(source, tmp_path / name)
    np.savez(tmp_path / "table.npz", x=np.ones((4, 4), np.float32))
    np.savez(tmp_path / "digits.npz", x=np.ones((40, 64), np.float32), labels=np.arange(40) % 10)
    dataset("requests", *[{"x": np.ones((1, 4), np.float32)}] * 2)
    write_script(tmp_path / "build" / "graphrun", GRAPHRUN.format(binary=shlex.quote(str(graphrun_binary))))
    write_script(tmp_path / "dev", DEV)

    def run(commands):
        if any(command.text.startswith("mpiexec") for command in commands):
            launcher = shlex.join(Launcher(command_line).launcher())
            write_script(tmp_path / "build" / "mpiexec", f'#!/bin/bash\nexec {launcher} "$@"\n')
        if any("--op-library" in command.text for command in commands):
            install_example_operator(graphrun_binary.parent, tmp_path)
        mark = "status=$?; printf '\\0%d\\0' $status; (exit $status)"
        script = "".join(f"{command.text}\n{mark}\n" for command in commands)
        done = subprocess.run(
            ["bash", "-c", f"exec 2>&1\n{script}"],
            cwd=tmp_path,
            env=os.environ | {"PATH": f"{tmp_path}/build:{os.environ['PATH']}", "HOME": str(tmp_path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            timeout=120,
            check=False,
        )
        *parts, rest = done.stdout.split("\0")
        assert len(parts) == 2 * len(commands), rest
        return list(zip(map(int, parts[1::2]), parts[::2], strict=True))

    return run


def stable(lines):
    masked = (re.sub("|".join(VARYING), "#", line) for line in lines)
    return [" ".join(line.split()) for line in masked if line.strip()]


def is_as_shown(output, shown):
    pattern = "".join("(.*\n)*" if line == "..." else re.escape(line) + "\n" for line in stable(shown))
    return re.fullmatch(pattern, "".join(line + "\n" for line in stable(output.splitlines()))) is not None


def check(shell, commands):
    for command, (status, output) in zip(commands, shell(commands), strict=True):
        fails = any(line.startswith("error: ") for line in command.shown or [])
        assert (status != 0) == fails, f"{command.text}\n{output}"
        assert command.shown is None or is_as_shown(output, command.shown), f"{command.text}\n{output}"


@pytest.mark.parametrize("block", [b for b in BLOCKS if runnable(b) and b.page != TUTORIAL], ids=str)
def test_a_block_of_commands_does_what_its_page_says(shell, tmp_path, block):
    for other in block.page.blocks:
        if other.file_name:
            (tmp_path / other.file_name).write_text(other.text)
    check(shell, runnable(block))


def test_the_tutorial_works_from_start_to_end(shell, tmp_path, minilm):
    write_script(tmp_path / "build" / "curl", CURL.format(model=shlex.quote(str(minilm))))
    check(shell, [command for block in TUTORIAL.blocks for command in block.commands])


def test_each_example_of_the_help_works(graphrun, shell):
    examples = re.findall(
        r"Example: (.*)", graphrun("manual").stdout.replace("\\-", "-").replace("\\(aq", "'")
    )
    assert len(examples) > 10
    for example in examples:
        # The two stored results differ by more than its threshold; and there may be no `man` to pipe into.
        [(status, output)] = shell([Command(example.removesuffix(" | man -l -"))])
        assert status == (3 if example.startswith("graphrun diff") else 0), f"{example}\n{output}"


def test_every_rule_for_not_running_is_needed():
    assert {rule for block in BLOCKS for rule in rules_for(block)} == set(NOT_RUN)


def test_a_json_block_is_valid_or_is_a_file_that_a_command_uses():
    for block in BLOCKS:
        assert block.language in ("sh", "bash", "json", "jsonc", "c", "cpp", "cmake", "text"), block
        if block.language == "json":
            json.loads(block.text)
        if block.language == "jsonc":
            commands = [command.text for other in block.page.blocks for command in runnable(other)]
            assert any(block.file_name in command.split() for command in commands), block


@pytest.mark.parametrize(
    ("shown", "matches"),
    [
        (["time 3.1 ms", "2 in a step, 192 B"], True),
        (["...", "2 in a step, 192 B"], True),
        (["time 3.1 ms", "2 in a step, 128 B"], False),
        (["time 3.1 ms"], False),
    ],
)
def test_output_may_differ_only_in_what_varies(shown, matches):
    assert is_as_shown("  time   610 us\n2 in a step, 192 B\n", shown) == matches

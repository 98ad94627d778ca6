"""An installed graphrun stands alone, and behaves in shells, pipes and scripts."""

import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cli.support import GRAPHS, ROOT, SAMPLES

GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|resolv)\.so")


def output_of(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


@pytest.fixture(scope="module")
def prefix(graphrun_binary, tmp_path_factory):
    """Installed into one folder, and moved to another. Both have spaces in their names."""
    build, folder = graphrun_binary.parent, tmp_path_factory.mktemp("install")
    cmake = re.search(r"^CMAKE_COMMAND:INTERNAL=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)[
        1
    ]
    output_of(cmake, "--install", build, "--prefix", folder / "first place")
    yield (folder / "first place").rename(folder / "second place")
    shutil.rmtree(folder)


def test_an_installed_program_runs_the_samples_and_an_onnx_model(prefix, tmp_path):
    link = tmp_path / "graphrun"
    link.symlink_to(prefix / "bin" / "graphrun")
    for name in SAMPLES:
        stem = prefix / "share" / "graphrun" / "graphs" / name
        output_of(link, "run", f"{stem}.json", "--expect", f"{stem}.expected.json", env={}, cwd=tmp_path)
    text = '<ir_version: 10, opset_import: ["" : 21]> g (float[2] x) => (float[2] y) { y = Mish (x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    result = output_of(link, "run", "model.onnx", "--input=x=[1,2]", "--json", env={}, cwd=tmp_path)
    x = np.array([1, 2])
    np.testing.assert_allclose(
        json.loads(result)["outputs"][0]["data"], x * np.tanh(np.logaddexp(x, 0)), 1e-5
    )


def test_it_needs_only_glibc_from_outside_and_has_the_licences_of_the_rest(prefix):
    if not (prefix / "lib").exists():
        pytest.skip("this build uses the system's libraries")
    libraries = re.findall(r"(\S+) => (.+) \(0x", output_of("ldd", prefix / "bin" / "graphrun"))
    outside = [name for name, path in libraries if not Path(path).resolve().is_relative_to(prefix)]
    assert outside and all(map(GLIBC.match, outside))
    licences = prefix / "share" / "graphrun" / "licenses"
    named = re.findall(r"^(\S+) [\d.]+: ", (licences / "INDEX").read_text(), re.MULTILINE)
    assert {"onednn", "libstdcxx", "libhwloc", "libprotobuf", "cli11", "nlohmann_json"} <= set(named)
    assert all(any((licences / name).iterdir()) for name in named)


def commands_of(graphrun):
    return re.findall(r"^  ([a-z]+)  ", graphrun("--help").stdout, re.MULTILINE)


def test_each_command_has_an_example_and_the_man_page_has_all_its_flags(graphrun, prefix):
    page = (prefix / "share" / "man" / "man1" / "graphrun.1").read_text().replace("\\-", "-")
    commands = commands_of(graphrun)
    assert {"run", "bench", "completion"} <= set(commands)
    for command in commands:
        text = graphrun(command, "--help").stdout
        assert f"Example: graphrun {command}" in text
        assert f"Example: graphrun {command}" in page
        assert all(flag in page for flag in re.findall(r"^ +(?:-\w, +)?(--[a-z-]+)", text, re.MULTILINE))


def test_the_version_is_followed_by_those_of_the_libraries(graphrun):
    first, _, *libraries = graphrun("--version").stdout.splitlines()
    assert re.fullmatch(r"graphrun \d+\.\d+\.\d+", first)
    assert all(re.fullmatch(r"  \S.* \d+(\.\d+)+", line) for line in libraries)
    assert {"oneDNN", "Highway", "hwloc", "ONNX"} <= {line.split()[0] for line in libraries}


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["pa"], ["partition"]),
        (["run", "g.json", "--inte"], ["--inter-op"]),
        (["ops", "--inte"], []),
        (["run", "--placement", "f"], ["follow"]),
        (["run", "--disable-pass", "=", "s"], ["simplify"]),
        (["completion", "z"], ["zsh"]),
        (["run", "gr"], []),
    ],
)
def test_bash_completes_commands_flags_and_choices_and_leaves_files_to_the_shell(graphrun, words, offered):
    typed = f"COMP_WORDS=(graphrun {shlex.join(words)}); COMP_CWORD={len(words)}"
    script = f'{graphrun("completion", "bash").stdout}\n{typed}; _graphrun; echo "${{COMPREPLY[@]}}"'
    assert output_of("bash", "-c", script).split() == offered


@pytest.mark.parametrize(
    ("variables", "coloured"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
)
def test_a_terminal_gets_colour_unless_it_is_declined(command_line, variables, coloured):
    ours, theirs = pty.openpty()
    subprocess.run(
        command_line("run", "absent"), stderr=theirs, env={"TERM": "xterm"} | variables, check=False
    )
    text = os.read(ours, 4096)
    for end in (ours, theirs):
        os.close(end)
    assert b"absent" in text
    assert (b"\x1b[" in text) == coloured


def test_a_pipe_gets_no_colour_and_no_progress(graphrun):
    done = graphrun("run", GRAPHS / "fusion.json", "--duration=0.6", "-v", env={"TERM": "xterm"})
    assert done.stderr and not re.search("[\x1b\r]|running", done.stdout + done.stderr)


def test_a_reader_that_has_gone_costs_no_message_and_no_file(command_line, tmp_path):
    gone, pipe = os.pipe()
    os.close(gone)
    command = command_line("run", GRAPHS / "fusion.json", "--save-outputs", tmp_path / "y.npz")
    done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    os.close(pipe)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")
    assert np.load(tmp_path / "y.npz").files


def test_the_smoke_test_example_catches_wrong_values_and_slower_graphs(graphrun_binary, tmp_path):
    graphs = tmp_path / "my graphs"
    graphs.mkdir()

    def smoke_test(microseconds, expected, *folders):
        wait = {"name": "y", "op": "Delay", "inputs": ["x"], "attrs": {"us": microseconds}}
        inputs = [{"name": "x", "dtype": "float32", "shape": [1]}]
        (graphs / "g.json").write_text(json.dumps({"inputs": inputs, "nodes": [wait], "outputs": ["y"]}))
        (graphs / "g.inputs.json").write_text('{"x": [2.0]}')
        (graphs / "g.expected.json").write_text(json.dumps({"y": [expected]}))
        variables = os.environ | {"GRAPHRUN": str(graphrun_binary), "DURATION": "0.5"}
        command = [ROOT / "examples" / "smoke-test", graphs, *folders]
        return subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, check=False
        ).returncode

    assert smoke_test(10, 2.0, "quick") == 0
    assert smoke_test(10, 3.0, "wrong") == 1
    assert smoke_test(50_000, 2.0, "slow", "quick") == 1
    assert smoke_test(10, 2.0, "again", "slow") == 0

"""An installed graphrun stands alone, and its example of a user's CI works."""

import json
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from bench.checkout import python_of
from bench.op_library import compile_library
from tests.cli.launchers import MPIEXEC, Launcher
from tests.cli.support import GRAPHS, ROOT, SAMPLES, routes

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
    if not list(prefix.glob("lib/graphrun/libdnnl.*")):
        pytest.skip("this build uses the system's libraries")
    libraries = re.findall(r"(\S+) => (.+) \(0x", output_of("ldd", prefix / "bin" / "graphrun"))
    outside = [name for name, path in libraries if not Path(path).resolve().is_relative_to(prefix)]
    assert outside and all(map(GLIBC.match, outside))
    licences = prefix / "share" / "graphrun" / "licenses"
    named = re.findall(r"^(\S+) [\d.]+: ", (licences / "INDEX").read_text(), re.MULTILINE)
    assert {
        "onednn",
        "libstdcxx",
        "libhwloc",
        "libprotobuf",
        "cli11",
        "nlohmann_json",
        "miniz",
        "simdutf",
        "dlpack",
    } <= set(named)
    assert all(any((licences / name).iterdir()) for name in named)
    assert "GNU GENERAL PUBLIC LICENSE" in (licences / "libstdcxx" / "COPYING3").read_text()
    assert not list(prefix.glob("lib/graphrun/libicu*"))


def test_pip_installs_a_wheel_that_runs_on_the_glibc_of_its_tag(graphrun, prefix, tmp_path):
    if not list(prefix.glob("lib/graphrun/libdnnl.*")):
        pytest.skip("this build uses the system's libraries")
    python, variables = python_of("package"), os.environ | {"GRAPHRUN_PACKAGE_FROM": str(prefix)}
    output_of(python, "-Pm", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT, env=variables)
    version = graphrun("--version").stdout.split()[1]
    wheel = tmp_path / f"graphrun-{version}-py3-none-manylinux_2_28_x86_64.whl"
    venv = tmp_path / "an environment"
    output_of(python, "-m", "venv", "--without-pip", venv)
    output_of(python, "-m", "pip", "--python", venv, "install", "--no-index", wheel)

    stem = venv / "share" / "graphrun" / "graphs" / "matmul3"
    output_of(
        "graphrun",
        "run",
        f"{stem}.json",
        "--expect",
        f"{stem}.expected.json",
        env={"PATH": str(venv / "bin")},
    )
    programs = [venv / "bin" / "graphrun", *venv.glob("lib/graphrun/*")]
    minors = {int(n) for path in programs for n in re.findall(rb"\0GLIBC_2\.(\d+)", path.read_bytes())}
    assert max(minors) <= 28


def test_the_example_operator_builds_and_runs_from_the_installation_alone(graphrun_binary, prefix, tmp_path):
    examples = prefix / "share" / "graphrun" / "examples" / "operators"
    compile_library(graphrun_binary.parent, prefix / "include", examples / "quantile.c", tmp_path / "own.so")
    command = [
        prefix / "bin" / "graphrun",
        "run",
        examples / "quantile.json",
        "--op-library=own.so",
        "--json",
    ]
    assert json.loads(output_of(*command, env={}, cwd=tmp_path))["outputs"][0]["data"] == [4 - 2, 50 - 20]


def library_folders(path):
    """The entries of an ELF file's RPATH and RUNPATH."""
    data = path.read_bytes()
    (table,), (count,) = struct.unpack_from("<Q", data, 0x28), struct.unpack_from("<H", data, 0x3C)
    sections = [struct.unpack_from("<4xI16xQQI", data, table + 64 * k) for k in range(count)]
    dynamic, rpath, runpath = 6, 15, 29
    folders = []
    for _, offset, size, strings in (section for section in sections if section[0] == dynamic):
        for tag, value in struct.iter_unpack("<qQ", data[offset : offset + size]):
            if tag in (rpath, runpath):
                start = sections[strings][1] + value
                folders += data[start : data.index(0, start)].decode().split(":")
    return folders


def test_no_program_or_library_looks_for_libraries_in_the_current_folder(graphrun_binary, prefix):
    assert "$ORIGIN/../lib/graphrun" in library_folders(prefix / "bin" / "graphrun")
    build = graphrun_binary.parent
    for path in [*build.iterdir(), *build.glob("tests/test_*"), *build.rglob("*.so*"), *prefix.rglob("*")]:
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                folders = library_folders(path) if file.read(4) == b"\x7fELF" else []
            assert all(folder.startswith(("/", "$ORIGIN")) for folder in folders), (path, folders)


def test_an_installed_mpi_module_takes_the_library_of_the_users_launcher(command_line, prefix, tmp_path):
    mpiexec, stem = Launcher(command_line), GRAPHS / "matmul3"
    module = prefix / "lib" / "graphrun" / "libgraphrun-mpi.so"
    ours = MPIEXEC.parents[1]
    assert str(ours) not in output_of("ldd", module, env={})
    assert not list(prefix.rglob("libmpi*"))

    (tmp_path / "their mpi").symlink_to(ours)
    command = [str(prefix / "bin" / "graphrun"), "run", f"{stem}.json", "--expect", f"{stem}.expected.json"]
    command += ["--device=/task:1/cpu:0", "--json"]
    done = mpiexec.each(command, command, env={"LD_LIBRARY_PATH": str(tmp_path / "their mpi" / "lib")})
    assert routes(done.json) == {("/task:1/cpu:0", "cpu:0")}


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("man/man1/graphrun.1", "manual"),
        ("bash-completion/completions/graphrun.bash", "completion bash"),
        ("zsh/site-functions/_graphrun", "completion zsh"),
        ("fish/vendor_completions.d/graphrun.fish", "completion fish"),
        ("graphrun/graph.schema.json", "schema"),
    ],
)
def test_what_the_program_prints_about_itself_is_installed(graphrun, prefix, path, command):
    assert (prefix / "share" / path).read_text() == graphrun(*command.split()).stdout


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
    assert smoke_test(10, 2.0, "again", "mistyped") == 2

"""Operators from a user's library. Every library here is built against the installed headers alone."""

import json
import os
import re
import shutil

import jsonschema
import numpy as np
import onnx
import pytest

from bench.op_library import EXAMPLES, compile_library, install_headers, setting
from tests.cli.fake_gpu import ON_GPU
from tests.cli.launchers import Launcher
from tests.cli.onnx_text import normal, saved
from tests.cli.support import (
    ROOT,
    all_reduce,
    body,
    branch,
    declare,
    every_level,
    graph,
    having,
    node,
    repeat,
    routes,
    spans,
    tensor,
    warning_codes,
)
from tests.cli.test_tensorflow import text_node

QUANTILE = "com.example.Quantile"
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fvisibility=hidden")
X = normal(300, 37)


def quantile(x, q=0.5):
    return np.quantile(x, q, axis=-1, keepdims=True, method="lower")


def spread(x):
    return quantile(x, 0.75) - quantile(x, 0.25)


def spread_graph(low=None, high=None):
    return graph(
        node("low", QUANTILE, "x", q=0.25, device=low),
        node("high", QUANTILE, "x", q=0.75, device=high),
        node("y", "Sub", "high", "low"),
        inputs=[declare("x", ["rows", "length"])],
    )


@pytest.fixture(scope="module")
def build(graphrun_binary, tmp_path_factory):
    """build(source, *flags) returns the flag that loads the library."""
    include = install_headers(graphrun_binary.parent, tmp_path_factory.mktemp("prefix"))

    def make(source, *flags):
        library = tmp_path_factory.mktemp("library") / f"{source.stem}.so"
        return f"--op-library={compile_library(graphrun_binary.parent, include, source, library, *flags)}"

    return make


@pytest.fixture(scope="module")
def example(build):
    return build(EXAMPLES / "quantile.c", *STRICT)


@pytest.fixture(scope="module")
def probes(build):
    return build(ROOT / "tests" / "cli" / "probe_operators.c", *STRICT)


@pytest.fixture(scope="module")
def cuda_example(build, graphrun_binary):
    fakes = graphrun_binary.parent / "tests" / "cuda" / "fake"
    if not (fakes / "libcuda.so.1").exists():
        pytest.skip("this build has no CUDA back end")
    headers = setting(graphrun_binary.parent, "GRAPHRUN_CUDA_INCLUDE_DIR")
    libraries = [f"-L{fakes}", "-l:libcuda.so.1", "-l:libnvrtc.so.13"]
    return build(EXAMPLES / "quantile_cuda.c", *STRICT, f"-idirafter{headers}", *libraries)


@pytest.fixture
def tiny(build, tmp_path):
    """tiny(*operators) builds a library from C++, whose operators give their input's type and do nothing."""

    def make(*operators, version="GRAPHRUN_OP_VERSION", entry="graphrun_op_library"):
        rows = ", ".join(f"{{{row}, nullptr}}" for row in operators)
        (tmp_path / "tiny.cpp").write_text(f"""#include <graphrun/op.h>
            const char* prepare(GraphrunSetup* s) {{ s->results[0] = s->inputs[0]; return nullptr; }}
            const char* run(const void*, const GraphrunCall*) {{ return nullptr; }}
            const char* fail(const void*, const GraphrunCall*) {{ return "no launch today"; }}
            const GraphrunOperator operators[] = {{{rows}}};
            const GraphrunLibrary library = {{{version}, {len(operators)}, operators}};
            const GraphrunLibrary* {entry}() {{ return &library; }}""")
        return build(tmp_path / "tiny.cpp", *STRICT)

    return make


def row(name="a.B", attributes="", results="y", device="kDLCPU", run="run"):
    return f'"{name}", "{attributes}", "{results}", {device}, prepare, {run}'


@pytest.fixture
def requests(dataset):
    """requests(want, *arrays) gives the flags that run each array as x, and expect want(x) of it."""
    return lambda want, *arrays: (
        *("--requests", dataset("in", *[{"x": x} for x in arrays])),
        *("--expect", dataset("out", *map(want, arrays)), "--rtol=0", "--atol=0", "--json"),
    )


# ---- The example


@every_level
@pytest.mark.parametrize("threads", [1, 3])
def test_the_example_gives_numpys_results(outputs, example, level, threads):
    got = outputs(spread_graph(), example, level, f"--threads={threads}", x=X)
    np.testing.assert_array_equal(got["y"], spread(X), strict=True)


@pytest.mark.parametrize(("flag", "other"), [("--cpu-devices=2", "cpu:1"), ("--sim-gpus=1", "gpu:0")])
def test_it_runs_across_two_devices_at_concurrency_2(graphrun, example, requests, flag, other):
    arrays = [normal(rows, length, seed=rows) for rows, length in [(300, 37), (9, 5), (64, 100)] * 4]
    checked = requests(lambda x: {"y": spread(x)}, *arrays)
    result = graphrun("run", spread_graph("cpu:0", other), example, flag, "--concurrency=2", *checked).json
    assert (result["concurrency"], result["expect_summary"]["checked"]) == (2, len(arrays))
    assert ("cpu:0", other) in routes(result) and not result["warnings"]


def test_it_runs_on_two_ranks_which_must_have_the_same_library(command_line, example, build, tmp_path):
    mpiexec = Launcher(command_line)
    command = ["run", EXAMPLES / "quantile.json", "--pin=high=/task:1/cpu:0", "--json"]
    result = mpiexec(2, *command, example).json
    assert result["outputs"][0]["data"] == [4 - 2, 50 - 20]
    assert ("cpu:0", "/task:1/cpu:0") in routes(result)
    other = build(EXAMPLES / "quantile.c", "-O0")
    done = mpiexec.each(command_line(*command, example), command_line(*command, other), status=2)
    assert "the same files" in done.stderr


def test_it_takes_views_constants_and_variables_and_runs_in_loops_and_branches(outputs, example):
    x = normal(6, 6)
    work = graph(
        node("turned", "Transpose", "x"),
        node("of_view", QUANTILE, "turned"),
        node("of_literal", QUANTILE, [3.0, 1.0, 2.0]),
        node("of_variable", QUANTILE, "v"),
        node("set", "AssignAdd", "v", "of_variable"),
        repeat("loop", 3, {"a": "x"}, node("m", QUANTILE, "a"), node("b", "Add", "a", "m"), results=["b"]),
        branch("side", "yes", [node("top", QUANTILE, "x", q=1)], [node("bottom", QUANTILE, "x", q=0)]),
        outputs=["of_view", "of_literal", "set", "loop:1", "side"],
        variables={"v": x},
        x=x,
        yes=True,
    )
    looped = x
    for _ in range(3):
        looped = looped + quantile(looped)
    want = [quantile(x.T), [2], x + quantile(x), looped, x.max(1, keepdims=True)]
    got = outputs(work, example)
    for name, value in zip(work["outputs"], want, strict=True):
        np.testing.assert_array_equal(got[name], value)


def test_each_replica_runs_it_on_its_own_rows(outputs, example):
    rows = body("rows", node("middle", QUANTILE, "rows"), all_reduce("sum", "middle"))
    work = graph(node("y", "Replicate", "x", devices=["cpu:0", "cpu:1"], body=rows), x=X[:8])
    want = quantile(X[:4]) + quantile(X[4:8])
    np.testing.assert_array_equal(outputs(work, example, "--cpu-devices=2")["y"][:4], want)


# ---- Files


def test_an_onnx_model_uses_it_and_survives_conversion(graphrun, outputs, example, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>
        g (float[rows,37] x) => (float[rows,1] y) { m = com.example.Quantile<q = 0.25>(x) y = Neg(m) }""")
    files = [saved(model, tmp_path), tmp_path / "back.json", tmp_path / "again.onnx"]
    graphrun("convert", files[0], files[1], example)
    graphrun("convert", files[1], files[2], example)
    onnx.checker.check_model(files[2])
    for file in files:
        np.testing.assert_array_equal(outputs(file, example, x=X)["y"], -quantile(X, 0.25))


def test_a_json_graph_becomes_onnx_with_its_types_and_attributes(graphrun, outputs, probes, tmp_path):
    values = {"i": 2, "f": 0.5, "ints": [1, 2], "floats": [1, 2.5], "s": "abc", "strings": ["a", "bc"]}
    work = graph(
        node("copy", "test.Copy", "x"),
        *[node(name, "test.Echo", "x", 1, Value=value) for name, value in values.items()],
        outputs=["copy", "copy:1", *values],
        inputs=[declare("x", ["n", 2])],
    )
    graphrun("convert", work, tmp_path / "g.onnx", probes)
    model = onnx.load(tmp_path / "g.onnx")
    onnx.checker.check_model(model)
    assert [dim.dim_param or dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim] == [
        "n",
        2,
    ]
    written = {each.name: onnx.helper.get_attribute_value(each.attribute[0]) for each in model.graph.node[1:]}
    assert written == values | {"s": b"abc", "strings": [b"a", b"bc"]}
    np.testing.assert_equal(
        outputs(tmp_path / "g.onnx", probes, x=X[:, :2]), outputs(work, probes, x=X[:, :2])
    )


def placeholder(*shape):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return text_node("x", "Placeholder", dtype="type: DT_FLOAT", shape=f"shape {{ {dims} }}")


def test_a_graphdef_finds_it_without_its_domain(outputs, refusal, example, probes, tiny, tmp_path):
    (tmp_path / "g.pbtxt").write_text(
        placeholder(-1, 37)
        + text_node("y", "Quantile", "x", q="f: 0.25", T="type: DT_FLOAT")
        + text_node("copy", "Copy", "x")
        + text_node("echo", "Echo", Value="list { b: true b: false }")
    )
    got = outputs(tmp_path / "g.pbtxt", example, probes, x=X)
    want = {"y": quantile(X, 0.25), "copy": X, "copy:1": [2, 32], "echo": [0, 1, 1, 0, 1, 0]}
    np.testing.assert_equal(got, want)
    message = refusal(tmp_path / "g.pbtxt", example, probes, tiny(row("other.Quantile")))
    assert f'node "y": its operator could be {QUANTILE} or other.Quantile' in message


def test_a_tensorflow_function_finds_each_result_by_its_name(outputs, refusal, probes, tmp_path):
    def calling(result):
        inner = text_node("sizes", "Sizes", "a").replace("node {", "node_def {", 1)
        (tmp_path / "g.pbtxt").write_text(
            placeholder(3)
            + text_node(
                "call", "PartitionedCall", "x", f='func { name: "f" }', Tout="list { type: DT_FLOAT }"
            )
            + f"""library {{ function {{ signature {{ name: "f" input_arg {{ name: "a" }}
                output_arg {{ name: "r" }} }} {inner} ret {{ key: "r" value: "sizes:{result}:0" }} }} }}"""
        )
        return tmp_path / "g.pbtxt"

    assert outputs(calling("first"), probes, x=np.float32([1, 2, 3]))["call"].tolist() == [1, 2, 3]
    assert outputs(calling("twice"), probes, x=np.float32([1, 2, 3]))["call"].tolist() == [1, 2, 3] * 2
    assert 'the result "third" of test.Sizes' in refusal(calling("third"), probes)


def test_info_ops_and_schema_know_it(graphrun, example, write_graph):
    path = write_graph(spread_graph())
    assert graphrun("info", path, "--json").json["unsupported"] == [{"op": QUANTILE, "count": 2}]
    info = graphrun("info", path, example, "--json").json
    assert (info["unsupported"], info["outputs"][0]["shape"]) == ([], ["rows", 1])
    files = {"cpu": example.partition("=")[2], "cuda": None}
    listed = graphrun("ops", example, example, "--json").json["library_ops"]
    assert listed == [{"name": QUANTILE, "attributes": ["q"], "results": ["y"], "files": files}]
    assert QUANTILE in graphrun("ops", example).stdout
    jsonschema.validate(
        json.loads((EXAMPLES / "quantile.json").read_text()), graphrun("schema", example).json
    )


def test_a_graph_cannot_name_a_library(refusal, example):
    path = example.partition("=")[2]
    assert "--op-library adds your own" in refusal(graph(node("y", QUANTILE, "x", library=path), x=[1.0]))
    assert "--op-library adds your own" in refusal(spread_graph())
    assert "unknown key" in refusal(graph(node("y", QUANTILE, "x"), x=[1.0]) | {"op_library": path})


# ---- What a library is given


@pytest.mark.parametrize(
    ("value", "want"),
    [
        (None, [0, 0, 0]),
        (3, [1, 1, 0, 3]),
        (True, [1, 1, 0, 1]),
        ([[1, 2.0], [3, 4]], [1, 1, 0, 1, 2, 3, 4]),
        ([1, 2.5], [1, 0, 0, 1, 2.5]),
        (2**63, [1, 0, 0, 2**63]),
        (tensor([0.5, 2]), [1, 0, 0, 0.5, 2]),
        ("abc", [0, 0, 1, 3]),
        (["", "ab"], [0, 0, 1, 0, 2]),
        ([], [1, 1, 1]),
    ],
    ids=str,
)
def test_an_attribute_arrives_in_each_form_that_it_has(outputs, probes, value, want):
    attributes = {} if value is None else {"Value": value}
    assert outputs(graph(node("y", "test.Echo", 1, 2, None, **attributes)), probes)["y"].tolist() == [
        2,
        *want,
    ]


def test_an_attribute_called_to_is_not_taken_for_a_type(outputs, probes):
    work = graph(node("a", "test.Echo", to=100), node("y", "test.Echo", "a", to=100))
    assert outputs(work, probes)["y"].tolist() == [1, 0, 0, 0]


def test_every_type_arrives_as_dlpack_numbers_it(outputs, probes):
    codes = {"i": 0, "u": 1, "f": 2, "b": 6}
    names = ["bool", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))]
    given = {
        name: np.arange(6).reshape(2, 3).astype(name) for name in [*names, "float16", "float32", "float64"]
    }
    given |= {"scalar": np.array(2.0), "empty": np.zeros((0, 3), np.int8)}
    work = graph(
        node("narrow", "Cast", "float32", to="bfloat16"),
        *[node(f"{name}_copy", "test.Copy", name) for name in [*given, "narrow"]],
        outputs=["narrow_copy:1", *(f"{name}_copy{result}" for name in given for result in ("", ":1"))],
        **given,
    )
    got = outputs(work, probes)
    assert got["narrow_copy:1"].tolist() == [4, 16]
    for name, value in given.items():
        np.testing.assert_array_equal(got[f"{name}_copy"], value, strict=True)
        assert got[f"{name}_copy:1"].tolist() == [codes[value.dtype.kind], 8 * value.itemsize]


@pytest.mark.parametrize("threads", [1, 2])
def test_an_operator_that_splits_gets_the_threads_that_the_flags_allow(outputs, probes, threads):
    *lanes, told = outputs(graph(node("y", "test.Lanes")), probes, "--threads=2", f"--intra-op={threads}")[
        "y"
    ]
    assert told == threads and set(lanes) <= set(range(threads))


def test_two_requests_are_inside_one_operator_at_once_with_their_own_memory(graphrun, probes, requests):
    work = graph(node("y", "test.Meet", "x"), inputs=[declare("x", [8])])
    checked = requests(lambda x: {"y": x}, normal(8, seed=1), normal(8, seed=2))
    result = graphrun("run", work, probes, "--concurrency=2", "--threads=2", *checked).json
    assert result["expect_summary"]["checked"] == 2


# ---- Sizes

SIZES = graph(
    node("sizes", "test.Sizes", "x"),
    node("y", "Neg", "sizes"),
    node("z", "Abs", "sizes:1"),
    outputs=["y", "z"],
    inputs=[declare("x", ["n"])],
)


@pytest.mark.parametrize(("sizes", "plans"), [([3, 7, 100, 2, 7], 1), ([3, 7, 5000, 6000, 2], 2)])
def test_a_new_size_needs_a_new_plan_only_if_the_shapes_change_their_rule(
    graphrun, probes, requests, sizes, plans
):
    checked = requests(lambda x: {"y": -np.tile(x, 2), "z": abs(x[:4000])}, *map(normal, sizes))
    done = graphrun("run", SIZES, probes, *checked, env=os.environ | {"COUNT_STATES": "1"})
    assert (done.json["sizes"]["plans"], done.json["expect_summary"]["checked"]) == (plans, len(sizes))
    made, destroyed = re.search(r"made (\d+), destroyed (\d+)", done.stderr).groups()
    assert int(made) == int(destroyed) == len(set(sizes))


def test_a_size_that_the_library_refuses_fails_only_its_request(graphrun, probes, dataset):
    folder = dataset("in", *[{"x": normal(size)} for size in (3, 13, 5)])
    result = graphrun("run", SIZES, probes, "--requests", folder, "--json", status=2).json
    [failed] = result["failed_requests"]
    assert 'node "sizes" (test.Sizes): 13 is unlucky' in failed["error"] and result["steps"] == 2


def test_a_shape_may_depend_on_its_result_and_its_input_on_the_data(outputs, example):
    work = graph(
        node("kept", "Compress", "x", "mask"),
        node("middle", QUANTILE, "kept"),
        node("count", "Cast", "middle", to="int64"),
        node("y", "Expand", 1.0, "count"),
        x=[9.0, 1.0, 3.0, 8.0, 5.0],
        mask=[False, True, True, False, True],
    )
    assert outputs(work, example)["y"].tolist() == [1, 1, 1]


# ---- Explanations


def test_it_is_never_folded_and_has_its_own_kernel_and_flops(graphrun, probes, trace):
    work = graph(node("a", "test.Copy", [1.0, 2.0]), node("b", "test.Copy", [1.0, 2.0]), outputs=["a", "b"])
    events = trace(work, probes)
    assert [len(spans(events, name=name, kernel="probe_operators.so")) for name in "ab"] == [1, 1]
    assert graphrun("run", work, probes, "--json").json["flops_per_step"] == 2 * 7 * 8
    assert "probe_operators.so" in graphrun("explain", work, probes, "--node=a").stdout


def test_the_warm_up_finds_that_it_is_expensive(graphrun, probes):
    work = graph(*[node(name, "test.Slow", "x") for name in "ab"], node("y", "Add", "a", "b"), x=[1.0])
    flags = (probes, "--threads=2", "--steps=2", "--profile", "--json")
    for warmup, inline in [(0, True), (5, False)]:
        result = graphrun("run", work, *flags, f"--warmup={warmup}").json
        assert result["replanned"] != inline
        assert [each["inline"] for each in having(result["nodes"], op="test.Slow")] == [inline] * 2


def test_it_is_not_held_against_the_peaks_if_it_gives_no_flops(graphrun, example):
    found = graphrun("run", spread_graph(), example, "--shape=x=300x37", "--profile", "--json").json
    assert having(found["nodes"], op=QUANTILE) and not having(found["findings"], code="far-from-peak")


def test_check_numerics_names_it(graphrun, probes):
    work = graph(node("z", "test.Infinite"), node("y", "Neg", "z"))
    assert (
        graphrun("run", work, probes, "--check-numerics", "--json", status=1).json["numerics"]["node"] == "z"
    )


# ---- Errors


@pytest.mark.parametrize("flags", [(), ("--sim-gpus=1", "--device=gpu:0")])
def test_an_error_of_a_run_names_the_node_and_stays_text(graphrun, probes, flags):
    done = graphrun("run", graph(node("y", "test.Check", "x"), x=[-1.0]), probes, *flags, status=1)
    assert re.search(r'graph0\.json: .*node "y" \(test\.Check\).*: a .*negative number', done.stderr)
    assert "\033" not in done.stderr


@pytest.mark.parametrize(
    ("bad", "status", "message"),
    [
        (node("y", QUANTILE, "x", q=2), 2, "q must be from 0 to 1"),
        (node("y", QUANTILE, "x", "x"), 2, "it takes one input"),
        (node("y", QUANTILE, None, "x"), 2, "an input that it needs is omitted"),
        (node("y", QUANTILE, "nibbles"), 2, "cannot take int4"),
        (node("y", QUANTILE, "x", quantile=1), 2, f'unknown attribute "quantile"; {QUANTILE} takes q'),
        (node("y", "test.Echo", Value="a\0b"), 2, "a zero byte"),
        (node("y", "test.Echo", Value=[["a"], ["b"]]), 2, "a flat list of strings"),
        (node("y", "test.Bad", how="unset"), 2, 'probe_operators.so: result "y": it was given no type'),
        (node("y", "test.Bad", how="type"), 2, "no type of code 2, bits 8"),
        (node("y", "test.Bad", how="rank"), 2, "its rank must be 0 to 32, not 33"),
        (node("y", "test.Bad", how="size"), 2, "negative"),
        (node("y", "test.Bad", how="scratch"), 2, "-1 bytes of scratch"),
        (node("y", "test.Bad", how="fickle"), 1, "float32[1] while planning, and now gives float32[2]"),
        (node("y", "test.Bad", how="late"), 1, "no table today"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_of_prepare_names_the_file_and_the_node(graphrun, example, probes, bad, status, message):
    work = graph(node("nibbles", "Cast", "x", to="int4"), bad, x=[1.0])
    said = graphrun("run", work, example, probes, status=status).stderr
    assert f'graph0.json: node "y" ({bad["op"]}): ' in said and message in said


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ([row()], {"version": 2}, "for version 2 of graphrun/op.h, and this graphrun has version 1"),
        ([row()], {"entry": "other"}, "does not export graphrun_op_library"),
        ([row("Relu")], {}, 'operator "Relu": its name must be DOMAIN.OP'),
        ([row("tf.Relu")], {}, "graphrun has one of that name"),
        ([row(results="")], {}, "it names no results"),
        ([row(attributes="a, b")], {}, "separate names by spaces"),
        ([row(device="kDLROCM")], {}, "must be kDLCPU or kDLCUDA"),
        ([row(run="nullptr")], {}, "it lacks prepare or run"),
        ([row(), row()], {}, "already has its CPU implementation"),
        ([row(), row(device="kDLCUDA", results="y z")], {}, "not those of the CPU implementation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_library_is_refused_by_name(graphrun, tiny, rows, keys, message):
    said = graphrun("ops", tiny(*rows, **keys), status=2).stderr
    assert "tiny.so: " in said and message in said


def test_a_file_that_is_no_library_is_refused(graphrun, example, tmp_path):
    (tmp_path / "text.so").write_text("no code")
    shutil.copy(example.partition("=")[2], tmp_path / "cut.so")
    os.truncate(tmp_path / "cut.so", 2000)
    os.mkfifo(tmp_path / "pipe.so")
    for name in ("text.so", "cut.so", "pipe.so", "absent.so", ".", "libm.so.6"):
        said = graphrun("ops", "--op-library", name, status=2, cwd=tmp_path).stderr
        assert said.startswith(f"error: {name}: ") and "does not export" not in said


def test_a_bare_name_is_in_the_current_folder_and_no_result_overwrites_it(
    graphrun, refusal, example, tmp_path
):
    shutil.copy(example.partition("=")[2], tmp_path / "own.so")
    command = (EXAMPLES / "quantile.json", "--op-library=own.so")
    graphrun("run", *command, cwd=tmp_path)
    assert "would overwrite own.so" in refusal(*command, "--trace=own.so", cwd=tmp_path)


# ---- Devices. Nothing here has touched a real GPU.


def test_without_a_cpu_implementation_it_needs_a_real_gpu(refusal, graphrun, tiny):
    library, work = tiny(row(device="kDLCUDA")), graph(node("y", "a.B", "x"), x=[1.0])
    assert 'node "y" (a.B): cpu:0 has no implementation of a.B; it needs an NVIDIA GPU' in refusal(
        work, library
    )
    assert "gpu:0 runs the CPU's kernels" in refusal(work, library, "--sim-gpus=1", "--device=gpu:0")
    assert "--placement=cpu allows no other" in refusal(work, library, "--placement=cpu")
    assert ("cpu:0", "gpu:0") in routes(graphrun("partition", work, library, "--device=gpu:0", "--json").json)


def test_implementations_must_agree_on_the_results(refusal, example, tiny):
    said = refusal(spread_graph(), example, tiny(row(QUANTILE, "q", device="kDLCUDA")), "--shape=x=2x3")
    assert "its CPU implementation gives float32[2,1], but its CUDA implementation gives float32[2,3]" in said


def test_the_cuda_example_runs_in_a_replayed_graph_beside_the_cpu(fake_gpus, example, cuda_example, tmp_path):
    x = normal(40, 9).round(1)
    x[0, :6] = np.nan
    low, high = (np.sort(x)[:, [rank]] for rank in (2, 6))
    np.savez(tmp_path / "in.npz", x=x)
    np.savez(tmp_path / "out.npz", low=low, high=high, y=high - low)
    flags = (cuda_example, "--load-inputs", tmp_path / "in.npz", "--expect", tmp_path / "out.npz", "--json")
    whole = fake_gpus("run", spread_graph(), *flags, *ON_GPU, "--steps=4", seed=1)
    assert whole.calls("cuGraphLaunch") > 0
    split = fake_gpus("run", spread_graph("cpu:0", "gpu:0"), example, *flags, "--strict-placement", seed=2)
    assert ("cpu:0", "gpu:0") in routes(split.json)


def test_the_cuda_example_serves_changing_sizes_on_two_gpus(fake_gpus, cuda_example, requests):
    checked = requests(lambda x: {"y": spread(x)}, normal(5, 7), normal(9, 4), normal(5, 7, seed=1))
    done = fake_gpus(
        "run", spread_graph("gpu:0", "gpu:1"), cuda_example, "--concurrency=2", *checked, devices=2
    )
    assert done.json["expect_summary"]["checked"] == 3


def test_a_node_goes_to_a_device_whose_implementation_takes_it(fake_gpus, example, cuda_example):
    def run(length, *flags, pin=None, status=0):
        work = graph(node("y", QUANTILE, "x", device=pin), x=np.arange(length, dtype=np.float32))
        done = fake_gpus("run", work, *flags, "--json", status=status)
        assert status or done.json["outputs"][0]["data"] == [(length - 1) // 2]
        return done

    assert "moved to cpu:0: it is pinned to gpu:0, which has no implem" in run(5, example, pin="gpu:0").stderr
    assert "--strict-placement forbids" in run(5, example, *ON_GPU, status=2).stderr
    assert "at most 4096 elements" in run(5000, example, cuda_example, pin="gpu:0").stderr
    found = run(5, cuda_example, "--placement=auto", "--costs=estimated").json
    assert ("gpu:0", "cpu:0") in routes(found) and not warning_codes(found)
    assert "moved to gpu:0" in run(5, cuda_example, "--device=gpu:0", pin="cpu:0").stderr


def test_a_failed_launch_names_the_node(fake_gpus, tiny):
    work = graph(node("y", "a.B", "x"), x=[1.0, 2.0])
    done = fake_gpus("run", work, tiny(row(device="kDLCUDA", run="fail")), *ON_GPU, status=1)
    assert re.search(r'node "y" \(a\.B\).*: no launch today', done.stderr)


def test_a_gradient_is_refused_only_if_its_path_leads_through_the_operator(graphrun, outputs, example):
    def derivative(by):
        return graph(
            node("middle", QUANTILE, "x", q=0.5),
            node("loss", "Mul", "middle", "w"),
            node("g", "Gradient", "loss", by),
            x=[1.0, 7.0, 3.0],
            w=2.0,
        )

    said = graphrun("run", derivative("x"), example, status=2).stderr
    assert f'node "g" (Gradient): it cannot differentiate through node "middle" ({QUANTILE})' in said
    assert outputs(derivative("w"), example)["g"] == 3

"""What the user gives is used as given, or refused: repeated flags, values, sizes and optional inputs."""

import json

import numpy as np
import onnx
import pytest

from tests.cli.onnx_text import assert_as_onnx_runtime, normal, onnx_runtime, parse, saved
from tests.cli.support import assert_close, declare, every_level, graph, having, node, warning_codes

SUM = graph(node("y", "Add", "a", "b"), inputs=[declare("a", ["n"]), declare("b", ["n"])])


def test_every_load_inputs_counts(outputs):
    assert outputs(SUM, "--load-inputs", {"a": [1]}, "--load-inputs", {"b": [2], "a": [1.0]})["y"] == [3]
    assert outputs(SUM, "--load-inputs", {"a": [1], "b": [2]}, "--input=b=[5]", "--input=b=[5]")["y"] == [6]


@pytest.mark.parametrize(
    "flags",
    [
        ["--load-inputs", {"a": [1], "b": [1]}, "--load-inputs", {"a": [2]}],
        ["--input=a=[1]", "--input=a=[2]"],
        ["--input=a=[9007199254740993]", "--input=a=[9007199254740992]"],
        ["--dim=n=2", "--dim=n=3"],
        ["--seed=1", "--seed=2"],
        ["--rtol=0", "--rtol=1"],
        ["--atol=0", "--atol=1"],
        ["--check-numerics", "--check-numerics=nan"],
        ["--memory-limit=1", "--memory-limit=1G"],
        ["--load-variables=a.npz", "--load-variables=b.npz"],
        ["--save-outputs=a.npz", "--save-outputs=b.npz"],
        ["--trace=a.json", "--trace=b.json"],
        ["--config=a.json", "--config=b.json"],
    ],
)
def test_two_values_of_which_only_one_could_count_are_refused(refusal, tmp_path, flags):
    assert "give only one" in refusal(SUM, *flags, cwd=tmp_path)


def test_a_flag_may_repeat_its_value_and_a_setting_is_overridden_aloud(graphrun):
    same = ["--dim=n=2", "--dim=n=2", "--seed=10", "--seed=1e1", "--json", "--json"]
    assert not graphrun("run", SUM, *same).json["warnings"]
    result = graphrun("run", SUM, *same, "--steps=2", "--steps=3").json
    assert result["steps"] == 3 and warning_codes(result) == ["flag-ignored"]


def test_an_input_that_load_inputs_lacks_is_named(graphrun):
    done = graphrun("run", SUM, "--load-inputs", {"a": [1]}, "--json")
    assert warning_codes(done.json) == ["input-generated"] and '"b"' in done.stderr
    assert not graphrun("run", SUM, "--load-inputs", {"a": [1]}, "--input=b=[1]", "--json").json["warnings"]


def places_for(dtype, number):
    """Command lines that each give `number` to `dtype` in another way."""
    x = {"name": "x", "dtype": dtype, "shape": [1]}
    copy = graph(node("y", "Identity", "x"), inputs=[x])
    listed = {"dtype": dtype, "data": [number]}
    variable = graph(node("y", "Identity", "v")) | {
        "variables": {"name": "v", "value": listed | {"data": [0]}}
    }
    return [
        [copy, f"--input=x=[{number}]"],
        [copy, "--load-inputs", {"x": [number]}],
        [copy, "--load-inputs", {"x": listed}],
        [copy | {"inputs": [x | {"default": [number]}]}],
        [graph(node("y", "Add", "x", number), inputs=[x])],
        [graph(node("y", "Constant", value=listed))],
        [graph(node("y", "Constant", value={"dtype": dtype, "shape": [2], "fill": number}))],
        [graph(node("y", "Identity", "c")) | {"constants": {"name": "c", "value": listed}}],
        [variable, "--load-variables", {"v": [number]}],
    ]


@pytest.mark.parametrize(
    ("dtype", "fits", "too_large"),
    [
        ("float16", 65519, 70000),
        ("float16", -65504, -1e9),
        ("bfloat16", 3e38, 3.4e38),
        ("float32", 3.4028235e38, 1e39),
    ],
)
def test_a_number_that_would_become_an_infinity_is_refused(graphrun, refusal, dtype, fits, too_large):
    for place in places_for(dtype, too_large):
        assert f"{dtype} cannot hold" in refusal(*place)
    for place in places_for(dtype, fits):
        assert graphrun("run", *place, "--json").json["outputs"][0]["data"][0] == pytest.approx(fits, 0.01)


def test_random_elements_that_could_overflow_are_refused(refusal):
    value = {"dtype": "float16", "shape": [99], "random": "normal", "scale": 5e4}
    assert "overflow" in refusal(graph(node("y", "Constant", value=value)))


def test_an_infinity_that_is_written_as_one_fits(outputs):
    work = graph(node("y", "Add", "x", -np.inf), inputs=[declare("x", [1], "float16")])
    assert outputs(work)["y"] == [-np.inf]


@pytest.fixture(params=["as it is", "json", "json onnx"])
def converted(request, graphrun, tmp_path):
    """converted(text) saves an ONNX model, and returns that file and the one that it was converted to."""

    def convert(model):
        first = last = saved(parse(model) if isinstance(model, str) else model, tmp_path)
        for suffix in [] if request.param == "as it is" else request.param.split():
            graphrun("convert", last, last := tmp_path / f"converted.{suffix}")
        return first, last

    return convert


@every_level
def test_given_data_settles_sizes_that_share_a_name(converted, outputs, level):
    original, path = converted("""
        g (float[batch, n, 4] q, float[batch, n, 4] m, float[n, n] w)
            => (float[batch, n, n] y, int64[3] gap, float[n, n] z) {
          t = Transpose <perm = [0, 2, 1]> (m)
          y = MatMul(q, t)
          a = Shape(q)
          b = Shape(m)
          gap = Sub(b, a)
          both = Concat <axis = 1> (q, m)
          rows = Flatten <axis = 2> (both)
          z = MatMul(rows, w)
        }""")
    for queries in (1, 2, 7):
        inputs = {"q": normal(1, queries, 4), "m": normal(1, 7, 4, seed=1), "w": normal(4, 3, seed=2)}
        assert_close(outputs(path, level, **inputs), onnx_runtime(original, **inputs))


def test_a_symbol_in_json_or_in_dim_still_has_one_size(refusal, tmp_path):
    assert '"n"' in refusal(SUM, "--input=a=[1]", "--input=b=[1,2]")
    path = saved(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"), tmp_path)
    assert "--dim" in refusal(path, "--input=x=[1]", "--dim=n=2")


def test_a_name_made_of_digits_is_a_free_size(converted, outputs):
    model = parse("g (float[a, b, c] x) => (float[a, b, c] y) { y = Neg(x) }")
    for value in (model.graph.input[0], model.graph.output[0]):
        for dim, name in zip(value.type.tensor_type.shape.dim, ["0", "128", "9" * 30], strict=True):
            dim.dim_param = name
    _, path = converted(model)
    x = normal(2, 5, 3)
    assert_close(outputs(path, x=x), {"y": -x})
    assert outputs(path)["y"].shape == (1, 128, 1)
    assert outputs(path, "--dim=128=6")["y"].shape == (1, 6, 1)


SCALED = """g (float[k] gain, float[2] x) => (float[2] y) <float[1] gain = {2}> {
  squared = Mul(gain, gain)
  y = Mul(x, squared)
}"""


def test_a_value_replaces_an_inputs_initializer(converted, outputs, refusal):
    _, path = converted(SCALED)
    assert outputs(path, "--input=x=[1,2]")["y"].tolist() == [4, 8]
    assert outputs(path, "--input=x=[1,2]", "--input=gain=[3]")["y"].tolist() == [9, 18]
    assert outputs(path, x=[1, 2], gain=[3, 4])["y"].tolist() == [9, 32]
    assert "[k]" in refusal(path, "--input=gain=[[3]]")
    if path.suffix == ".onnx":
        assert_as_onnx_runtime(outputs, path, x=normal(2), gain=normal(2, seed=1))


def test_an_initializer_that_nothing_replaces_stays_a_constant(converted, graphrun):
    _, path = converted(SCALED)
    result = graphrun("explain", path, "--load-inputs", {"x": [1, 2]}, "--json").json
    assert [entry["name"] for entry in result["inputs"]] == ["x"] and not result["warnings"]
    assert having(result["decisions"], action="folded")


@pytest.mark.parametrize(
    ("files", "want"),
    [
        ([("", [1, 2])], [4, 8]),
        ([("", [3]), ("", [1, 2])], [9, 18]),
        ([("x", [1, 2]), ("gain", [3])], [9, 18]),
    ],
)
def test_a_test_data_set_may_give_an_optional_input(outputs, tmp_path, files, want):
    for number, (name, value) in enumerate(files):
        onnx.save_tensor(
            onnx.numpy_helper.from_array(np.float32(value), name), tmp_path / f"input_{number}.pb"
        )
    assert outputs(saved(parse(SCALED), tmp_path), "--load-inputs", tmp_path)["y"].tolist() == want


def test_the_weights_that_an_old_model_lists_are_not_inputs(graphrun, refusal, tmp_path):
    model = parse(SCALED, opset=8)
    model.ir_version = 3
    assert 'no input named "gain"' in refusal(saved(model, tmp_path), "--input=gain=[3]")
    graphrun("convert", tmp_path / "model.onnx", tmp_path / "model.json")
    assert [entry["name"] for entry in json.loads((tmp_path / "model.json").read_text())["inputs"]] == ["x"]

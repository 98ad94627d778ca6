"""Graphs and values as people save and type them give the clean file's result, or the cause."""

import numpy as np
import pytest

from tests.cli.support import declare, graph, node

GRAPH = """{
  "inputs": [{"name": "x", "dtype": "float32", "shape": ["rows", 2]}],
  "nodes": [
    {"name": "square", "op": "MatMul", "inputs": ["x", "x"], "device": "gpu:0"},
    {"name": "group", "op": "Execute", "attrs": {"body": {"outputs": ["sums"], "nodes": [
      {"name": "sums", "op": "ReduceSum", "inputs": ["square", [1]], "attrs": {"keepdims": 0}}]}}},
    {"name": "result", "op": "Cast", "inputs": ["group"], "attrs": {"to": "float64"}}
  ],
  "outputs": ["result"]
}
"""
VALUES = """{
  "x": {"dtype": "float32", "shape": [2, 2], "data": [0.5, 2, 3, 4]}
}
"""
X = np.array([[0.5, 2], [3, 4]])


def replacing(*pairs):
    def rewrite(text):
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            text = text.replace(old, new)
        return text.encode()

    return rewrite


SAME = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16 and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "comments": replacing("{\n", "// a\n{ # b\n", "[", "[ /* c */"),
    "trailing commas": replacing("]", ",]", "\n}", ",\n}"),
    "operators in another case": replacing(
        "MatMul", "matmul", "Execute", "EXECUTE", "ReduceSum", "reduceSum"
    ),
    "types and devices in another case": replacing("float32", "Float32", "float64", "DOUBLE", "gpu", "GPU"),
    "whole numbers with a point": replacing("2]", "2.0]", "[1]", "[1.0]", ": 0}", ": 0.0}"),
    "names in other scripts": replacing(
        '"x"', '"\u5165\u529b"', "square", "\u0645\u0631\u0628\u0639 \U0001f7e6"
    ),
    "pasted spaces": replacing("  ", "\u00a0\u00a0", ": ", ":\u3000", "[", "[\u200b"),
}

REFUSED = {
    "given twice": replacing('"dtype"', '"shape": [], "dtype"'),
    "curly": replacing('"float32"', "\u201cfloat32\u201d"),
    "double quotes": replacing('"float32"', "'float32'"),
    "save it as UTF-8": lambda text: text.replace("float32", "\u00e9").encode("cp1252"),
    "comma is missing": replacing('"float32",', '"float32"'),
    "square brackets": replacing('"float32"', "(2,)"),
    "typographic": replacing(" 2]", " \u22122]"),
    "write NaN": replacing(" 2]", " nan]"),
    "Infinity": replacing(" 2]", " inf]"),
    "comment is not closed": replacing('"float32"', "/* "),
    "lower case": replacing('"float32"', "None"),
    "start with a digit": replacing(" 2]", " .2]"),
    "backslash in a string must be doubled": replacing("float32", "C:\\models"),
}


@pytest.fixture
def files(tmp_path):
    """files(graph's bytes, values' bytes) gives the arguments that run them."""

    def write(graph, values):
        (tmp_path / "graph.json").write_bytes(graph)
        (tmp_path / "values.json").write_bytes(values)
        return tmp_path / "graph.json", "--load-inputs", tmp_path / "values.json", "--sim-gpus=1"

    return write


@pytest.mark.parametrize("way", SAME)
def test_the_result_is_the_clean_files(graphrun, files, way):
    result = graphrun("run", *files(SAME[way](GRAPH), SAME[way](VALUES)), "--json").json
    assert (result["outputs"][0]["dtype"], result["outputs"][0]["data"]) == ("float64", list((X @ X).sum(1)))
    assert (len(result["devices"]), result["warnings"]) == (2, [])


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_is_refused_with_its_line_and_cause(refusal, files, cause):
    for name, model, values in [
        ("graph", REFUSED[cause](GRAPH), VALUES.encode()),
        ("values", GRAPH.encode(), REFUSED[cause](VALUES)),
    ]:
        said = refusal(*files(model, values))
        assert f"{name}.json:2: " in said
        assert cause in said


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_text_without_a_mark_is_refused_with_that_cause(refusal, files, encoding):
    values = '{"\u0436": 1}'
    for work, inputs in [
        (GRAPH.encode(encoding), VALUES.encode()),
        (GRAPH.encode(), values.encode(encoding)),
    ]:
        assert "UTF-16 or UTF-32 without a byte-order mark" in refusal(*files(work, inputs))


def test_conversion_spells_operators_as_onnx_does(graphrun, files, tmp_path):
    graphrun("convert", files(SAME["operators in another case"](GRAPH), b"")[0], tmp_path / "model.onnx")
    assert b"ReduceSum" in (tmp_path / "model.onnx").read_bytes()


def test_flags_take_the_same_spellings(graphrun, files):
    path = files(GRAPH.encode(), b"")[0]
    result = graphrun("run", path, "--dim=rows=2.0", "--placement=CPU", "--threads=1.0", "--json").json
    assert (result["inputs"][0]["shape"], result["threads"], result["warnings"]) == ([2, 2], 1, [])
    graphrun("run", path, "--dim=rows=2.5", status=2)


@pytest.mark.parametrize(("text", "cause"), [("", "it is empty"), ("```json\n{}\n```", "it is Markdown")])
def test_every_reader_of_json_says_what_else_a_file_is(graphrun, files, tmp_path, text, cause):
    path, other = files(GRAPH.encode(), b"")[0], tmp_path / "other.json"
    other.write_text(text)
    for flag in ("--load-inputs", "--config", "--machine"):
        assert f"other.json: {cause}" in graphrun("partition", path, flag, other, status=2).stderr
    assert f"other.json: {cause}" in graphrun("diff", other, other, status=2).stderr


RELU = graph(node("y", "Relu", "x"), inputs=[declare("x", [2])])


def test_an_array_that_numpy_saved_without_a_name_is_the_only_input(outputs, tmp_path):
    np.savez(tmp_path / "x.npz", np.float32([-1, 2]))
    assert outputs(RELU, "--load-inputs", tmp_path / "x.npz")["y"].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("x=1,2", "NAME=[1,2]"),
        ("x = [1,2]", "NAME=[1,2]"),
        ("x=(1, 2)", "NAME=[1,2]"),
        ("x=~/x.npy", "$HOME"),
    ],
)
def test_an_input_that_is_typed_another_way_gets_advice(refusal, typed, advice):
    assert advice in refusal(RELU, "--input", typed)


@pytest.mark.parametrize(("name", "separator"), [("x.bin", ""), ("x.csv", ",")])
def test_a_file_of_bare_numbers_is_told_the_formats(refusal, tmp_path, name, separator):
    np.float32([1, 2]).tofile(tmp_path / name, separator)
    assert ".npy" in refusal(RELU, "--input", f"x={tmp_path / name}")


@pytest.mark.parametrize("dtype", ["int", "fp32", "torch.float32"])
def test_a_type_of_another_library_is_told_ours(refusal, dtype):
    assert "int64" in refusal(RELU | {"inputs": [{"name": "x", "dtype": dtype, "shape": [2]}]})


def test_an_invisible_character_in_a_name_is_shown(refusal):
    assert r'"x\xe2\x80\x8b"' in refusal(graph(node("y", "Relu", "x\u200b"), x=[1.0]))


def test_a_vector_that_does_not_fit_a_product_is_shown_as_it_was_given(refusal):
    assert "cannot multiply [2] by [1,3]" in refusal(
        graph(node("y", "MatMul", "a", "b"), a=[1.0, 2], b=[[1.0, 2, 3]])
    )


@pytest.mark.parametrize("op", ["QuantizeLinear", "MatMulInteger", "ConvInteger"])
def test_a_literal_that_could_be_of_several_narrow_types_is_refused(refusal, op):
    message = refusal(graph(node("y", op, [[[1]]], [[[1]]], 0)))
    assert 'node "y"' in message
    assert "give it one with Cast" in message

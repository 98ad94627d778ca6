"""Functions that a model defines, and those by which ONNX defines operators."""

import numpy as np
import onnx
import pytest

from tests.cli.onnx_text import assert_as_onnx_runtime, assert_same, normal, parse, saved
from tests.cli.support import assert_close, body, branch, declare, graph, having, node, repeat

HEAD = '<domain: "f", opset_import: ["" : 21, "f" : 1]>'
X = normal(2, 3)

MODELS = {
    "nested calls, with attributes passed on": f"""
        g(float[2,3] x) => (float[2,3] y) {{ t = f.Outer<slope = 0.5>(x)  y = f.Outer<slope = 0.25>(t) }}
        {HEAD} Outer<slope>(t) => (x) {{ y = f.Inner<a: float = @slope>(t)  x = f.Inner<a = 3.0>(y) }}
        {HEAD} Inner<a>(x) => (y) {{
            t = LeakyRelu<alpha: float = @a>(x)
            k = Constant<value_float: float = @a>()
            y = Mul(t, k)
        }}""",
    "defaults, and attributes that nobody gives": f"""
        g(float[2,3] x) => (float[2,3] y, float[2,3] z) {{ y = f.F(x)  z = f.F<a = 2.0, axis = 0>(x) }}
        {HEAD} F<axis, a: float = 0.5>(x) => (y) {{
            t = Elu<alpha: float = @a>(x)
            y = Softmax<axis: int = @axis>(t)
        }}""",
    "a loop in a function in a branch, which all use the same names": f"""
        g(float[2,3] x) => (float[2,3] y) <bool yes = {{1}}> {{
            a = Neg(x)
            y = If(yes) <then_branch = t() => (float[2,3] r) {{ r = f.F(a, x) }},
                         else_branch = e() => (float[2,3] s) {{ s = f.F(x, a) }}>
        }}
        {HEAD} F(p, q) => (r) {{
            n = Constant<value_int = 3>()
            r = Loop(n, "", q) <body = b(int64 i, bool c, float[2,3] a) => (bool d, float[2,3] x) {{
                d = Identity(c)
                x = Mul(a, p)
            }}>
        }}""",
}


@pytest.mark.parametrize("name", MODELS)
def test_functions_match_onnx_runtime(outputs, tmp_path, name):
    assert_as_onnx_runtime(outputs, saved(parse(MODELS[name]), tmp_path), x=X)


def test_a_call_may_leave_inputs_and_outputs_out(outputs, tmp_path):
    model = parse(f"""g(float[2,3] x) => (y, z) <float k = {{0.25}}> {{ y = f.F(x, "", k)  z = f.F(x, k) }}
        {HEAD} F(x, low, high) => (y, more) {{ y = Clip(x, low, high)  more = Neg(y) }}""")
    assert_same(outputs(saved(model, tmp_path), x=X), {"y": X.clip(max=0.25), "z": X.clip(min=0.25)})


def test_an_output_may_be_an_input_or_another_output(outputs, tmp_path):
    model = parse(f"""g(float[2,3] x) => (a, b, c) {{ a, b, c = f.F(x) }}
        {HEAD} F(x) => (x, y, y) {{ y = Neg(x) }}""")
    assert_same(outputs(saved(model, tmp_path), x=X), {"a": X, "b": -X, "c": -X})


def test_a_subgraph_that_is_passed_in_keeps_the_callers_names(outputs, tmp_path):
    model = parse(f"""g(float[2,3] x) => (y) {{ y = f.F<side = s() => (r) {{ r = f.Twice(x) }}>() }}
        {HEAD} Twice(x) => (y) {{ y = Add(x, x) }}
        {HEAD} F<side>() => (y) {{
            x = Constant<value = bool {{1}}>()
            y = If(x) <then_branch: graph = @side, else_branch: graph = @side>
        }}""")
    assert_same(outputs(saved(model, tmp_path), x=X), {"y": 2 * X})


def test_an_overload_chooses_among_functions_of_one_name(outputs, tmp_path):
    model = parse(f"""g(float[2,3] x) => (a, b) {{ a = f.F(x)  b = f.F(x) }}
        {HEAD} F(x) => (y) {{ y = Neg(x) }}
        {HEAD} F(x) => (y) {{ y = Abs(x) }}""")
    model.functions[1].overload = model.graph.node[1].overload = "other"
    assert_same(outputs(saved(model, tmp_path), x=X), {"a": -X, "b": abs(X)})


def test_a_function_means_what_its_own_opset_says(outputs, tmp_path):
    model = parse("""g(float[1,2,3] x) => (old, new) { old = f.F(x)  new = Softmax(x) }
        <domain: "f", opset_import: ["" : 11]> F(x) => (y) { y = Softmax(x) }""")
    zeros = np.zeros((1, 2, 3), np.float32)
    assert_same(outputs(saved(model, tmp_path), x=zeros), {"old": zeros + 1 / 6, "new": zeros + 1 / 3})


def test_the_nodes_and_values_of_a_call_are_named_after_it(outputs, explain, tmp_path):
    model = parse(f"""g(float[2,3] x) => (y, "layer/t") {{ [layer] y = f.F(x)  "layer/t" = Abs(x) }}
        {HEAD} F(x) => (y) {{ [first] t = Neg(x)  u = Add(t, t)  [last] y = Relu(u) }}""")
    path = saved(model, tmp_path)
    assert_same(
        outputs(path, "--fetch=layer/u", "--fetch=layer/t", x=X), {"layer/u": -2 * X, "layer/t": abs(X)}
    )
    nodes = explain(path, "--cpu-devices=2", "--pin=layer/*=cpu:1")["nodes"]
    assert {entry["name"] for entry in having(nodes, device="cpu:1")} == {
        "layer/first",
        "layer/Add_1",
        "layer/last",
    }


def chain(length, calls):
    """Each function calls the next `calls` times."""
    nodes = " ".join(f"t{k + 1} = f.F{{next}}(t{k})" for k in range(calls))
    functions = [f"{HEAD} F{n}(t0) => (t{calls}) {{ {nodes.format(next=n + 1)} }}" for n in range(length)]
    return " ".join([*functions, f"{HEAD} F{length}(x) => (y) {{ y = Neg(x) }}"])


@pytest.mark.parametrize(
    ("functions", "words"),
    [
        (f"{HEAD} F0(x) => (y) {{ y = f.F0(x) }}", '"f.F0" calls itself'),
        (f"{HEAD} F0(x) => (y) {{ y = f.G(x) }} {HEAD} G(x) => (y) {{ y = f.F0(x) }}", "calls itself"),
        (
            f"{HEAD} F0() => (y) {{ y = Constant<value_int = 1>() }}",
            'has 1 input, but the function "f.F0" has 0',
        ),
        (f"{HEAD} F0(a) => (y) {{ y = Add(a, x) }}", "nothing is named"),
        (f"{HEAD} F0(x) => (y) {{ y = Neg(x) }}" * 2, "twice"),
        (chain(200, 1), "nested more than"),
        (chain(6, 100), "expand to over"),
    ],
    ids=["itself", "each other", "inputs", "an outer name", "twice", "too deep", "too many"],
)
def test_a_faulty_function_is_refused(refusal, tmp_path, functions, words):
    assert words in refusal(saved(parse(f"g(float[2] x) => (y) {{ y = f.F0(x) }} {functions}"), tmp_path))


def test_a_function_that_is_not_called_may_be_unsupported(outputs, tmp_path):
    model = parse(f"""g(float[2,3] x) => (y) {{ y = Neg(x) }}
        {HEAD} F() => (y) {{ t = Constant<value_string = "a">()  y = other.Op(t) }}""")
    assert_same(outputs(saved(model, tmp_path), x=X), {"y": -X})


def attention(name, q, **attrs):
    return node(name, "ai.onnx.preview.FlexAttention", q, "k", "k", **attrs)


def attend(q, k, change=lambda scores: scores):
    weights = np.exp(change(q @ k.swapaxes(-1, -2) / 2))
    return weights / weights.sum(-1, keepdims=True) @ k


@pytest.mark.parametrize("flags", ["-O0", "--sim-gpus=1 --device=gpu:0"])
def test_onnxs_own_body_runs_in_a_loop_and_may_hold_control_flow(outputs, flags):
    q, k = normal(2, 2, 3, 4), normal(2, 2, 5, 4, seed=1)
    change = body(
        "s",
        repeat("twice", 2, {"v": "s"}, node("w", "Tanh", "v"), results=["w"], outputs=["n", "squashed"]),
        node("top", "ReduceMax", "squashed", keepdims=0),
        node("small", "Less", "top", 1),
        branch("m", "small", [node("a", "Neg", "squashed")], [node("b", "Abs", "squashed")]),
    )
    loop = repeat("loop", 2, {"now": "q"}, attention("next", "now", score_mod=change), results=["next"])
    want = q
    for _ in range(2):
        want = attend(want, k, lambda scores: -np.tanh(np.tanh(scores)))
    assert_close(outputs(graph(loop, outputs=["loop:1"], q=q, k=k), *flags.split()), {"loop:1": want})


def test_onnxs_own_body_is_reported_as_the_one_node(explain, refusal):
    inputs = [declare("q", [1, 2, 3, 4]), declare("k", [1, 2, 5, 4])]
    nodes = explain(graph(attention("y", "q"), inputs=inputs))["nodes"]
    assert [entry["name"] for entry in nodes] == ["y"]
    assert 'did you mean "scale"' in refusal(graph(attention("y", "q", scael=1), inputs=inputs))
    said = refusal(graph(attention("y", "q"), inputs=[inputs[0], declare("k", [1, 2, 5, 7])]))
    assert 'node "y"' in said
    assert "4 is not 7" in said


def test_every_operator_of_the_default_domain_is_known_but_those_on_strings_and_images(graphrun):
    known = {entry["name"] for entry in graphrun("ops", "--json").json["ops"]}
    missing = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain} - known
    assert missing == {"ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}

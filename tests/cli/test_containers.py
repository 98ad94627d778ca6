"""Sequences and optionals, and the batched Scan of opset 8."""

import numpy as np
import pytest

from tests.cli.onnx_text import assert_as_onnx_runtime, assert_same, normal, parse, saved
from tests.cli.support import body, graph, having, node, repeat

X = normal(4, 6)
STEP = "body = b(int64 i, bool c, {0} s) => (bool c1, {0} s1)"
ON_SEQUENCE = STEP.format("seq(float[])")

# Each takes x, n and flag. In the first few, nothing about a sequence depends on them.
FIXED = {
    "split, edit and join": """
        parts = SplitToSequence<axis = 1>(x, two)
        first = SequenceAt(parts, zero)
        doubled = Add(first, first)
        longer = SequenceInsert(parts, doubled, minus)
        shorter = SequenceErase(longer, zero)
        again = Identity(shorter)
        y = ConcatFromSequence<axis = 0>(again)""",
    "two sequences that grow from one": """
        minus_x = Neg(x)
        start = SequenceConstruct(x)
        a = SequenceInsert(start, x)
        b = SequenceInsert(start, minus_x)
        c = SequenceErase(a)
        tail = SequenceAt(b, minus)
        d = SequenceInsert(c, tail, zero)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(d)""",
    "uneven parts, and rows without their axis": """
        parts = SplitToSequence<axis = -1>(x, four)
        last = SequenceAt(parts, minus)
        rows = SplitToSequence<keepdims = 0>(last)
        count = SequenceLength(rows)
        scale = Cast<to = 1>(count)
        stacked = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
        y = Mul(stacked, scale)""",
    "a sequence that a loop and a branch only read": """
        rows = SplitToSequence(x)
        start = SequenceAt(rows, zero)
        y = Loop(n, "", start) <body = b(int64 i, bool c, float[1,6] a) => (bool c1, float[1,6] a1) {
            c1 = Identity(c)
            row = If(flag) <then_branch = t() => (float[1,6] p) { p = SequenceAt(rows, two) },
                            else_branch = e() => (float[1,6] q) { q = SequenceAt(rows, minus) }>
            a1 = Mul(a, row)
        }>""",
    "optionals whose contents are known": """
        some = Optional(x)
        none = Optional<type = float[4,6]>()
        has = OptionalHasElement(none)
        y = If(has) <then_branch = t() => (float[4,6] p) { p = OptionalGetElement(none) },
                     else_branch = e() => (float[4,6] q) { q = OptionalGetElement(some) }>""",
}
STAGED = {
    "a loop that reads one list and appends to another": f"""
        one = Neg(minus)
        rows = SplitToSequence<keepdims = 0>(x, one)
        count = SequenceLength(rows)
        empty = SequenceEmpty()
        all = Loop(count, "", empty) <{ON_SEQUENCE} {{
            c1 = Identity(c)
            row = SequenceAt(rows, i)
            squared = Mul(row, row)
            s1 = SequenceInsert(s, squared)
        }}>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all)""",
    "a loop that replaces its first element by a longer one": f"""
        start = SequenceConstruct(x, x)
        all = Loop(n, "", start) <{ON_SEQUENCE} {{
            c1 = Identity(c)
            joined = ConcatFromSequence<axis = 0>(s)
            rest = SequenceErase(s, zero)
            s1 = SequenceInsert(rest, joined, zero)
        }}>
        y = ConcatFromSequence<axis = 0>(all)""",
    "a branch in a loop that appends or does not": f"""
        start = SequenceConstruct(x)
        all = Loop(n, "", start) <{ON_SEQUENCE} {{
            c1 = Identity(c)
            length = SequenceLength(s)
            short = Less(length, two)
            grow = Or(short, flag)
            s1 = If(grow) <else_branch = e() => (seq(float[]) q) {{ q = Identity(s) }},
                           then_branch = t() => (seq(float[]) p) {{
                last = SequenceAt(s, minus)
                next = Tanh(last)
                p = SequenceInsert(s, next)
            }}>
        }}>
        y = ConcatFromSequence<axis = 1>(all)""",
    "a position that is an input": """
        rows = SplitToSequence(x)
        fewer = SequenceErase(rows, n)
        row = SequenceAt(rows, n)
        more = SequenceInsert(fewer, row, zero)
        y = ConcatFromSequence<axis = 0>(more)""",
    "a map over parts of different shapes": """
        parts = SplitToSequence<axis = 1>(x, four)
        sums, same = SequenceMap(parts, x, parts) <body = b(float[4,?] p, float[4,6] w, float[4,?] q)
                                                        => (float[4,6] r, float[4,?] k) {
            k = Mul(p, q)
            total = ReduceSum(k)
            r = Mul(w, total)
        }>
        left = ConcatFromSequence<axis = 1>(sums)
        right = ConcatFromSequence<axis = 1>(same)
        y = Concat<axis = 1>(left, right)""",
    "an optional that a loop fills": f"""
        none = Optional<type = float[4,6]>()
        last = Loop(n, "", none) <{STEP.format("optional(float[4,6])")} {{
            c1 = Identity(c)
            has = OptionalHasElement(s)
            v = If(has) <then_branch = t() => (float[4,6] p) {{ o = OptionalGetElement(s)  p = Add(o, x) }},
                         else_branch = e() => (float[4,6] q) {{ q = Neg(x) }}>
            s1 = Optional(v)
        }}>
        filled = OptionalHasElement(last)
        y = If(filled) <then_branch = t() => (float[4,6] a) {{ a = OptionalGetElement(last) }},
                        else_branch = e() => (float[4,6] z) {{ z = Abs(x) }}>""",
}


def model_of(nodes, folder):
    constants = "int64 zero = {0}, int64 two = {2}, int64 four = {4}, int64 minus = {-1}"
    return saved(
        parse(f"g(float[4,6] x, int64 n, bool flag) => (float[] y) <{constants}> {{ {nodes} }}"), folder
    )


@pytest.mark.parametrize("flags", ["-O0", "--steps=2 --sim-gpus=1 --device=gpu:0"])
@pytest.mark.parametrize("name", FIXED | STAGED)
def test_containers_match_onnx_runtime(outputs, tmp_path, name, flags):
    path = model_of((FIXED | STAGED)[name], tmp_path)
    for n, flag in [(0, True), (3, False), (3, True)]:
        assert_as_onnx_runtime(outputs, path, *flags.split(), x=X, n=n, flag=flag)


@pytest.mark.parametrize("name", FIXED)
def test_containers_that_do_not_depend_on_the_run_need_no_stages(explain, tmp_path, name):
    assert not having(explain(model_of(FIXED[name], tmp_path))["warnings"], code="planned-in-stages")


def test_a_long_loop_appends_with_the_same_plans_on_every_trip(graphrun):
    steps = [node("v", "Mul", "loop_i", 3), node("longer", "SequenceInsert", "s", "v")]
    work = graph(
        node("empty", "SequenceEmpty"),
        repeat("loop", 500, {"s": "empty"}, *steps, results=["longer"]),
        node("all", "ConcatFromSequence", "loop:1", axis=0, new_axis=1),
        node("y", "ReduceSum", "all"),
    )
    done = graphrun("run", work, "--json", "--profile").json
    assert done["outputs"][0]["data"] == [3 * sum(range(500))]
    assert [entry["calls"] for entry in done["nodes"] if "loop/v" in entry["nodes"]] == [500]


PAIR = node("pair", "SequenceConstruct", "x", "x")


def test_a_glob_fetches_the_tensors_and_passes_over_the_sequences(outputs):
    assert set(outputs(graph(PAIR, node("y", "SequenceAt", "pair", 0), x=1.0), "--fetch=*")) == {"x", "y"}


@pytest.mark.parametrize(
    ("bad", "status", "words"),
    [
        (node("y", "SequenceAt", "pair", 2), 2, "position 2 is out of range for a sequence of 2"),
        (node("y", "SequenceAt", "pair", "n"), 1, "position -3 is out of range for a sequence of 2"),
        (node("y", "SequenceAt", "pair", 0.5), 2, "must be one int32 or int64"),
        (node("y", "SequenceAt", "x", 0), 2, "must be a sequence, not a tensor"),
        (node("y", "SequenceInsert", "pair", "n"), 2, "cannot hold int64"),
        (node("y", "SequenceInsert", "pair", "pair"), 2, "a sequence, where it takes a tensor"),
        (node("y", "Relu", "pair"), 2, "a sequence, where it takes a tensor"),
        (node("y", "Identity", "pair"), 2, "only tensors can be outputs"),
        (node("y", "SequenceErase", "pair", "first"), 2, "only tensors can be outputs"),
        (node("y", "OptionalGetElement", "none"), 2, "the optional is empty"),
        (node("y", "ConcatFromSequence", "empty", axis=0), 2, "the sequence is empty"),
        (node("y", "SplitToSequence", "x", [1, 2]), 2, "cannot split"),
        (node("y", "SplitToSequence", "x", 0), 2, "cannot split"),
        (node("y", "SequenceMap", "x", body=body("a", outputs=["a"])), 2, "must be a sequence"),
        (node("y", "SequenceMap", "pair", "empty", body=body("a b", outputs=["a"])), 1, "differ in length"),
        (node("y", "Loop", 1, None, "pair", body=body("i c", outputs=["c"])), 2, "must number"),
        (node("y", "Loop", 1, None, body=body("i c", outputs=["c", "pair"])), 1, "must be a tensor"),
    ],
)
def test_a_misused_container_is_an_error_that_names_the_node(graphrun, bad, status, words):
    nodes = [PAIR, node("none", "Optional"), node("empty", "SequenceEmpty"), bad]
    said = graphrun("run", graph(*nodes, x=[1.0, 2.0], n=-3, first=0), status=status).stderr
    assert 'node "y"' in said
    assert words in said


@pytest.mark.parametrize("lengths", [None, [3, 1]])
def test_the_scan_of_opset_8_has_a_batch_axis_and_lengths(outputs, tmp_path, lengths):
    text = """g(float[2,2] start, float[2,3,2] x, int64[2] lengths) => (float[2,2] last, float[2,3,2] all) {
        last, all = Scan(LENGTHS, start, x, x) <num_scan_inputs = 2, directions = [0, 1],
            body = b(float[2] s, float[2] p, float[2] q) => (float[2] s1, float[2] row) {
                s1 = Add(s, p)
                row = Mul(s1, q)
            }>
    }"""
    path = saved(parse(text.replace("LENGTHS", "lengths" if lengths else '""'), opset=8), tmp_path)
    start, x = normal(2, 2), normal(2, 3, 2, seed=1)
    want = {"last": start.copy(), "all": np.zeros_like(x)}
    for row, length in enumerate(lengths or [3, 3]):
        sums = start[row] + x[row, :length].cumsum(0)
        want["last"][row], want["all"][row, :length] = sums[-1], sums * x[row, :length][::-1]
    assert_same(outputs(path, start=start, x=x, lengths=np.array(lengths or [0, 0])), want)

"""The graph before and after a pass, as --dump-passes writes it. tests/unit/planner has the other passes."""

import re
import textwrap

import pytest

from tests.cli.support import all_reduce, body, declare, graph, node

WINDOW = " strides=[1,1] dilations=[1,1] pads=[0,0][0,0]"
TWO_REPLICAS = ["cpu:0", "gpu:0"]


@pytest.fixture
def around(graphrun, tmp_path):
    """around(name, graph) gives the dumps before and after that pass, less what is the same on every line."""

    def dump(name, work):
        graphrun("explain", work, "--sim-gpus=1", "--dump-passes", tmp_path / "passes")
        files = sorted((tmp_path / "passes").iterdir())
        index = [file.stem[3:] for file in files].index(name)
        usual = "|".join(map(re.escape, [WINDOW, "float32", " on cpu:0", " (simulated)"]))
        return [re.sub(usual, "", file.read_text()) for file in files[index - 1 : index + 1]]

    return dump


def main(text):
    return "main:" + textwrap.indent(textwrap.dedent(text), "  ")


def lines_with(pattern, dump):
    return [line.strip() for line in dump.splitlines() if re.search(pattern, line)]


def constant(name, shape, **how):
    return node(name, "Constant", value={"shape": shape, **(how or {"random": "normal"})})


def test_chain_makes_one_kernel_of_attention(around):
    nodes = node("scores", "MatMul", "x", "x"), node("p", "Softmax", "scores"), node("y", "MatMul", "p", "x")
    before, after = around("chain", graph(*nodes, inputs=[declare("x", [4, 4])]))
    assert before == main("""
        x = Input 0 -> [4,4]
        scores = Fused {MatMul; s0=head; out s0} (x, x) -> [4,4]
        p = Softmax (scores) -> [4,4]
        y = Fused {MatMul; s0=head; out s0} (p, x) -> [4,4]
        return y
        """)
    assert after == main("""
        x = Input 0 -> [4,4]
        scores = Attention {MatMul; s0=head; out s0} | {MatMul; s0=head; out s0} (x, x, x) -> [4,4]
        return scores
        """)


def test_chain_makes_one_kernel_of_a_depthwise_block(around):
    weights = constant("k", [4, 1, 3, 3]), constant("p", [4, 4, 1, 1])
    nodes = node("a", "Conv", "x", "k", group=4), node("y", "Conv", "a", "p")
    before, after = around("chain", graph(*weights, *nodes, inputs=[declare("x", [1, 4, 24, 24])]))
    depthwise, pointwise = "{Conv groups=4; s0=head; out s0}", "{Conv groups=1; s0=head; out s0}"
    assert lines_with("Conv", before) == [
        f"a = Fused {depthwise} (x, k) -> [1,4,22,22]",
        f"y = Fused {pointwise} (a, p) -> [1,4,22,22]",
    ]
    assert lines_with("Conv", after) == [
        f"a = DepthwiseBlock {depthwise} | {pointwise} (x, k, p) -> [1,4,22,22]"
    ]


def test_winograd_marks_only_the_convolution_whose_weights_suit_it(around):
    weights = constant("w", [32, 32, 3, 3]), constant("ones", [32, 32, 3, 3], fill=1)
    nodes = node("a", "Conv", "x", "w"), node("b", "Conv", "x", "ones")
    work = graph(*weights, *nodes, inputs=[declare("x", [1, 32, 18, 18])], outputs=["a", "b"])
    before, after = around("winograd", work)
    counting = "b = Conv groups=1 (x, ones) -> [1,32,16,16]"
    assert lines_with("Conv", before) == ["a = Conv groups=1 (x, w) -> [1,32,16,16]", counting]
    assert lines_with("Conv", after) == ["a = Conv groups=1 winograd=4 (x, w) -> [1,32,16,16]", counting]


def test_collectives_spells_out_an_all_reduce_on_each_replica(around):
    replicas = node("r", "Replicate", "x", devices=TWO_REPLICAS, body=body("part", all_reduce("sum", "part")))
    before, after = around("collectives", graph(replicas, inputs=[declare("x", [4, 4])]))
    assert lines_with("^  r/sum", before) == [
        "r/sum = AllReduce sum (r/part, r/part#1) -> [2,4]",
        "r/sum#1 = AllReduce sum (r/part, r/part#1) -> [2,4] on gpu:0",
    ]
    assert lines_with("^  r/sum", after) == [
        "r/sum = Map add (r/part, r/part#1) -> [2,4]",
        "r/sum~1 = View reshape [2,4] (r/sum) -> [2,4]",
        "r/sum#1 = Map add (r/part, r/part#1) -> [2,4] on gpu:0",
        "r/sum#1~1 = View reshape [2,4] (r/sum#1) -> [2,4] on gpu:0",
    ]


def test_reformat_leaves_each_replica_half_of_an_update(around):
    update = body("", all_reduce("sum", "part"), node("add", "AssignAdd", "m", "sum"), outputs=[])
    replica = body("part", node("e", "Execute", body=update), outputs=[])
    trip = body(
        "go", node("r", "Replicate", "x", devices=TWO_REPLICAS, body=replica), node("stop", "Not", "go")
    )
    loop = node("loop", "While", True, cond=body("go", outputs=["go"]), body=trip)
    work = graph(loop, inputs=[declare("x", [4])], variables={"m": [0.0, 0.0]}, outputs=["m"])
    before, after = (dump.replace("loop/r/e/", "") for dump in around("reformat", work))
    steps = "= (AllReduce|Map add|If|Loop)"
    assert lines_with(steps, before) == [
        "sum = AllReduce sum (loop/r/part, loop/r/part#1) -> [2]",
        "add = Map add (m, sum) -> [2]",
        "sum#1 = AllReduce sum (loop/r/part, loop/r/part#1) -> [2] on gpu:0",
        "add#1 = Map add (m#1, sum#1) -> [2] on gpu:0",
        "loop~3 = Loop $3 region0 (x) after loop~1 after loop~2",
    ]
    assert lines_with(steps, after) == [
        "loop/reshard = If $6 region2 region1",
        "loop/reshard#1 = If $7 region6 region5",
        "sum~4 = Map add (sum~1, sum~3) -> [1]",
        "add = Map add (m, sum~4) -> [1]",
        "sum#1~4 = Map add (sum#1~1, sum#1~3) -> [1] on gpu:0",
        "add#1 = Map add (m#1, sum#1~4) -> [1] on gpu:0",
        "loop~3 = Loop $3 region0 (x) after loop~1 after loop~2",
        "loop/reshard = If $6 region3 region4 after loop~3",
        "loop/reshard#1 = If $7 region7 region8 after loop/reshard",
    ]
